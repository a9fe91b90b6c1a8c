#include "Matchers.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::xopt;

/// The kernel reads the keys once for each query.
constexpr int64_t kMaxQueries = 16;

static Term skipCasts(Term term) {
  while (term.getOp<arith::ExtFOp>() || term.getOp<arith::TruncFOp>())
    term = term.skip<arith::ExtFOp>().skip<arith::TruncFOp>();
  return term;
}

/// Returns `x` if `term` is `exp(x - max(x)) / sum(exp(x - max(x)))`.
static Term matchSoftmax(Term term, AffineExpr length, AffineExpr along) {
  Term exp = term.operand<arith::DivFOp>(0);
  Term sum = term.operand<arith::DivFOp>(1);
  Term shifted = exp.operand<math::ExpOp>();
  Term x = shifted.operand<arith::SubFOp>(0);
  Term max = shifted.operand<arith::SubFOp>(1);
  if (sum.reduced(ReduceKind::Sum, length, along) != exp ||
      max.reduced(ReduceKind::Max, length, along) != x ||
      sum.dependsOn(along) || max.dependsOn(along))
    return {};
  return x;
}

/// Takes constant factors off `term`, and multiplies `scale` by them.
static Term skipScaling(Term term, double &scale) {
  while (true) {
    term = skipCasts(term);
    if (auto [rest, factor] = term.withConstant<arith::MulFOp>(); rest) {
      scale *= factor;
      term = rest;
    } else if (auto divisor = term.operand<arith::DivFOp>(1).getConstant()) {
      scale /= *divisor;
      term = term.operand<arith::DivFOp>(0);
    } else {
      return term;
    }
  }
}

/// `softmax(query * key * scale + bias) * value`.
static LogicalResult matchAttention(MatmulOp op, PatternRewriter &rewriter) {
  Exprs sizes = getSizes(op.getType());
  if (sizes.size() != 3 || asConstant(sizes[1]) > kMaxQueries ||
      asConstant(sizes[2]) > kMaxHeadSize || !asConstant(sizes[1]) ||
      !asConstant(sizes[2]))
    return failure();
  AffineExpr heads = sizes[0], queries = sizes[1], headSize = sizes[2];
  AffineExpr keys = getSizes(op.getLhs()).back();
  IndexSpace space(op.getContext());
  Exprs extents{space.constant(1), heads, queries, keys, headSize};
  Exprs dims = space.addDims(extents);
  AffineExpr head = dims[1], query = dims[2], key = dims[3], feature = dims[4];

  auto [weights, v] =
      Term(space, op, {head, query, feature}).factors(keys, key);
  Term scores = skipCasts(matchSoftmax(skipCasts(weights), keys, key));
  auto candidates = scores.eitherOrder<arith::AddFOp>();
  candidates.emplace_back(scores, Term());
  for (auto [scaled, bias] : candidates) {
    double scale = 1;
    auto [q, k] = skipScaling(scaled, scale).factors(headSize, feature);
    Type type = op.getType().getElementType();
    if (!q || q.dependsOn(key) || k.dependsOn(query) ||
        q.getElementType() != type || v.getElementType() != type)
      continue;

    auto materialize = [&](Term term, unsigned row, unsigned column) {
      return term.materialize(
          rewriter, op.getLoc(), {dims[0], head, dims[row], dims[column]},
          {extents[0], heads, extents[row], extents[column]});
    };
    std::array operands{materialize(q, 2, 4), materialize(k, 3, 4),
                        materialize(v, 3, 4),
                        bias ? materialize(bias, 2, 3) : Value()};
    Value attention = AttentionOp::create(
        rewriter, op.getLoc(), operands[0].getType(), operands[0], operands[1],
        operands[2], operands[3],
        rewriter.getF32FloatAttr(static_cast<float>(scale)), nullptr, nullptr);
    rewriter.replaceOp(op,
                       createReshape(rewriter, op.getLoc(), attention, sizes));
    return success();
  }
  return failure();
}

void xopt::populateAttentionPatterns(RewritePatternSet &patterns) {
  patterns.add(matchAttention);
}
