// The map family: each thread computes one chunk of every root.

#include "Families.h"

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

void xopt::emitKernel(KernelContext context, const MapSchedule &schedule) {
  KernelBuilder &b = context.b;
  Evaluator &evaluator = context.evaluator;
  ArrayRef<Value> roots = evaluator.getKernel().roots;
  const Layout &layout = evaluator.getFirstOutputLayout();
  bool followLayout = !layout.isRowMajor() && getDomain(roots[0]) == roots[0];
  auto computeRun = [&](AffineExpr first, int64_t length) {
    Exprs positions = b.consecutive(first, length);
    if (followLayout)
      for (AffineExpr &position : positions)
        position = getPosition(b.space, layout, position);
    SmallVector<Evaluator::Store> stores;
    for (Value root : roots)
      stores.push_back({root, positions});
    evaluator.store(stores);
  };

  // What fits one block finishes soonest with one element a thread.
  AffineExpr count = schedule.count;
  bool isSmall = b.space.isLess(count, b.space.constant(kBlockThreads + 1));
  int64_t width = isSmall ? 1 : evaluator.getVectorWidth();
  AffineExpr block = b.setBlocks(count.ceilDiv(kBlockThreads * width));
  AffineExpr thread = b.space.simplify(block * kBlockThreads + b.getThread());

  AffineExpr chunks = b.space.simplify(count.floorDiv(width));
  b.whenBelow(thread, chunks,
              [&](AffineExpr chunk) { computeRun(chunk * width, width); });
  b.whenBelow(thread, b.space.simplify(count % width), [&](AffineExpr extra) {
    computeRun(b.bind(b.index(chunks * width + extra), count), 1);
  });
}
