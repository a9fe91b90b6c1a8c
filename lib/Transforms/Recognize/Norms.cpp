#include "Matchers.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::xopt;

static void replaceWithNorm(PatternRewriter &rewriter, Operation *op,
                            Value input, Value weight, FloatAttr epsilon) {
  Type type = op->getResult(0).getType();
  Value dest = EmptyOp::create(rewriter, op->getLoc(), type);
  rewriter.replaceOpWithNewOp<RmsNormOp>(op, type, input, dest, weight,
                                         epsilon);
}

/// `x * rsqrt(sum(x * x) / n + epsilon)`, in f32.
static LogicalResult matchNorm(arith::MulFOp op, PatternRewriter &rewriter) {
  Exprs sizes = getSizes(op.getType());
  if (sizes.empty() || !getElementTypeOrSelf(op.getType()).isF32())
    return failure();
  IndexSpace space(op.getContext());
  Exprs dims = space.addDims(sizes);
  for (auto [x, scale] : Term(space, op, dims).eitherOrder<arith::MulFOp>()) {
    auto [mean, epsilon] =
        scale.operand<math::RsqrtOp>().withConstant<arith::AddFOp>();
    std::optional<double> count = mean.operand<arith::DivFOp>(1).getConstant();
    if (!count || *count != asConstant(sizes.back()) ||
        scale.dependsOn(dims.back()))
      continue;
    Term square = mean.operand<arith::DivFOp>(0).reduced(
        ReduceKind::Sum, sizes.back(), dims.back());
    Term input = x.skip<arith::ExtFOp>();
    if (square.operand<arith::MulFOp>(0).skip<arith::ExtFOp>() != input ||
        square.operand<arith::MulFOp>(1).skip<arith::ExtFOp>() != input)
      continue;
    replaceWithNorm(
        rewriter, op, input.materialize(rewriter, op.getLoc(), dims, sizes),
        nullptr, rewriter.getF32FloatAttr(static_cast<float>(epsilon)));
    return success();
  }
  return failure();
}

/// A norm that nothing has been folded into, and that has no other user.
static RmsNormOp getPlainNorm(Value value) {
  auto norm = value.getDefiningOp<RmsNormOp>();
  return norm && !norm.getWeight() && value.hasOneUse() ? norm : nullptr;
}

static LogicalResult foldRounding(arith::TruncFOp op,
                                  PatternRewriter &rewriter) {
  RmsNormOp norm = getPlainNorm(op.getIn());
  if (!norm)
    return failure();
  replaceWithNorm(rewriter, op, norm.getInput(), nullptr,
                  norm.getEpsilonAttr());
  return success();
}

static LogicalResult foldWeight(arith::MulFOp op, PatternRewriter &rewriter) {
  for (unsigned side : {0, 1}) {
    RmsNormOp norm = getPlainNorm(op.getOperand(side));
    if (!norm)
      continue;
    IndexSpace space(op.getContext());
    Exprs sizes = getSizes(op.getType()), dims = space.addDims(sizes);
    Term weight(space, op.getOperand(1 - side), dims);
    if (llvm::any_of(ArrayRef(dims).drop_back(),
                     [&](AffineExpr dim) { return weight.dependsOn(dim); }))
      continue;
    replaceWithNorm(
        rewriter, op, norm.getInput(),
        weight.materialize(rewriter, op.getLoc(), dims.back(), sizes.back()),
        norm.getEpsilonAttr());
    return success();
  }
  return failure();
}

/// A weighted norm of a sum that is also used as the next residual.
static LogicalResult foldResidual(RmsNormOp op, PatternRewriter &rewriter) {
  auto add = op.getInput().getDefiningOp<arith::AddFOp>();
  if (!add || !op.getWeight() || add.getType() != op.getType() ||
      add->hasOneUse())
    return failure();
  // The new op needs the weight, and must precede every user of the sum.
  Operation *weight = op.getWeight().getDefiningOp();
  if (weight && llvm::any_of(add->getUsers(), [&](Operation *user) {
        return !weight->isBeforeInBlock(user);
      }))
    return failure();
  rewriter.setInsertionPointAfter(
      weight && add->isBeforeInBlock(weight) ? weight : add);
  auto fused = FusedAddRmsNormOp::create(
      rewriter, op.getLoc(), op.getType(), op.getType(), add.getRhs(),
      add.getLhs(), op.getWeight(), op.getEpsilonAttr());
  rewriter.replaceOp(op, fused.getNormed());
  rewriter.replaceOp(add, fused.getSum());
  return success();
}

void xopt::populateNormPatterns(RewritePatternSet &patterns) {
  patterns.add(matchNorm).add(foldRounding).add(foldWeight).add(foldResidual);
}
