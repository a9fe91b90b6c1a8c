// run-on-mocks BUNDLE ROWS COLUMNS [STREAM...]
//
// Runs a GPU bundle on one f32 matrix that holds 1, 2, 3, ..., and prints the
// results. Memory is the host's, so only the mock libraries can touch it. There
// is a call for each stream. Instead of one, `move` makes a new matrix, of
// twice the values, and `tf32` changes the math mode of cuBLAS.

#include "../../lib/Runtime/Gpu/Cublas.h"

#include <array>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <list>
#include <map>
#include <numeric>

using namespace xopt;

namespace {
struct MockHost : Host {
  void *allocate(Slot slot, const Shape &shape) override {
    memory[slot].resize((shape.getSpanBytes() + 3) / 4);
    return memory[slot].data();
  }
  void release(Slot slot) override { memory.erase(slot); }
  std::shared_ptr<void> reserve(int64_t bytes) override {
    std::cout << "reserve a workspace\n";
    return {std::calloc(bytes, 1), std::free};
  }
  void call(int64_t, std::span<const Operand>, std::span<Result>) override {}
  void callInto(int64_t, std::span<const Buffer>) override {}
  std::unique_ptr<Recording> record(int64_t, std::span<const Buffer>) override {
    return nullptr;
  }
  void matmul(std::span<const Buffer>) override {
    throw Error("a GPU multiplies in cuBLAS");
  }
  void *getBlasHandle() override {
    cublas::setStream(handle.get(), stream.data());
    return handle.get();
  }

  std::string stream;
  std::shared_ptr<void> handle = cublas::createHandle();
  std::map<Slot, std::vector<float>> memory;
};

std::string read(const std::filesystem::path &path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator(file), {}};
}
} // namespace

int main(int argc, char **argv) try {
  constexpr int kGpu = 1;
  std::filesystem::path bundle = argv[1];
  std::array<int64_t, 2> sizes{std::stol(argv[2]), std::stol(argv[3])},
      strides{sizes[1], 1};
  std::vector<std::string> streams(argv + 4, argv + argc);
  if (streams.empty())
    streams.emplace_back("the stream");
  std::list<std::vector<float>> matrices(
      1, std::vector<float>(sizes[0] * sizes[1]));
  std::iota(matrices.back().begin(), matrices.back().end(), 1);

  Program program(read(bundle / "plan.json"), read(bundle / "kernels.cubin"),
                  kGpu, std::make_shared<WorkspacePool>());
  MockHost host;
  for (const std::string &stream : streams) {
    if (stream == "move") {
      for (float &value : matrices.emplace_back(matrices.back()))
        value *= 2;
      continue;
    }
    if (stream == "tf32") {
      setenv("MOCK_TF32", "1", 1);
      continue;
    }
    Argument argument{{matrices.back().data(),
                       {kDLCUDA, kGpu},
                       2,
                       {kDLFloat, 32, 1},
                       sizes.data(),
                       strides.data(),
                       0},
                      0};
    host.stream = stream;
    for (const Operand &result :
         program.run({&argument, 1}, host.stream.data(), host)) {
      std::cout << "result:";
      for (float value : host.memory.at(result.slot))
        std::cout << " " << value;
      std::cout << "\n";
    }
  }
  return 0;
} catch (const std::exception &error) {
  std::cout << "error: " << error.what() << "\n";
  return 1;
}
