#include "Matchers.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include <cmath>

using namespace mlir;
using namespace mlir::xopt;

static Term skipCasts(Term term) {
  while (term.getOp<arith::ExtFOp>() || term.getOp<arith::TruncFOp>())
    term = term.skip<arith::ExtFOp>().skip<arith::TruncFOp>();
  return term;
}

/// Takes one constant factor off `term`, and multiplies `scale` by it.
static Term skipFactor(Term term, double &scale) {
  if (auto [rest, factor] = term.withConstant<arith::MulFOp>(); rest) {
    scale *= factor;
    return rest;
  }
  if (auto divisor = term.operand<arith::DivFOp>(1).getConstant()) {
    scale /= *divisor;
    return term.operand<arith::DivFOp>(0);
  }
  return term;
}

/// The same for all factors, and the casts between them.
static Term skipScaling(Term term, double &scale) {
  for (Term before; term && term != before;)
    term = skipFactor(skipCasts(before = term), scale);
  return term;
}

/// Whether nothing but `product` needs the value.
static bool onlyFeeds(Value value, MatmulOp product) {
  while (value.hasOneUse() && value.user_begin()->getNumResults() == 1) {
    if (*value.user_begin() == product)
      return true;
    value = value.user_begin()->getResult(0);
  }
  return false;
}

namespace {
/// Matches `softmax(cap(query * key * scale) + bias) * value`, from its end.
class AttentionMatcher {
public:
  explicit AttentionMatcher(MatmulOp op)
      : op(op), space(op.getContext()), result(getSizes(op.getType())) {
    AffineExpr one = space.constant(1);
    extents = {one, result.size() == 3 ? result[0] : one, result.end()[-2],
               getSizes(op.getLhs()).back(), result.back()};
    dims = space.addDims(extents);
  }

  LogicalResult match();
  Value build(OpBuilder &builder);

private:
  enum Dim : uint8_t { Batch, Head, Query, Key, ValueFeature, KeyFeature };

  Term matchSoftmax(Term term);
  LogicalResult matchProduct(Term term);

  MatmulOp op;
  IndexSpace space;
  Exprs result, extents, dims;
  Term query, key, value, bias;
  /// Conditions that hide a key, each with what it is for a key that is seen.
  SmallVector<std::pair<Term, bool>> masks;
  double scale = 1, softcap = 0;
  bool isSafe = false;
};
} // namespace

/// Returns `x` if `term` is `exp(x - max(x)) / sum(exp(x - max(x)))`, perhaps
/// with zeros where `max(x)` is minus infinity.
Term AttentionMatcher::matchSoftmax(Term term) {
  Term tested;
  if (term.operand<arith::SelectOp>(1).getConstant() == 0) {
    Term test = term.operand<arith::SelectOp>(0);
    auto compare = test.getOp<arith::CmpFOp>();
    if (!compare || compare.getPredicate() != arith::CmpFPredicate::OEQ ||
        test.operand<arith::CmpFOp>(1).getConstant() != -INFINITY)
      return {};
    isSafe = true;
    tested = test.operand<arith::CmpFOp>(0);
    term = term.operand<arith::SelectOp>(2);
  }
  Term exp = term.operand<arith::DivFOp>(0);
  Term sum = term.operand<arith::DivFOp>(1);
  Term shifted = exp.operand<math::ExpOp>();
  Term x = shifted.operand<arith::SubFOp>(0);
  Term max = shifted.operand<arith::SubFOp>(1);
  if (!x || x.getElementType().isF64() ||
      sum.reduced(ReduceKind::Sum, extents[Key], dims[Key]) != exp ||
      max.reduced(ReduceKind::Max, extents[Key], dims[Key]) != x ||
      sum.dependsOn(dims[Key]) || max.dependsOn(dims[Key]) ||
      (isSafe && tested != max) || !onlyFeeds(term.getOp<arith::DivFOp>(), op))
    return {};
  return x;
}

/// Matches `cap(query * key * scale)`.
LogicalResult AttentionMatcher::matchProduct(Term term) {
  scale = 1, softcap = 0;
  term = skipScaling(term, scale);
  if (term.getOp<math::TanhOp>()) {
    softcap = scale;
    term = skipScaling(term.operand<math::TanhOp>(), scale);
    if (!(softcap > 0))
      return failure();
  }
  auto product = term.getOp<MatmulOp>();
  if (!product)
    return failure();
  extents.truncate(KeyFeature);
  dims.truncate(KeyFeature);
  extents.push_back(getSizes(product.getLhs()).back());
  dims.push_back(space.addDim(extents.back()));
  auto [lhs, rhs] = term.factors(extents.back(), dims.back());
  query = skipFactor(lhs, scale);
  key = skipFactor(rhs, scale);

  auto isHeadSize = [](AffineExpr size) {
    return asConstant(size) > 0 && asConstant(size) <= kMaxHeadSize;
  };
  Type type = op.getType().getElementType();
  return success(
      !query.dependsOn(dims[Key]) && !key.dependsOn(dims[Query]) &&
      query.getElementType() == type && value.getElementType() == type &&
      isHeadSize(extents[KeyFeature]) && isHeadSize(extents[ValueFeature]) &&
      std::isfinite(static_cast<float>(scale)) &&
      std::isfinite(static_cast<float>(softcap)));
}

LogicalResult AttentionMatcher::match() {
  Exprs at{dims[Head], dims[Query], dims[ValueFeature]};
  Term weights;
  std::tie(weights, value) =
      Term(space, op, ArrayRef(at).take_back(result.size()))
          .factors(extents[Key], dims[Key]);
  Term scores = skipCasts(matchSoftmax(skipCasts(weights)));
  while (scores.getOp<arith::SelectOp>()) {
    Term rest = scores.skipMasks([&](Term condition, bool holds) {
      masks.emplace_back(condition, holds);
    });
    if (rest == scores)
      return failure();
    scores = skipCasts(rest);
  }
  for (auto [product, added] : scores.eitherOrder<arith::AddFOp>()) {
    if (succeeded(matchProduct(product))) {
      bias = added;
      return failure(bias.getElementType().isF64());
    }
  }
  return matchProduct(scores);
}

Value AttentionMatcher::build(OpBuilder &builder) {
  Location loc = op.getLoc();
  auto getSizes = [&](Dim row, Dim column) {
    return Exprs{extents[Batch], extents[Head], extents[row], extents[column]};
  };
  auto materialize = [&](Term term, Dim row, Dim column) {
    return term.materialize(builder, loc,
                            {dims[Batch], dims[Head], dims[row], dims[column]},
                            getSizes(row, column));
  };
  Type biasType = bias ? bias.getElementType() : builder.getF32Type();
  auto splat = [&](double constant) -> Value {
    return SplatOp::create(builder, loc,
                           getTensorType(getSizes(Query, Key), biasType),
                           builder.getFloatAttr(biasType, constant));
  };
  Value added = bias            ? materialize(bias, Query, Key)
                : masks.empty() ? nullptr
                                : splat(0);
  for (auto [condition, holds] : masks) {
    Value hidden = splat(-INFINITY);
    added = arith::SelectOp::create(
        builder, loc, materialize(condition, Query, Key),
        holds ? added : hidden, holds ? hidden : added);
  }
  std::array operands{materialize(query, Query, KeyFeature),
                      materialize(key, Key, KeyFeature),
                      materialize(value, Key, ValueFeature)};
  auto toAttr = [&](double number) {
    return builder.getF32FloatAttr(static_cast<float>(number));
  };
  // A large bias swallows the score in 16 bits, which shows if all keys have
  // one.
  Value attention = AttentionOp::create(
      builder, loc,
      getTensorType(getSizes(Query, ValueFeature), value.getElementType()),
      operands[0], operands[1], operands[2], added, nullptr, nullptr, nullptr,
      toAttr(scale), softcap > 0 ? toAttr(softcap) : nullptr,
      isSafe ? builder.getUnitAttr() : nullptr,
      biasType.isF32() ? nullptr : builder.getUnitAttr());
  return createReshape(builder, loc, attention, result);
}

static LogicalResult matchAttention(MatmulOp op, PatternRewriter &rewriter) {
  AttentionMatcher matcher(op);
  if (failed(matcher.match()))
    return failure();
  rewriter.replaceOp(op, matcher.build(rewriter));
  return success();
}

void xopt::populateAttentionPatterns(RewritePatternSet &patterns) {
  patterns.add(matchAttention);
}
