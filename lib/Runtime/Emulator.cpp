#include "Block.h"
#include "Device.h"
#include "SharedLibrary.h"

#include <algorithm>
#include <cstring>
#include <numeric>

using namespace xopt;

/// A NaN in every float type, and -1 in every integer type.
constexpr int kPoison = 0xFF;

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
    std::fill_n(static_cast<unsigned char *>(data), bytes, kPoison);
  }

  void launch(size_t kernel, unsigned blocks,
              std::span<KernelParameter> parameters, void *stream) override {
    const Kernel &described = plan.kernels[kernel];
    std::vector<std::max_align_t> shared(
        described.sharedBytes / sizeof(std::max_align_t) + 1);
    std::vector<KernelParameter> all{
        {reinterpret_cast<intptr_t>(shared.data()), described.sharedBytes}};
    all.insert(all.end(), parameters.begin(), parameters.end());

    // A GPU promises no order of blocks.
    std::vector<int32_t> order(blocks);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, std::minstd_rand(blocks));
    thread_local Block block;
    for (int32_t index : order) {
      noteFresh(shared.data(), described.sharedBytes);
      std::string fault =
          block.run(functions[kernel], index, described.threads, all.data());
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
