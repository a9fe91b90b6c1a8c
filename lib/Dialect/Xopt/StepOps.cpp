#include "Verification.h"

using namespace mlir;
using namespace mlir::xopt;

OpOperand *xopt::lookUpTie(Operation *op, DenseI64ArrayAttr ties,
                           unsigned result) {
  // The interface is verified before the op, so `ties` may still be invalid.
  if (!ties || result >= ties.size() || ties[result] < 0 ||
      ties[result] >= op->getNumOperands())
    return nullptr;
  return &op->getOpOperand(ties[result]);
}

LogicalResult xopt::verifyTies(Operation *op) {
  SmallPtrSet<OpOperand *, 4> seen;
  for (OpResult result : op->getResults()) {
    OpOperand *operand = getTiedOperand(result);
    if (!operand)
      continue;
    Type type = operand->get().getType();
    if (type != result.getType() || !isa<TensorType>(type))
      return op->emitOpError() << "expected result " << result.getResultNumber()
                               << " to be a tensor of its tied operand's type "
                               << type << ", found " << result.getType();
    if (!seen.insert(operand).second)
      return op->emitOpError()
             << "ties two results to operand " << operand->getOperandNumber();
  }
  return success();
}

static LogicalResult verifyTieList(Operation *op, DenseI64ArrayAttr ties) {
  if (!ties)
    return success();
  if (ties.size() != op->getNumResults())
    return op->emitOpError()
           << "expected a tie for each of the " << op->getNumResults()
           << " results, found " << ties.size();
  for (int64_t tie : ties.asArrayRef())
    if (tie < -1 || tie >= op->getNumOperands())
      return op->emitOpError() << "ties a result to operand " << tie
                               << ", but has " << op->getNumOperands();
  return success();
}

static LogicalResult verifyStrideList(Operation *op, TypeRange types,
                                      ArrayAttr list) {
  if (!list)
    return success();
  if (list.size() != types.size())
    return op->emitOpError() << "expected strides for " << types.size()
                             << " values, found " << list.size();
  for (auto [type, strides] : llvm::zip(types, list.getAsRange<ExprsAttr>()))
    if (!strides.getValues().empty() &&
        failed(verifyStrides(op, type, strides.getValues())))
      return failure();
  return success();
}

LogicalResult CallOp::verify() {
  if (getCapturable() &&
      (llvm::any_of(getOperandTypes(), llvm::IsaPred<ObjectType>) ||
       llvm::any_of(getResultTypes(), llvm::IsaPred<ObjectType>)))
    return emitOpError("expected a capturable call to have only tensors");
  if (ArrayAttr windows = getWindowsAttr()) {
    for (auto window : windows.getAsRange<WindowAttr>()) {
      if (!getTiedOperand(window.getResult()))
        return emitOpError() << "has a window of result " << window.getResult()
                             << ", which is not tied";
      if (failed(verifyDims(*this, window.getPosition(),
                            window.getExtents().size())))
        return failure();
    }
  }
  return success(succeeded(verifyTieList(*this, getTiesAttr())) &&
                 succeeded(verifyStrideList(*this, getOperandTypes(),
                                            getOperandStridesAttr())) &&
                 succeeded(verifyStrideList(*this, getResultTypes(),
                                            getResultStridesAttr())));
}

LogicalResult FusionOp::verify() {
  Block *body = getBody();
  if (!llvm::equal(body->getArgumentTypes(), getOperandTypes()))
    return emitOpError("expected the body to take the operands' types");
  if (getNumResults() == 0 || body->empty() || !isa<YieldOp>(body->back()) ||
      !llvm::equal(body->back().getOperandTypes(), getResultTypes()))
    return emitOpError("expected the body to yield the results' types");
  return verifyTieList(*this, getTiesAttr());
}
