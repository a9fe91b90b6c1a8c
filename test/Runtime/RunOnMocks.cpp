// run-on-mocks BUNDLE ROWS COLUMNS
//
// Runs a GPU bundle on one f32 matrix that holds 1, 2, 3, ..., and prints the
// results. Memory is the host's, so only the mock libraries can touch it.

#include "xopt/Runtime/Runtime.h"

#include <array>
#include <iostream>
#include <map>
#include <numeric>

using namespace xopt;

namespace {
struct MockHost : Host {
  void *allocate(Slot slot, const Shape &shape) override {
    memory[slot].resize(std::accumulate(shape.sizes.begin(), shape.sizes.end(),
                                        int64_t{1}, std::multiplies()));
    return memory[slot].data();
  }
  void release(Slot slot) override { memory.erase(slot); }
  void call(int64_t, std::span<const Operand>, std::span<Result>) override {
    throw Error("unexpected call");
  }
  void matmul(std::span<const Operand>) override {
    throw Error("a GPU multiplies in cuBLAS");
  }
  void *getBlasHandle() override { return this; }

  std::map<Slot, std::vector<float>> memory;
};
} // namespace

int main(int, char **argv) try {
  constexpr int kGpu = 1;
  std::array<int64_t, 2> sizes{std::stol(argv[2]), std::stol(argv[3])},
      strides{sizes[1], 1};
  std::vector<float> data(sizes[0] * sizes[1]);
  std::iota(data.begin(), data.end(), 1);
  Argument argument{{data.data(),
                     {kDLCUDA, kGpu},
                     2,
                     {kDLFloat, 32, 1},
                     sizes.data(),
                     strides.data(),
                     0},
                    0};

  MockHost host;
  std::string stream = "the stream";
  Program program(argv[1], kGpu);
  for (const Operand &result :
       program.run({&argument, 1}, stream.data(), host)) {
    std::cout << "result:";
    for (float value : host.memory.at(result.slot))
      std::cout << " " << value;
    std::cout << "\n";
  }
  return 0;
} catch (const std::exception &error) {
  std::cout << "error: " << error.what() << "\n";
  return 1;
}
