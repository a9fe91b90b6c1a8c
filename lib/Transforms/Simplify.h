#ifndef XOPT_LIB_TRANSFORMS_SIMPLIFY_H
#define XOPT_LIB_TRANSFORMS_SIMPLIFY_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/PatternMatch.h"

namespace mlir::xopt {

/// Does what `xopt-simplify` describes.
void simplify(func::FuncOp program);

/// The same, with further patterns.
void simplify(func::FuncOp program, RewritePatternSet patterns);

void populateUpdatePatterns(RewritePatternSet &patterns);

} // namespace mlir::xopt

#endif // XOPT_LIB_TRANSFORMS_SIMPLIFY_H
