#include "xopt/Dialect/Plan/PlanOps.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::xopt;
using namespace mlir::xopt::plan;

#include "xopt/Dialect/Plan/PlanDialect.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "xopt/Dialect/Plan/PlanAttrs.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "xopt/Dialect/Plan/PlanTypes.cpp.inc"
#define GET_OP_CLASSES
#include "xopt/Dialect/Plan/PlanOps.cpp.inc"

void PlanDialect::initialize() {
  addAttributes<TensorMapAttr>();
  addTypes<BufferType>();
  addOperations<
#define GET_OP_LIST
#include "xopt/Dialect/Plan/PlanOps.cpp.inc"
      >();
}

LogicalResult BufferType::verify(function_ref<InFlightDiagnostic()> emitError,
                                 Type elementType, ArrayRef<AffineExpr> sizes,
                                 ArrayRef<AffineExpr> strides) {
  if (!isSupportedElementType(elementType))
    return emitError() << "unsupported element type " << elementType;
  if (sizes.size() != strides.size())
    return emitError() << "expected " << sizes.size() << " strides, found "
                       << strides.size();
  return success();
}

LogicalResult
TensorMapAttr::verify(function_ref<InFlightDiagnostic()> emitError, unsigned,
                      AffineExpr offset, ArrayRef<AffineExpr> sizes,
                      ArrayRef<AffineExpr> strides, ArrayRef<AffineExpr> box) {
  constexpr size_t kMaxRank = 5;
  if (sizes.empty() || sizes.size() > kMaxRank ||
      strides.size() != sizes.size() || box.size() != sizes.size())
    return emitError() << "expected equally many sizes, strides and box sizes, "
                          "from 1 to 5";
  if (!offset.isSymbolicOrConstant())
    return emitError() << "expected an offset without dims";
  return success();
}

LogicalResult LaunchOp::verifySymbolUses(SymbolTableCollection &symbols) {
  if (!symbols.lookupNearestSymbolFrom(*this, getKernel()))
    return emitOpError() << "names " << getKernel() << ", which does not exist";
  return success();
}
