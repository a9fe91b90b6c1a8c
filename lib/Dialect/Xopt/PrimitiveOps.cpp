#include "Verification.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "xopt/Dialect/Xopt/Views.h"

using namespace mlir;
using namespace mlir::xopt;

/// Checks an op that addresses `target` once for each element of `domain`.
static LogicalResult verifyAddressing(Operation *op, Value domain, Value target,
                                      AffineExpr position,
                                      ValueRange indices = {},
                                      ArrayRef<AffineExpr> bounds = {}) {
  if (indices.size() != bounds.size())
    return op->emitOpError()
           << "expected a bound for each of the " << indices.size()
           << " indices, found " << bounds.size();
  Exprs extents = getSizes(domain);
  for (Value index : indices)
    if (failed(verifySizes(op, "each index", index, extents)))
      return failure();
  llvm::append_range(extents, bounds);
  if (failed(verifyDims(op, position, extents.size())))
    return failure();
  IndexSpace space(op->getContext());
  if (llvm::any_of(extents, [&](AffineExpr extent) {
        return extent == 0 || !space.isNonNegative(extent);
      }))
    return success();

  // Symbolic sizes may be related in ways that only the author knows, so only
  // a certain fault is refused. The corners hold a strided view's extremes.
  Exprs low(extents.size(), space.constant(0)), high = low;
  AffineExpr origin = space.substitute(position, low);
  for (auto [dim, extent] : llvm::enumerate(extents)) {
    Exprs corner(extents.size(), space.constant(0));
    corner[dim] = extent - 1;
    bool falls = space.isLess(space.substitute(position, corner), origin);
    (falls ? low : high)[dim] = extent - 1;
  }
  AffineExpr count = getNumElements(target);
  if (count == 0 && !llvm::all_of(extents, llvm::IsaPred<AffineConstantExpr>))
    return success();
  for (const Exprs &corner : {low, high}) {
    AffineExpr reached = space.substitute(position, corner);
    if (space.isLess(reached, space.constant(0)) ||
        space.isNonNegative(reached - count))
      return op->emitOpError() << "reaches position " << toString(reached)
                               << " of " << toString(count) << " elements";
  }
  return success();
}

LogicalResult SplatOp::verify() {
  if (!isa<IntegerAttr, FloatAttr>(getValue()) ||
      getValue().getType() != getType().getElementType())
    return emitOpError() << "expected a constant of type "
                         << getType().getElementType() << ", found "
                         << getValue();
  return success();
}

LogicalResult IotaOp::verify() {
  return verifyDims(*this, getExpr(), getType().getRank());
}

LogicalResult ViewOp::verify() {
  return verifyAddressing(*this, getResult(), getSource(), getPosition());
}

LogicalResult ReinterpretOp::verify() {
  Exprs sizes = getSizes(getSource());
  int64_t from = getElementBytes(getSource().getType()),
          to = getElementBytes(getType());
  if (from != to) {
    if (sizes.empty() || normalize(sizes.back() * from % to) != 0)
      return emitOpError()
             << "expected the last dimension to hold a multiple of " << to
             << " bytes";
    sizes.back() = normalize((sizes.back() * from).floorDiv(to));
  }
  return verifySizes(*this, "the result", getResult(), sizes);
}

LogicalResult GatherOp::verify() {
  return verifyAddressing(*this, getResult(), getSource(), getPosition(),
                          getIndices(), getBounds());
}

LogicalResult ScatterOp::verify() {
  return verifyAddressing(*this, getUpdates(), getDest(), getPosition(),
                          getIndices(), getBounds());
}

LogicalResult CopyOp::verify() {
  std::optional<ArrayRef<AffineExpr>> strides = getStrides();
  return strides ? verifyStrides(*this, getType(), *strides) : success();
}

LogicalResult SpecialOp::verify() {
  size_t count = getFunction() == SpecialFunction::Hypot ? 2 : 1;
  if (!llvm::equal(getInputs().getTypes(), SmallVector<Type>(count, getType())))
    return emitOpError() << "expected " << count
                         << " operands of the result's type";
  return success();
}

LogicalResult RandomBitsOp::verify() {
  return verifyRank(*this, "the seed", getSeed(), 0);
}

LogicalResult ScanOp::verify() {
  if (getType().getRank() == 0)
    return emitOpError("expected the input to have a dimension");
  return success();
}

LogicalResult ReduceOp::verify() {
  Exprs sizes = getSizes(getInput());
  if (sizes.empty())
    return emitOpError("expected the input to have a dimension");
  sizes.pop_back();
  return verifySizes(*this, "the result", getResult(), sizes);
}

LogicalResult MatmulOp::verify() {
  Exprs lhs = getSizes(getLhs());
  if (lhs.size() != 2 && lhs.size() != 3)
    return emitOpError() << "expected lhs to have rank 2 or 3, found "
                         << lhs.size();
  if (failed(verifyRank(*this, "rhs", getRhs(), lhs.size())))
    return failure();
  Type type = getType().getElementType();
  if (!type.isF32() && type != getElementTypeOrSelf(getLhs()))
    return emitOpError()
           << "expected the result to have the operands' type or f32, found "
           << type;
  Exprs rhs = lhs, result = lhs;
  rhs[rhs.size() - 2] = lhs.back();
  rhs.back() = result.back() = getSizes(getRhs()).back();
  return success(
      succeeded(verifySizes(*this, "rhs", getRhs(), rhs)) &&
      succeeded(verifySizes(*this, "the result", getResult(), result)));
}

LogicalResult ViewOp::canonicalize(ViewOp op, PatternRewriter &rewriter) {
  if (op.getType() == op.getSource().getType() && isReshape(op)) {
    rewriter.replaceOp(op, op.getSource());
    return success();
  }
  if (auto splat = op.getSource().getDefiningOp<SplatOp>()) {
    rewriter.replaceOpWithNewOp<SplatOp>(op, op.getType(), splat.getValue());
    return success();
  }
  if (!op.getSource().getDefiningOp<ViewOp>())
    return failure();
  IndexSpace space(op.getContext());
  Element element = lookThroughViews(
      space, getElement(space, op, space.addDims(getSizes(op.getType()))));
  rewriter.replaceOpWithNewOp<ViewOp>(op, op.getType(), element.tensor,
                                      element.position);
  return success();
}

LogicalResult ScanOp::canonicalize(ScanOp op, PatternRewriter &rewriter) {
  if (getSizes(op.getType()).back() != 1)
    return failure();
  rewriter.replaceOp(op, op.getInput());
  return success();
}

/// A product over one term is an outer product, which fuses.
LogicalResult MatmulOp::canonicalize(MatmulOp op, PatternRewriter &rewriter) {
  if (getSizes(op.getLhs()).back() != 1 ||
      getElementTypeOrSelf(op.getLhs()) != op.getType().getElementType())
    return failure();
  Exprs sizes = getSizes(op.getType());
  auto broadcast = [&](Value factor, size_t dim) {
    return createView(rewriter, op.getLoc(), factor, sizes,
                      [&](ArrayRef<AffineExpr> coordinates) {
                        Exprs selected(coordinates);
                        selected[dim] = rewriter.getAffineConstantExpr(0);
                        return selected;
                      });
  };
  Value lhs = broadcast(op.getLhs(), sizes.size() - 1);
  Value rhs = broadcast(op.getRhs(), sizes.size() - 2);
  rewriter.replaceOpWithNewOp<arith::MulFOp>(op, lhs, rhs);
  return success();
}
