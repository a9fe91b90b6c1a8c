#include "../SharedLibrary.h"
#include "Block.h"

#include <cstring>
#include <filesystem>
#include <numeric>

#include <unistd.h>

using namespace xopt;

namespace {
/// `dlopen` takes only a path, and knows a library again by it.
SharedLibrary loadLibrary(std::string_view bytes) {
  std::string path = std::filesystem::temp_directory_path() / "xopt-XXXXXX";
  int file = mkstemp(path.data());
  bool isWritten =
      file >= 0 && write(file, bytes.data(), bytes.size()) == std::ssize(bytes);
  std::string problem =
      std::string("cannot write ") + path + ": " + std::strerror(errno);
  void *opened = isWritten ? dlopen(path.c_str(), RTLD_NOW) : nullptr;
  close(file);
  unlink(path.c_str());
  return {opened, isWritten ? "cannot load the emulator's kernels" : problem};
}

/// Its streams are all one, and run their work at once.
class Emulator : public Device {
public:
  Emulator(const Plan &plan, std::string_view bytes)
      : plan(plan), library(loadLibrary(bytes)) {
    for (const Kernel &kernel : plan.kernels)
      functions.push_back(library.get<EmulatedKernel>(kernel.name));
  }

  DLDevice getId() const override { return {kDLCPU, 0}; }

  void activate(const std::function<void()> &body) override { body(); }

  void noteFresh(void *data, int64_t bytes) override {
    std::fill_n(static_cast<char *>(data), bytes, kPoison);
  }

  void upload(void *dest, std::string_view bytes) override {
    std::ranges::copy(bytes, static_cast<char *>(dest));
  }

  std::optional<uint64_t> identify(void *) override { return 0; }
  std::unique_ptr<Queue> open(void *) override;
  std::unique_ptr<Graph> createGraph(void *) override;

  void run(const Launch &launch) const {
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

class Stream : public Queue {
public:
  explicit Stream(const Emulator &emulator) : emulator(emulator) {}

  void launch(const Launch &launch) override { emulator.run(launch); }
  void clear(void *data, int64_t bytes) override {
    std::fill_n(static_cast<char *>(data), bytes, 0);
  }
  void multiply(std::span<const Buffer> buffers, Host &host) override {
    host.matmul(buffers);
  }

private:
  const Emulator &emulator;
};

/// As on a GPU, a node keeps the addresses and scalars that it was given.
class EmulatedGraph : public Graph {
public:
  explicit EmulatedGraph(const Emulator &emulator) : stream(emulator) {}

  void launch(const Launch &launch) override {
    nodes.emplace_back();
    patch(nodes.size() - 1, launch);
  }
  void clear(void *data, int64_t bytes) override {
    nodes.emplace_back([=, this](Host &) { stream.clear(data, bytes); });
  }
  void multiply(std::span<const Buffer> buffers, Host &) override {
    nodes.emplace_back(
        [this, held = std::vector(buffers.begin(), buffers.end())](Host &host) {
          stream.multiply(held, host);
        });
  }
  void add(std::unique_ptr<Recording> recording) override {
    nodes.emplace_back([held = std::shared_ptr(std::move(recording))](Host &) {
      held->replay();
    });
  }
  void finish() override {}

  void patch(size_t node, const Launch &launch) override {
    nodes[node] = [=, this](Host &) { stream.launch(launch); };
  }
  void run(void *, Host &host) override {
    for (const auto &node : nodes)
      node(host);
  }

private:
  Stream stream;
  std::vector<std::function<void(Host &)>> nodes;
};
} // namespace

std::unique_ptr<Queue> Emulator::open(void *) {
  return std::make_unique<Stream>(*this);
}

std::unique_ptr<Graph> Emulator::createGraph(void *) {
  return std::make_unique<EmulatedGraph>(*this);
}

std::unique_ptr<Device> xopt::createEmulator(const Plan &plan,
                                             std::string_view library) {
  return std::make_unique<Emulator>(plan, library);
}
