#ifndef XOPT_LIB_RUNTIME_EMULATOR_BLOCK_H
#define XOPT_LIB_RUNTIME_EMULATOR_BLOCK_H

#include "AsyncCopies.h"
#include "TensorCores.h"

#include <boost/context/fiber.hpp>

#include <random>
#include <string>

namespace xopt {

/// Emulates a block of GPU threads, with a fiber for each. A warp runs as far
/// as it can before the next starts, which exposes a missing barrier.
class Block {
public:
  /// Returns the first fault, or an empty string. The first of `parameters` is
  /// set to the block's shared memory.
  std::string run(EmulatedKernel function, const Kernel &described,
                  int32_t block, KernelParameter *parameters);

private:
  struct Thread : EmulatedThread {
    Thread(Block &owner, int32_t index);
    void yield();

    Block &owner;
    /// The scheduler while the thread runs, and the thread while it waits.
    boost::context::fiber suspended, fiber;
    bool isFinished = true;
    /// What the thread waits to run with the rest of its warp.
    std::optional<Instruction> awaited;
    std::span<uint64_t> words;
    CopyGroups copies;
  };

  void executeAlone(Thread &thread, Instruction instruction);
  bool executeTogether(const Warp &warp, Instruction instruction);
  bool advance(size_t first);
  void fail(std::string message);

  EmulatedKernel kernel = nullptr;
  std::deque<Thread> threads;
  SharedMemory shared;
  Barriers barriers;
  std::string fault;
  std::minstd_rand random;
};

} // namespace xopt

#endif // XOPT_LIB_RUNTIME_EMULATOR_BLOCK_H
