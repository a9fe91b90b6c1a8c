#include "Block.h"

#include <ranges>

using namespace xopt;
namespace context = boost::context;

Block::Thread::Thread(Block &owner, int32_t index)
    : EmulatedThread(), owner(owner) {
  thread = index;
  execute = [](EmulatedThread *base, int32_t code, uint64_t *words,
               int32_t count) {
    auto &self = static_cast<Thread &>(*base);
    auto instruction = static_cast<Instruction>(code);
    self.words = {words, static_cast<size_t>(count)};
    if (instruction >= Instruction::SyncWarp) {
      self.awaited = instruction;
      return self.yield();
    }
    try {
      self.owner.executeAlone(self, instruction);
    } catch (const Error &error) {
      self.owner.fail(error.what());
    }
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
                         isFinished = true;
                         yield();
                       }
                     });
}

void Block::Thread::yield() { suspended = std::move(suspended).resume(); }

void Block::fail(std::string message) {
  if (fault.empty())
    fault = std::move(message);
}

template <typename T>
static const T *toPointer(uint64_t word) {
  return reinterpret_cast<const T *>(word); // NOLINT(*-no-int-to-ptr)
}

void Block::executeAlone(Thread &thread, Instruction instruction) {
  std::span<const uint64_t> words = thread.words;
  switch (instruction) {
  case Instruction::CopyAsync:
    return thread.copies.add(shared.at(words[0], 16, 16),
                             words[2] ? toPointer<char>(words[1]) : nullptr);
  case Instruction::CommitCopies:
    return thread.copies.commit();
  case Instruction::AwaitCopies:
    return thread.copies.await(words[0]);
  case Instruction::CopyTensor:
    return barriers.copyTensor(shared, words[0],
                               *toPointer<TensorMap>(words[1]),
                               words.subspan(3), words[2]);
  case Instruction::InitBarrier:
    (void)shared.at(words[0], 8, 8);
    return barriers.init(words[0], static_cast<int64_t>(words[1]));
  case Instruction::Arrive:
    return barriers.arrive(words[0], 0);
  default:
    return barriers.arrive(words[0], static_cast<int64_t>(words[1]));
  }
}

/// Returns false if the warp has to wait for others.
bool Block::executeTogether(const Warp &warp, Instruction instruction) {
  using enum Instruction;
  switch (instruction) {
  case SyncWarp:
    break;
  case Shuffle:
    // The operands are the members, the value, and the mask of a butterfly.
    for (size_t lane = 0; lane < kWarpThreads; ++lane)
      warp[lane][0] = warp[(lane ^ warp[lane][2]) % kWarpThreads][1];
    break;
  case LoadMatrices:
  case LoadMatricesTransposed:
    loadMatrices(warp, shared, instruction == LoadMatricesTransposed);
    break;
  case WgmmaF16:
  case WgmmaBF16:
    multiplyInWarpgroup(warp, shared, instruction);
    break;
  case AwaitBarrier:
    return barriers.test(warp[0][0], warp[0][1] != 0);
  case SyncBlock:
    return false;
  default:
    multiplyInWarp(warp, instruction);
  }
  return true;
}

/// Runs a warp until it finishes or has to wait, and returns whether it moved.
bool Block::advance(size_t first) {
  std::array<Thread *, kWarpThreads> lanes;
  for (size_t lane = 0; lane < kWarpThreads; ++lane)
    lanes[lane] = &threads[first + lane];
  for (bool hasMoved = false;; hasMoved = true) {
    if (lanes[0]->isFinished)
      return hasMoved;
    if (std::optional<Instruction> instruction = lanes[0]->awaited) {
      Warp warp;
      std::ranges::transform(lanes, warp.begin(), &Thread::words);
      if (!executeTogether(warp, *instruction))
        return hasMoved;
    }
    for (Thread *lane : lanes) {
      lane->awaited.reset();
      lane->fiber = std::move(lane->fiber).resume();
      if (!fault.empty())
        throw Error(fault);
      if (lane->awaited != lanes[0]->awaited)
        throw Error("the threads of a warp wait for different things");
    }
  }
}

std::string Block::run(EmulatedKernel function, const Kernel &described,
                       int32_t block, KernelParameter *parameters) try {
  kernel = function;
  fault.clear();
  barriers.reset();
  shared.reset(described.sharedBytes);
  *parameters = {reinterpret_cast<intptr_t>(shared.at(0, 0, 1)),
                 described.sharedBytes};
  std::vector<size_t> warps;
  for (size_t index = 0; index < described.threads; ++index) {
    if (index == threads.size())
      threads.emplace_back(*this, index);
    if (index % kWarpThreads == 0)
      warps.push_back(index);
    Thread &thread = threads[index];
    thread.block = block;
    thread.parameters = parameters;
    thread.isFinished = false;
    thread.copies.reset();
  }

  auto all = threads | std::views::take(described.threads);
  auto isFinished = [&](size_t first) { return threads[first].isFinished; };
  auto isAtBarrier = [&](size_t first) {
    return threads[first].awaited == Instruction::SyncBlock;
  };
  while (!std::ranges::all_of(warps, isFinished)) {
    std::ranges::shuffle(warps, random);
    auto moved = std::ranges::count_if(
        warps, [&](size_t first) { return advance(first); });
    if (std::ranges::all_of(warps, isAtBarrier))
      for (size_t first : warps)
        threads[first].awaited.reset();
    else if (moved == 0)
      throw Error("some warps wait at a barrier that others never reach");
  }
  if (!barriers.isIdle() ||
      !std::ranges::all_of(all, &CopyGroups::isIdle, &Thread::copies))
    throw Error("a block ends with copies in flight");
  return "";
} catch (const Error &error) {
  // This unwinds the fibers that are in the middle of the kernel.
  threads.clear();
  return error.what();
}
