#include "../SharedLibrary.h"
#include "Block.h"

#include <algorithm>
#include <numeric>

using namespace xopt;

namespace {
class Emulator : public Device {
public:
  Emulator(const Plan &plan, const std::filesystem::path &path)
      : plan(plan),
        library(dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW),
                "cannot load the emulator's kernels") {
    for (const Kernel &kernel : plan.kernels)
      functions.push_back(library.get<EmulatedKernel>(kernel.name));
  }

  DLDevice getId() const override { return {kDLCPU, 0}; }

  void activate(const std::function<void()> &body) override { body(); }

  void noteFresh(void *data, int64_t bytes) override {
    std::fill_n(static_cast<char *>(data), bytes, kPoison);
  }

  void clear(void *data, int64_t bytes, void *stream) override {
    std::fill_n(static_cast<char *>(data), bytes, 0);
  }

  void launch(const Launch &launch, void *stream) override {
    const Kernel &described = plan.kernels[launch.kernel];
    std::vector<KernelParameter> all(1);
    all.insert(all.end(), launch.buffers.begin(), launch.buffers.end());
    for (const TensorMap &map : launch.tensorMaps)
      all.push_back({reinterpret_cast<intptr_t>(&map), 0});
    for (int64_t scalar : launch.scalars)
      all.push_back({scalar, 0});

    // A GPU promises no order of blocks.
    std::vector<int32_t> order(launch.blocks);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, std::minstd_rand(launch.blocks));
    thread_local Block block;
    for (int32_t index : order) {
      std::string fault =
          block.run(functions[launch.kernel], described, index, all.data());
      if (!fault.empty())
        throw Error(fault + " (in kernel " + described.name + ")");
    }
  }

private:
  const Plan &plan;
  SharedLibrary library;
  std::vector<EmulatedKernel> functions;
};
} // namespace

std::unique_ptr<Device>
xopt::createEmulator(const Plan &plan, const std::filesystem::path &library) {
  return std::make_unique<Emulator>(plan, library);
}
