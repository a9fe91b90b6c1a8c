// The map family: each thread computes one chunk of every root.

#include "Families.h"
#include "Team.h"

using namespace mlir;
using namespace mlir::xopt;

/// The position of the element that lies `offset`-th in a dense layout.
static AffineExpr getPosition(IndexSpace &space, const Layout &layout,
                              AffineExpr offset) {
  Exprs rowMajor = getRowMajorStrides(layout.sizes), sizes, strides;
  for (unsigned dim : layout.getMemoryOrder()) {
    sizes.push_back(layout.sizes[dim]);
    strides.push_back(rowMajor[dim]);
  }
  return space.dot(space.delinearize(offset, sizes), strides);
}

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

void xopt::emitKernel(KernelContext context, const MapSchedule &schedule) {
  KernelBuilder &b = context.b;
  Evaluator &evaluator = context.evaluator;
  if (schedule.pairDistance != 0)
    return emitPairs(b, evaluator, schedule);

  Value root = evaluator.getKernel().roots.front();
  const Layout &layout = evaluator.getFirstOutputLayout();
  bool followLayout = !layout.isRowMajor() && getDomain(root) == root;
  auto computeRun = [&](AffineExpr first, int64_t length) {
    Exprs positions = b.consecutive(first, length);
    if (followLayout)
      for (AffineExpr &position : positions)
        position = getPosition(b.space, layout, position);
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
