// The map family: each thread computes one chunk of every root.

#include "Families.h"
#include "Team.h"
#include "xopt/Support/Runs.h"

using namespace mlir;
using namespace mlir::xopt;

static void storeRoots(Evaluator &evaluator, const Exprs &positions) {
  SmallVector<Evaluator::Store> stores;
  for (Value root : evaluator.getKernel().roots)
    stores.push_back({root, positions});
  evaluator.store(stores);
}

/// Starts a thread for each of `count` chunks, and returns this one's number.
static AffineExpr launch(KernelBuilder &b, AffineExpr count) {
  AffineExpr block = b.setBlocks(count.ceilDiv(kBlockThreads));
  return b.space.simplify(block * kBlockThreads + b.getThread());
}

/// A thread takes a run of first elements, and the run of their partners.
static void emitPairs(KernelBuilder &b, Evaluator &evaluator,
                      const MapSchedule &schedule) {
  int64_t distance = schedule.pairDistance;
  AffineExpr pairs = b.space.simplify(schedule.count.floorDiv(2));
  int64_t width =
      distance == 1
          ? fitWidth(std::max<int64_t>(evaluator.getVectorWidth() / 2, 1),
                     pairs)
          : fitWidth(evaluator.getVectorWidth(), b.space.constant(distance));
  AffineExpr chunks = b.space.simplify(pairs.floorDiv(width));
  b.whenBelow(launch(b, chunks), chunks, [&](AffineExpr chunk) {
    AffineExpr first = getPairStart(chunk * width, distance);
    Exprs positions = b.consecutive(first, width);
    positions.append(b.consecutive(first + std::max(distance, width), width));
    storeRoots(evaluator, positions);
  });
}

/// The position that comes at some index in the first root's memory.
static AffineExpr getPosition(IndexSpace &space, Evaluator &evaluator,
                              AffineExpr index) {
  Value root = evaluator.getKernel().roots.front();
  const Layout &layout = evaluator.getFirstOutputLayout();
  if (layout.isRowMajor() || getDomain(root) != root)
    return space.simplify(index);
  Exprs rowMajor = getRowMajorStrides(layout.sizes), sizes, strides;
  for (unsigned dim : layout.getMemoryOrder()) {
    sizes.push_back(layout.sizes[dim]);
    strides.push_back(rowMajor[dim]);
  }
  return space.dot(space.delinearize(index, sizes), strides);
}

/// The run of some tensor that is transposed against the first root.
static std::optional<Run> findTransposed(Evaluator &evaluator,
                                         AffineExpr count) {
  // Less than this stays in the caches, and is better spread over more threads.
  constexpr int64_t kLeastCount = 1 << 15;
  if (estimate(count) < kLeastCount)
    return std::nullopt;
  IndexSpace space(count.getContext());
  AffineExpr index = space.addDim(count);
  Trace trace(evaluator.getKernel(), space);
  for (Value root : evaluator.getKernel().roots)
    trace.visitRoot(root, getPosition(space, evaluator, index));
  for (AffineExpr offset : evaluator.getOffsets(space, trace)) {
    std::optional<Run> run = findRun(space, offset, index, count);
    if (!run || run->step == 1)
      continue;
    // A broadcast has such a run too, but neighbours then share their element.
    AffineExpr inner = space.addDim(run->step);
    if (dependsOn(space.simplify(offset.replace(index, inner)), inner))
      return run;
  }
  return std::nullopt;
}

/// A thread transposes a tile in its registers. A warp's tiles adjoin in both
/// directions, so that every access takes whole sectors of memory.
static void emitTiles(KernelContext context, AffineExpr count, Run run) {
  KernelBuilder &b = context.b;
  Evaluator &evaluator = context.evaluator;
  // Each element of each tensor takes a register, and each op takes code.
  constexpr int64_t kMostElements = 64, kFewOps = 8, kMostLanes = 16;
  bool isShort =
      llvm::count_if(evaluator.getKernel().ops, std::not_fn(isFree)) <= kFewOps;
  int64_t most = evaluator.getVectorWidth();
  int64_t width = fitWidth(most, run.step);
  int64_t height = fitWidth(
      std::min(most, kMostElements / (isShort ? 1 : 2) / width), run.length);
  while (height > 2 && estimate(count) / (width * height) <
                           context.options.multiprocessors * kBlockThreads / 2)
    height /= 2;
  AffineExpr chunks = b.space.simplify(run.step.floorDiv(width));
  int64_t lanes =
      fitThreads(estimate(chunks), width == most ? kMostLanes / 2 : kMostLanes);
  Exprs sizes{b.space.simplify(count.floorDiv(run.step * run.length)),
              b.space.simplify(chunks.ceilDiv(lanes)),
              b.space.simplify(run.length.floorDiv(height)),
              b.space.constant(lanes)};
  AffineExpr threads = product(b.getContext(), sizes);
  b.whenBelow(launch(b, threads), threads, [&](AffineExpr thread) {
    Exprs at = b.space.delinearize(thread, sizes);
    for (auto [coordinate, size] : llvm::zip(at, sizes))
      coordinate = b.bind(b.index(coordinate), size);
    b.whenBelow(at[1] * lanes + at[3], chunks, [&](AffineExpr chunk) {
      Exprs positions;
      for (AffineExpr line :
           b.consecutive(at[0] * run.length + at[2] * height, height))
        for (AffineExpr index :
             b.consecutive(line * run.step + chunk * width, width))
          positions.push_back(getPosition(b.space, evaluator, index));
      storeRoots(evaluator, positions);
    });
  });
}

void xopt::emitKernel(KernelContext context, const MapSchedule &schedule) {
  KernelBuilder &b = context.b;
  Evaluator &evaluator = context.evaluator;
  if (schedule.pairDistance != 0)
    return emitPairs(b, evaluator, schedule);
  if (std::optional<Run> run = findTransposed(evaluator, schedule.count))
    return emitTiles(context, schedule.count, *run);

  auto computeRun = [&](AffineExpr first, int64_t length) {
    Exprs positions = b.consecutive(first, length);
    for (AffineExpr &position : positions)
      position = getPosition(b.space, evaluator, position);
    storeRoots(evaluator, positions);
  };

  // What fits one block finishes soonest with one element a thread.
  AffineExpr count = schedule.count;
  bool isSmall = b.space.isLess(count, b.space.constant(kBlockThreads + 1));
  int64_t width = isSmall ? 1 : evaluator.getVectorWidth();
  // The last elements, which make no whole chunk, go to the first threads.
  AffineExpr thread = launch(b, count.ceilDiv(width));

  AffineExpr chunks = b.space.simplify(count.floorDiv(width));
  b.whenBelow(thread, chunks,
              [&](AffineExpr chunk) { computeRun(chunk * width, width); });
  b.whenBelow(thread, b.space.simplify(count % width), [&](AffineExpr extra) {
    computeRun(b.bind(b.index(chunks * width + extra), count), 1);
  });
}
