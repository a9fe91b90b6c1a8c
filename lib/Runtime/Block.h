#ifndef XOPT_LIB_RUNTIME_BLOCK_H
#define XOPT_LIB_RUNTIME_BLOCK_H

#include "xopt/Runtime/EmulatorABI.h"

#include <boost/context/fiber.hpp>

#include <deque>
#include <random>
#include <string>
#include <vector>

namespace xopt {

/// Emulates a block of GPU threads, with a fiber for each. A warp runs as far
/// as it can before the next starts, which exposes a missing barrier.
class Block {
public:
  /// Returns the first fault, or an empty string.
  std::string run(EmulatedKernel kernel, int32_t block, unsigned size,
                  const KernelParameter *parameters);

private:
  enum class State : uint8_t { Ready, AtExchange, AtBarrier, Finished };

  struct Thread : EmulatedThread {
    Thread(Block &owner, int32_t index);
    void wait(State at);

    Block &owner;
    /// The scheduler while the thread runs, and the thread while it waits.
    boost::context::fiber suspended, fiber;
    State state = State::Finished;
    int32_t offered = 0, mask = 0, received = 0;
  };

  State runWarp(size_t first);
  void fail(std::string message);

  EmulatedKernel kernel = nullptr;
  std::deque<Thread> threads;
  std::vector<size_t> warps;
  std::string fault;
  std::minstd_rand random;
};

} // namespace xopt

#endif // XOPT_LIB_RUNTIME_BLOCK_H
