#include "xopt/Analysis/Program.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "xopt/Analysis/Layout.h"
#include "xopt/Analysis/Schedule.h"
#include "llvm/Support/ScopedPrinter.h"

using namespace mlir;
using namespace mlir::xopt;

static bool isSupportedTensor(Type type) {
  // Counts of bytes must not overflow, even after a few are added up.
  constexpr double kMaxElements = 0x1p56;
  if (!hasNamedSizes(type) ||
      !isSupportedElementType(getElementTypeOrSelf(type)))
    return false;
  double count = 1;
  for (int64_t size : cast<ShapedType>(type).getShape())
    count *= static_cast<double>(std::max<int64_t>(size, 1));
  return count <= kMaxElements;
}

static LogicalResult verifyConcat(tensor::ConcatOp concat) {
  Exprs sum = getSizes(concat.getType());
  AffineExpr &length = sum[concat.getDim()];
  length = getAffineConstantExpr(0, concat.getContext());
  for (Value input : concat.getInputs()) {
    Exprs sizes = getSizes(input);
    sizes[concat.getDim()] = length =
        normalize(length + sizes[concat.getDim()]);
    if (sizes != sum)
      return concat.emitOpError("expected the other sizes to be the result's");
  }
  if (sum != getSizes(concat.getType()))
    return concat.emitOpError() << "expected the result to be "
                                << llvm::to_string(length) << " long";
  return success();
}

static LogicalResult verifyOp(Operation *op) {
  if (isa<func::ReturnOp>(op))
    return success();
  if (!isa_and_present<XoptDialect>(op->getDialect()) && !isElementwise(op) &&
      !isa<tensor::ConcatOp>(op))
    return op->emitOpError("is not supported in an xopt program");
  if (isa<CallOp, FusionOp, ReinterpretOp>(op) &&
      !isa<func::FuncOp>(op->getParentOp()))
    return op->emitOpError("cannot be part of a fusion");
  for (Type type : llvm::concat<Type>(llvm::to_vector(op->getOperandTypes()),
                                      llvm::to_vector(op->getResultTypes())))
    if (!isSupportedTensor(type) && !(isa<ObjectType>(type) && isa<CallOp>(op)))
      return op->emitOpError()
             << "expected tensors of a supported element type and size, with "
                "each ? named by #xopt.sizes, found "
             << type;
  if (auto concat = dyn_cast<tensor::ConcatOp>(op))
    return verifyConcat(concat);
  if (isElementwise(op))
    for (Value operand : op->getOperands())
      if (getSizes(operand) != getSizes(op->getResult(0)))
        return op->emitOpError()
               << "expected the sizes of " << op->getResult(0).getType()
               << ", found " << operand.getType();
  return verifyRecordedLayouts(op);
}

LogicalResult xopt::verifyTensorFunction(func::FuncOp function) {
  if (!function.getBody().hasOneBlock())
    return function.emitOpError("expected a body of one block");
  for (auto [index, type] : llvm::enumerate(function.getArgumentTypes()))
    if (!isSupportedTensor(type) && !isa<ObjectType>(type) &&
        !function.getArgAttr(index, kSymbolAttr))
      return function.emitOpError()
             << "expected argument " << index
             << " to be a supported tensor with each ? named by #xopt.sizes, "
                "an object, or an index with xopt.symbol, found "
             << type;
  if (llvm::any_of(function.getResultTypes(), llvm::IsaPred<IndexType>))
    return function.emitOpError("cannot return an index");
  return failure(function.getBody()
                     .walk<WalkOrder::PreOrder>(
                         [](Operation *op) { return WalkResult(verifyOp(op)); })
                     .wasInterrupted());
}

SetVector<AffineExpr> xopt::getSymbols(Operation *op) {
  SetVector<AffineExpr> symbols;
  auto add = [&](ArrayRef<AffineExpr> exprs) {
    for (AffineExpr expr : exprs)
      expr.walk([&](AffineExpr part) {
        if (isa<AffineSymbolExpr>(part))
          symbols.insert(part);
      });
  };
  AttrTypeWalker walker;
  walker.addWalk([&](ExprAttr attr) { add(attr.getValue()); });
  walker.addWalk([&](ExprsAttr attr) { add(attr.getValues()); });
  walker.addWalk([&](SizesAttr attr) { add(attr.getValues()); });
  walker.addWalk([&](WindowAttr attr) {
    add(attr.getExtents());
    add(attr.getPosition());
  });
  op->walk([&](Operation *nested) {
    walker.walk(nested->getAttrDictionary());
    for (Type type : nested->getResultTypes())
      walker.walk(type);
  });
  return symbols;
}

static LogicalResult verifySymbols(func::FuncOp function) {
  SetVector<AffineExpr> unbound = getSymbols(function);
  for (BlockArgument argument : function.getArguments()) {
    if (auto symbol = function.getArgAttrOfType<IntegerAttr>(
            argument.getArgNumber(), kSymbolAttr))
      unbound.remove(getAffineSymbolExpr(symbol.getValue().getZExtValue(),
                                         function.getContext()));
    if (isa<TensorType>(argument.getType())) {
      Layout layout = getLayout(argument);
      unbound.set_subtract(layout.sizes);
      unbound.set_subtract(layout.strides);
    }
  }
  if (!unbound.empty())
    return function.emitOpError() << "uses " << llvm::to_string(unbound.front())
                                  << ", to which no argument gives a value";
  return success();
}

static LogicalResult verifyUpdates(func::FuncOp function) {
  DenseSet<Value> updated;
  for (OpOperand &use : function.front().getTerminator()->getOpOperands()) {
    BlockArgument argument = getUpdatedArgument(use);
    if (!argument)
      continue;
    if (!updated.insert(argument).second)
      return function.emitOpError()
             << "updates argument " << argument.getArgNumber() << " twice";
    Layout layout = getLayout(argument);
    if (llvm::is_contained(layout.strides, 0) && getNumElements(argument) != 0)
      return function.emitOpError()
             << "updates argument " << argument.getArgNumber()
             << ", whose elements overlap";
  }
  return success();
}

LogicalResult xopt::verifyEntry(func::FuncOp entry) {
  return success(succeeded(verifyTensorFunction(entry)) &&
                 succeeded(verifySymbols(entry)) &&
                 succeeded(verifyUpdates(entry)));
}

LogicalResult
xopt::forEachEntry(ModuleOp module,
                   function_ref<LogicalResult(func::FuncOp)> body) {
  auto entries = llvm::to_vector(module.getOps<func::FuncOp>());
  if (entries.empty() ||
      entries.size() != module.getBody()->getOperations().size() ||
      !llvm::all_of(llvm::drop_begin(entries), [](func::FuncOp entry) {
        return entry->hasAttr(kBucketsAttr);
      }))
    return module.emitError("expected the module to hold exactly one "
                            "func.func, and then those of its buckets");
  for (func::FuncOp entry : entries)
    if (failed(verifyEntry(entry)) || failed(body(entry)))
      return failure();
  return success();
}

/// Whether the op that has this operand can read it where it lies.
static bool isReadable(OpOperand &use) {
  Value value = use.get();
  if (isa<MatmulOp>(use.getOwner()))
    return isBlasCompatible(value);
  if (value.getDefiningOp<ViewOp>() &&
      (!isAlias(value) || isa<ViewOp>(use.getOwner())))
    return false;
  if (auto reinterpret = dyn_cast<ReinterpretOp>(use.getOwner()))
    return getReinterpretedLayout(reinterpret).has_value();
  std::optional<Layout> required = getRequiredLayout(use);
  return !required || required->strides == getLayout(value).strides;
}

static LogicalResult verifyFused(func::FuncOp entry) {
  for (Operation &op : entry.front()) {
    if (!isa<FusionOp, CallOp, MatmulOp, ViewOp, ReinterpretOp, EmptyOp,
             func::ReturnOp>(op))
      return op.emitOpError("is outside any fusion; run xopt-fuse first");
    for (OpOperand &use : op.getOpOperands())
      if (!isReadable(use))
        return op.emitOpError()
               << "cannot read operand " << use.getOperandNumber()
               << " where it lies; run xopt-fuse first";
    auto fusion = dyn_cast<FusionOp>(op);
    if (!fusion)
      continue;
    Kernel kernel = Kernel::of(*fusion.getBody());
    for (auto [root, result] : llvm::zip(kernel.roots, fusion.getResults())) {
      auto scatter = root.getDefiningOp<ScatterOp>();
      OpOperand *tied = getTiedOperand(result);
      if (scatter &&
          (!tied || scatter.getDest() != fusion.getBody()->getArgument(
                                             tied->getOperandNumber())))
        return scatter.emitOpError(
            "expected its fusion to tie its result to its destination");
    }
  }
  return success();
}

LogicalResult
xopt::forEachFusedEntry(ModuleOp module,
                        function_ref<LogicalResult(func::FuncOp)> body) {
  return forEachEntry(module, [&](func::FuncOp entry) {
    return success(succeeded(verifyFused(entry)) && succeeded(body(entry)));
  });
}
