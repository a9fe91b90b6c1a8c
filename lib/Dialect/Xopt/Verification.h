// Checks that several verifiers share.

#ifndef XOPT_LIB_DIALECT_XOPT_VERIFICATION_H
#define XOPT_LIB_DIALECT_XOPT_VERIFICATION_H

#include "xopt/Dialect/Xopt/XoptOps.h"

namespace mlir::xopt {

std::string toString(AffineExpr expr);

/// `name` is what the message calls the tensor.
LogicalResult verifyRank(Operation *op, StringRef name, Value tensor,
                         size_t rank);
LogicalResult verifySizes(Operation *op, StringRef name, Value tensor,
                          ArrayRef<AffineExpr> sizes);
LogicalResult verifyStrides(Operation *op, Type type,
                            ArrayRef<AffineExpr> strides);
/// Checks that `expr` uses only the first `count` dims.
LogicalResult verifyDims(Operation *op, AffineExpr expr, size_t count);

} // namespace mlir::xopt

#endif // XOPT_LIB_DIALECT_XOPT_VERIFICATION_H
