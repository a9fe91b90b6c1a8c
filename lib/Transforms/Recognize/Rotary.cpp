#include "Matchers.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "xopt/Analysis/Schedule.h"

using namespace mlir;
using namespace mlir::xopt;

/// Whether `rotated` is `(-b, a)` for each pair `(a, b)` of `x`, where the two
/// lie `distance` apart along the dim `along` of extent `length`.
static bool isRotation(IndexSpace &space, Term rotated, Term x,
                       AffineExpr along, int64_t length, int64_t distance) {
  AffineExpr pair = space.addDim(space.constant(length / 2));
  AffineExpr first = getPairStart(pair, distance);
  AffineExpr second = first + distance;
  return rotated.with(along, first).piece().operand<arith::NegFOp>() ==
             x.with(along, second) &&
         rotated.with(along, second).piece() == x.with(along, first);
}

/// `x * cos + rotate(x) * sin`.
static LogicalResult matchRotary(arith::AddFOp op, PatternRewriter &rewriter) {
  Exprs sizes = getSizes(op.getType());
  int64_t length = sizes.empty() ? 0 : asConstant(sizes.back()).value_or(0);
  if (length == 0 || length % 2 != 0 ||
      getElementTypeOrSelf(op.getType()).isF64())
    return failure();
  IndexSpace space(op.getContext());
  Exprs dims = space.addDims(sizes);
  auto materialize = [&](Term term) {
    return term.materialize(rewriter, op.getLoc(), dims, sizes);
  };
  for (auto [even, odd] : Term(space, op, dims).eitherOrder<arith::AddFOp>()) {
    for (auto [x, cos] : even.eitherOrder<arith::MulFOp>()) {
      for (auto [rotated, sin] : odd.eitherOrder<arith::MulFOp>()) {
        for (bool interleaved : {false, true}) {
          if (!isRotation(space, rotated, x, dims.back(), length,
                          interleaved ? 1 : length / 2))
            continue;
          std::array operands{materialize(x), materialize(cos),
                              materialize(sin)};
          rewriter.replaceOpWithNewOp<RotaryEmbeddingOp>(
              op, op.getType(), operands[0], operands[1], operands[2],
              interleaved);
          return success();
        }
      }
    }
  }
  return failure();
}

void xopt::populateRotaryPatterns(RewritePatternSet &patterns) {
  patterns.add(matchRotary);
}
