#include "Block.h"

#include <algorithm>

using namespace xopt;
namespace context = boost::context;

constexpr size_t kWarpThreads = 32;

Block::Thread::Thread(Block &owner, int32_t index)
    : EmulatedThread(), owner(owner) {
  thread = index;
  exchange = [](EmulatedThread *base, int32_t value, int32_t mask) {
    auto &self = static_cast<Thread &>(*base);
    self.offered = value;
    self.mask = mask;
    self.wait(State::AtExchange);
    return self.received;
  };
  barrier = [](EmulatedThread *base) {
    static_cast<Thread &>(*base).wait(State::AtBarrier);
  };
  fail = [](EmulatedThread *base, const char *message, const char *file,
            int32_t line) {
    std::string text = message;
    if (file && line != 0)
      text += " at " + std::string(file) + ":" + std::to_string(line);
    static_cast<Thread &>(*base).owner.fail(std::move(text));
  };

  // The odd size spreads the tops of the stacks over the cache's sets.
  size_t stackBytes = size_t{128} * 1024 + static_cast<size_t>(index) * 320;
  fiber =
      context::fiber(std::allocator_arg, context::fixedsize_stack(stackBytes),
                     [this](context::fiber &&scheduler) -> context::fiber {
                       suspended = std::move(scheduler);
                       while (true) {
                         this->owner.kernel(this);
                         wait(State::Finished);
                       }
                     });
}

void Block::Thread::wait(State at) {
  state = at;
  suspended = std::move(suspended).resume();
}

void Block::fail(std::string message) {
  if (fault.empty())
    fault = std::move(message);
}

/// Runs a warp until it finishes or reaches a barrier. After a fault its
/// threads may disagree, and still all finish.
Block::State Block::runWarp(size_t first) {
  std::array<Thread *, kWarpThreads> lanes;
  for (size_t lane = 0; lane < kWarpThreads; ++lane)
    lanes[lane] = &threads[first + lane];
  while (true) {
    for (Thread *lane : lanes)
      if (lane->state != State::Finished)
        lane->fiber = std::move(lane->fiber).resume();
    State state = lanes[0]->state;
    for (size_t lane = 0; lane < kWarpThreads; ++lane) {
      Thread &thread = *lanes[lane];
      if (thread.state != lanes[0]->state)
        fail("the threads of a warp wait for different things");
      state = std::min(state, thread.state);
      thread.received = lanes[(lane ^ thread.mask) % kWarpThreads]->offered;
    }
    if (state != State::AtExchange)
      return state;
  }
}

std::string Block::run(EmulatedKernel function, int32_t block, unsigned size,
                       const KernelParameter *parameters) {
  kernel = function;
  fault.clear();
  warps.clear();
  for (size_t index = 0; index < size; ++index) {
    if (index == threads.size())
      threads.emplace_back(*this, index);
    if (index % kWarpThreads == 0)
      warps.push_back(index);
    Thread &thread = threads[index];
    thread.block = block;
    thread.parameters = parameters;
    thread.state = State::Ready;
  }
  for (size_t waiting = warps.size(); waiting != 0;) {
    std::ranges::shuffle(warps, random);
    waiting = std::ranges::count_if(warps, [&](size_t first) {
      return runWarp(first) == State::AtBarrier;
    });
    if (waiting != 0 && waiting != warps.size())
      fail("some warps wait at a barrier that others never reach");
  }
  return fault;
}
