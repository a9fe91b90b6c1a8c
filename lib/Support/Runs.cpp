#include "xopt/Support/Runs.h"

#include "llvm/ADT/SetVector.h"

using namespace mlir;
using namespace mlir::xopt;

/// If `expr` is of this kind, leaves its left side and returns its right.
static AffineExpr peel(AffineExpr &expr, AffineExprKind kind) {
  if (expr.getKind() != kind)
    return nullptr;
  auto binary = cast<AffineBinaryOpExpr>(expr);
  expr = binary.getLHS();
  return binary.getRHS();
}

std::optional<Run> xopt::findRun(IndexSpace &space, AffineExpr offset,
                                 AffineExpr dim, AffineExpr extent) {
  if (AffineExpr last = peel(offset, AffineExprKind::Add)) {
    std::optional<Run> run = findRun(space, last, dim, extent);
    return run ? run : findRun(space, offset, dim, extent);
  }
  AffineExpr length = peel(offset, AffineExprKind::Mod);
  AffineExpr step = peel(offset, AffineExprKind::FloorDiv);
  if (offset != dim || !isa<AffineDimExpr>(dim))
    return std::nullopt;
  step = step ? step : space.constant(1);
  length = length ? length : space.simplify(extent.floorDiv(step));
  if (space.simplify(extent.floorDiv(step * length) * step * length) != extent)
    return std::nullopt;
  return Run{step, length};
}

Exprs xopt::sortIntoRuns(IndexSpace &space, ArrayRef<AffineExpr> offsets) {
  DenseSet<AffineExpr> all(llvm::from_range, offsets);
  SetVector<AffineExpr> sorted;
  for (AffineExpr offset : offsets)
    if (!all.contains(space.simplify(offset - 1)))
      while (all.contains(offset) && sorted.insert(offset))
        offset = space.simplify(offset + 1);
  // Equal expressions can have two forms, and then a run misses an offset.
  sorted.insert_range(offsets);
  return Exprs(sorted.takeVector());
}
