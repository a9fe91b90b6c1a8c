#include "Verification.h"

#include "llvm/Support/InterleavedRange.h"
#include "llvm/Support/ScopedPrinter.h"

using namespace mlir;

std::string xopt::toString(AffineExpr expr) { return llvm::to_string(expr); }

LogicalResult xopt::verifyRank(Operation *op, StringRef name, Value tensor,
                               size_t rank) {
  if (size_t found = getSizes(tensor).size(); found != rank)
    return op->emitOpError() << "expected " << name << " to have rank " << rank
                             << ", found " << found;
  return success();
}

LogicalResult xopt::verifySizes(Operation *op, StringRef name, Value tensor,
                                ArrayRef<AffineExpr> sizes) {
  if (Exprs found = getSizes(tensor); ArrayRef(found) != sizes)
    return op->emitOpError()
           << "expected " << name << " to have sizes "
           << llvm::interleaved_array(sizes).str() << ", found "
           << llvm::interleaved_array(found).str();
  return success();
}

LogicalResult xopt::verifyStrides(Operation *op, Type type,
                                  ArrayRef<AffineExpr> strides) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor || tensor.getShape().size() != strides.size())
    return op->emitOpError() << "expected one stride for each dimension of "
                             << type << ", found " << strides.size();
  return success();
}

LogicalResult xopt::verifyDims(Operation *op, AffineExpr expr, size_t count) {
  AffineExpr stray;
  expr.walk([&](AffineExpr part) {
    if (auto dim = dyn_cast<AffineDimExpr>(part);
        dim && dim.getPosition() >= count)
      stray = dim;
  });
  if (stray)
    return op->emitOpError() << "expected an expression of " << count
                             << " dims, found " << toString(stray);
  return success();
}
