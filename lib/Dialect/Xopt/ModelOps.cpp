#include "Verification.h"

using namespace mlir;
using namespace mlir::xopt;

static LogicalResult verifyNorm(Operation *op, Value input, Value weight,
                                Value result) {
  Exprs sizes = getSizes(input);
  if (sizes.empty())
    return op->emitOpError("expected the input to have a dimension");
  if (failed(verifySizes(op, "the result", result, sizes)))
    return failure();
  if (!weight)
    return success();
  if (getElementTypeOrSelf(weight) != getElementTypeOrSelf(result))
    return op->emitOpError()
           << "expected the weight to have the result's element type "
           << getElementTypeOrSelf(result) << ", found "
           << getElementTypeOrSelf(weight);
  return verifySizes(op, "the weight", weight, sizes.back());
}

LogicalResult RmsNormOp::verify() {
  return verifyNorm(*this, getInput(), getWeight(), getResult());
}

LogicalResult FusedAddRmsNormOp::verify() {
  return verifyNorm(*this, getInput(), getWeight(), getNormed());
}

LogicalResult RotaryEmbeddingOp::verify() {
  ArrayRef<int64_t> shape = getType().getShape();
  if (shape.empty() || shape.back() <= 0 || shape.back() % 2 != 0)
    return emitOpError() << "expected a fixed, even last dimension, found "
                         << getType();
  return success();
}
