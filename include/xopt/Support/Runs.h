// Which elements lie side by side in memory.

#ifndef XOPT_SUPPORT_RUNS_H
#define XOPT_SUPPORT_RUNS_H

#include "xopt/Support/IndexSpace.h"

namespace mlir::xopt {

/// An index finds the next element in memory `step` further on, until it has
/// found `length` of them.
struct Run {
  AffineExpr step, length;
};

/// How `offset` runs along `dim`, if it does. `step * length` divides `extent`.
std::optional<Run> findRun(IndexSpace &space, AffineExpr offset, AffineExpr dim,
                           AffineExpr extent);

/// The distinct offsets, each followed by its neighbour if that is there too.
Exprs sortIntoRuns(IndexSpace &space, ArrayRef<AffineExpr> offsets);

inline bool dependsOn(AffineExpr expr, AffineExpr dim) {
  auto typed = dyn_cast<AffineDimExpr>(dim);
  return typed && expr.isFunctionOfDim(typed.getPosition());
}

} // namespace mlir::xopt

#endif // XOPT_SUPPORT_RUNS_H
