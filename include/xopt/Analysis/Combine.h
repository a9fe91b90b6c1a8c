#ifndef XOPT_ANALYSIS_COMBINE_H
#define XOPT_ANALYSIS_COMBINE_H

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "xopt/Dialect/Xopt/XoptOps.h"

namespace mlir::xopt {

/// Upstream's name for the way in which a reduction combines elements.
inline arith::AtomicRMWKind getArithKind(ReduceKind kind, Type type) {
  using enum arith::AtomicRMWKind;
  bool isFloat = isa<FloatType>(type);
  if (kind == ReduceKind::Sum)
    return isFloat ? addf : addi;
  if (kind == ReduceKind::Product)
    return isFloat ? mulf : muli;
  if (kind == ReduceKind::Max)
    return isFloat ? maximumf : maxs;
  return isFloat ? minimumf : mins;
}

} // namespace mlir::xopt

#endif // XOPT_ANALYSIS_COMBINE_H
