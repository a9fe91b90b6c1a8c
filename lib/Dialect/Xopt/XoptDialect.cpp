// The dialect, its attributes and its types.

#include "xopt/Dialect/Xopt/XoptOps.h"

#include "Verification.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::xopt;

#include "xopt/Dialect/Xopt/XoptDialect.cpp.inc"
#include "xopt/Dialect/Xopt/XoptEnums.cpp.inc"
#include "xopt/Dialect/Xopt/XoptInterfaces.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "xopt/Dialect/Xopt/XoptAttrs.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "xopt/Dialect/Xopt/XoptTypes.cpp.inc"
#define GET_OP_CLASSES
#include "xopt/Dialect/Xopt/XoptOps.cpp.inc"

void XoptDialect::initialize() {
  addAttributes<ExprAttr, ExprsAttr, SizesAttr, WindowAttr>();
  addTypes<ObjectType>();
  addOperations<
#define GET_OP_LIST
#include "xopt/Dialect/Xopt/XoptOps.cpp.inc"
      >();

  // PyTorch's tensors have at most 64 dimensions, and each may be indexed.
  constexpr unsigned kMaxDims = 128;
  MLIRContext *context = getContext();
  for (unsigned i = 0; i < kMaxSymbols; ++i) {
    variables.emplace_back(StringAttr::get(context, "s" + Twine(i)),
                           getAffineSymbolExpr(i, context));
    if (i < kMaxDims)
      variables.emplace_back(StringAttr::get(context, "d" + Twine(i)),
                             getAffineDimExpr(i, context));
  }
}

ParseResult xopt::parseExpr(AsmParser &parser, AffineExpr &expr) {
  SMLoc loc = parser.getCurrentLocation();
  auto *dialect = parser.getContext()->getOrLoadDialect<XoptDialect>();
  if (parser.parseAffineExpr(dialect->variables, expr))
    return failure();
  WalkResult bad = expr.walk([](AffineExpr part) {
    auto binary = dyn_cast<AffineBinaryOpExpr>(part);
    bool divides = binary && part.getKind() != AffineExprKind::Add &&
                   part.getKind() != AffineExprKind::Mul;
    return divides && asConstant(normalize(binary.getRHS())).value_or(1) <= 0
               ? WalkResult::interrupt()
               : WalkResult::advance();
  });
  if (bad.wasInterrupted())
    return parser.emitError(loc, "expected every divisor to be positive");
  expr = normalize(expr);
  return success();
}

ParseResult xopt::parseSizes(AsmParser &parser, Exprs &sizes) {
  // No delimiter can be peeked at, but the next character can.
  char next = *parser.getCurrentLocation().getPointer();
  if (next == '>' || next == ']')
    return success();
  return parser.parseCommaSeparatedList([&]() -> ParseResult {
    SMLoc loc = parser.getCurrentLocation();
    AffineExpr &size = sizes.emplace_back();
    if (parseExpr(parser, size))
      return failure();
    if (!size.isSymbolicOrConstant() || asConstant(size).value_or(0) < 0)
      return parser.emitError(loc, "expected a size, found ") << toString(size);
    return success();
  });
}

void xopt::printExpr(AsmPrinter &printer, AffineExpr expr) {
  printer.getStream() << expr;
}

void xopt::printSizes(AsmPrinter &printer, ArrayRef<AffineExpr> sizes) {
  llvm::interleaveComma(sizes, printer.getStream());
}

LogicalResult
SizesAttr::verifyEncoding(ArrayRef<int64_t> shape, Type elementType,
                          function_ref<InFlightDiagnostic()> emitError) const {
  size_t expected = llvm::count_if(shape, ShapedType::isDynamic);
  if (getValues().size() != expected || expected == 0)
    return emitError() << "expected one size for each of the " << expected
                       << " dynamic dimensions, found " << getValues().size();
  if (llvm::any_of(getValues(), llvm::IsaPred<AffineConstantExpr>))
    return emitError() << "expected a fixed size to be written in the shape";
  return success();
}

bool xopt::hasNamedSizes(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor)
    return false;
  if (tensor.hasStaticShape())
    return !tensor.getEncoding();
  auto sizes = dyn_cast_if_present<SizesAttr>(tensor.getEncoding());
  return sizes && sizes.getValues().size() == tensor.getNumDynamicDims();
}

bool xopt::isSupportedElementType(Type type) {
  if (type.isSignlessInteger())
    return llvm::is_contained({1U, 8U, 16U, 32U, 64U},
                              type.getIntOrFloatBitWidth());
  return type.isF64() || type.isF32() || type.isF16() || type.isBF16() ||
         type.isUnsignedInteger(8);
}

int64_t xopt::getElementBytes(Type type) {
  return llvm::divideCeil(getElementTypeOrSelf(type).getIntOrFloatBitWidth(),
                          8);
}

Exprs xopt::getSizes(Type type) {
  auto tensor = cast<RankedTensorType>(type);
  Exprs sizes;
  unsigned named = 0;
  for (int64_t size : tensor.getShape())
    sizes.push_back(
        ShapedType::isDynamic(size)
            ? cast<SizesAttr>(tensor.getEncoding()).getValues()[named++]
            : getAffineConstantExpr(size, type.getContext()));
  return sizes;
}

AffineExpr xopt::getNumElements(Value tensor) {
  return product(tensor.getContext(), getSizes(tensor));
}

RankedTensorType xopt::getTensorType(ArrayRef<AffineExpr> sizes,
                                     Type elementType) {
  SmallVector<int64_t> shape;
  Exprs named;
  for (AffineExpr size : llvm::map_range(sizes, normalize)) {
    shape.push_back(asConstant(size).value_or(ShapedType::kDynamic));
    if (ShapedType::isDynamic(shape.back()))
      named.push_back(size);
  }
  return RankedTensorType::get(
      shape, elementType,
      named.empty() ? nullptr
                    : SizesAttr::get(elementType.getContext(), named));
}

OpOperand *xopt::getTiedOperand(Value value) {
  auto op = value.getDefiningOp<TiedOpInterface>();
  return op ? op.getTiedOperand(cast<OpResult>(value).getResultNumber())
            : nullptr;
}

bool xopt::isOverwritten(OpOperand &use) {
  Operation *op = use.getOwner();
  return isa<ScatterOp, CallOp, FusionOp>(op) &&
         llvm::any_of(op->getResults(), [&](Value result) {
           return getTiedOperand(result) == &use;
         });
}

static LogicalResult verifyStridesAttr(Operation *op, Type type,
                                       Attribute value) {
  auto strides = dyn_cast<ExprsAttr>(value);
  if (!strides)
    return op->emitOpError() << "expected '" << kStridesAttr
                             << "' to be #xopt.exprs, found " << value;
  return verifyStrides(op, type, strides.getValues());
}

/// Returns the attribute's value if it is an integer in `[0, limit)`.
static std::optional<int64_t> getIndexBelow(Attribute value, int64_t limit) {
  auto integer = dyn_cast<IntegerAttr>(value);
  if (!integer || integer.getValue().uge(limit))
    return std::nullopt;
  return integer.getValue().getZExtValue();
}

LogicalResult XoptDialect::verifyRegionArgAttribute(Operation *op, unsigned,
                                                    unsigned index,
                                                    NamedAttribute attr) {
  Type type = cast<FunctionOpInterface>(op).getArgumentTypes()[index];
  if (attr.getName() == kStridesAttr)
    return verifyStridesAttr(op, type, attr.getValue());
  if (auto dims = dyn_cast<DenseI64ArrayAttr>(attr.getValue());
      dims && attr.getName() == kBucketedAttr && isa<RankedTensorType>(type) &&
      llvm::all_of(dims.asArrayRef(), [&](int64_t dim) {
        return dim >= 0 && dim < cast<ShapedType>(type).getRank();
      }))
    return success();
  if (attr.getName() == kUnalignedAttr ||
      (attr.getName() == kNameAttr && isa<StringAttr>(attr.getValue())) ||
      (attr.getName() == kSymbolAttr && type.isIndex() &&
       getIndexBelow(attr.getValue(), kMaxSymbols)))
    return success();
  return op->emitOpError() << "argument " << index << " cannot have "
                           << attr.getName() << " = " << attr.getValue();
}

LogicalResult XoptDialect::verifyRegionResultAttribute(Operation *op, unsigned,
                                                       unsigned index,
                                                       NamedAttribute attr) {
  auto function = cast<FunctionOpInterface>(op);
  Type type = function.getResultTypes()[index];
  if (attr.getName() == kStridesAttr)
    return verifyStridesAttr(op, type, attr.getValue());
  if (attr.getName() == kUnalignedAttr)
    return success();
  std::optional<int64_t> argument =
      getIndexBelow(attr.getValue(), function.getNumArguments());
  if (attr.getName() != kUpdatesAttr || !argument || !isa<TensorType>(type))
    return op->emitOpError() << "result " << index << " cannot have "
                             << attr.getName() << " = " << attr.getValue();
  if (Type expected = function.getArgumentTypes()[*argument]; type != expected)
    return op->emitOpError()
           << "expected result " << index << " to have the type " << expected
           << " of the argument that it updates, found " << type;
  return success();
}
