#include "Masks.h"

#include "Recognize/Matchers.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"

#include <cmath>

using namespace mlir;
using namespace mlir::xopt;
using arith::CmpFPredicate;
using arith::CmpIPredicate;

namespace {

/// Writes ops on tensors of `[batch, heads, queries, keys]`. A tensor has size
/// 1 in each dimension along which it does not vary, and operands are
/// broadcast.
class MaskBuilder : public ImplicitLocOpBuilder {
public:
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;

  Value broadcast(Value value, ArrayRef<AffineExpr> sizes) {
    Exprs from = getSizes(value);
    return createView(
        *this, getLoc(), value, sizes, [&](ArrayRef<AffineExpr> coordinates) {
          Exprs at(from.size(), getAffineConstantExpr(0));
          for (auto [to, dim, size] : llvm::zip(at, coordinates, from))
            to = size == 1 ? to : dim;
          return at;
        });
  }

  template <typename Op, typename... Leading>
  Value apply(SmallVector<Value> operands, Leading... leading) {
    Exprs sizes = getSizes(operands.front());
    for (Value operand : operands)
      for (auto [size, own] : llvm::zip(sizes, getSizes(operand)))
        size = own == 1 ? size : own;
    for (Value &operand : operands)
      operand = broadcast(operand, sizes);
    if constexpr (std::is_same_v<Op, arith::SelectOp>)
      return Op::create(*this, operands[0], operands[1], operands[2]);
    else
      return Op::create(*this, leading..., operands[0], operands[1]);
  }

  Value splat(TypedAttr value) {
    return SplatOp::create(*this, getScalarTensor(value.getType()), value);
  }
  Value integer(AffineExpr value) {
    return IotaOp::create(*this, getScalarTensor(getI64Type()), value);
  }
  Value integer(int64_t value) { return splat(getI64IntegerAttr(value)); }
  Value f32(float value) { return splat(getF32FloatAttr(value)); }

  /// Over the keys.
  Value reduce(ReduceKind kind, Value input) {
    Exprs sizes = getSizes(input);
    sizes.pop_back();
    Value reduced = ReduceOp::create(
        *this, getTensorType(sizes, getElementTypeOrSelf(input)), kind, input);
    sizes.push_back(getAffineConstantExpr(1));
    return createReshape(*this, getLoc(), reduced, sizes);
  }

private:
  Type getScalarTensor(Type element) {
    return RankedTensorType::get({1, 1, 1, 1}, element);
  }
};

class MaskRewriter {
public:
  explicit MaskRewriter(AttentionOp op)
      : op(op), b(op.getLoc(), op), space(op.getContext()),
        sizes(getSizes(op.getBias())), dims(space.addDims(sizes)) {}

  void run();

private:
  Value compact(Term term, bool atFirstKey = false);
  std::optional<int64_t> getSlope(Term term, unsigned depth = 0);
  void raiseBegin(Value bound);
  void lowerEnd(Value bound);
  LogicalResult requireComparison(Term condition, bool holds);
  void require(Term condition, bool holds, unsigned depth = 0);
  Value peel(Term bias);
  Value findLiveKeys(Value bias);

  AttentionOp op;
  MaskBuilder b;
  IndexSpace space;
  Exprs sizes, dims;
  /// The range of keys so far. Either may be null.
  Value begin, end;
  /// The conditions for seeing a key that are no range, with what each must be.
  SmallVector<std::pair<Term, bool>> conditions;
};

} // namespace

Value MaskRewriter::compact(Term term, bool atFirstKey) {
  Exprs kept = sizes;
  for (auto [size, dim] : llvm::zip(kept, dims))
    if (!term.variesWith(dim) || (atFirstKey && dim == dims.back()))
      size = space.constant(1);
  return term.materialize(b, b.getLoc(), dims, kept);
}

/// How much an integer grows from each key to the next, if that is fixed.
std::optional<int64_t> MaskRewriter::getSlope(Term term, unsigned depth) {
  AffineExpr key = dims.back();
  if (!term.variesWith(key))
    return 0;
  if (AffineExpr value = term.getIotaValue())
    return asConstant(space.simplify(value.replace(key, key + 1) - value));
  bool adds = term.getOp<arith::AddIOp>();
  if (depth == Term::kMostDepth || !(adds || term.getOp<arith::SubIOp>()))
    return std::nullopt;
  SmallVector<Term, 3> operands = term.getOperands();
  std::optional<int64_t> lhs = getSlope(operands[0], depth + 1),
                         rhs = getSlope(operands[1], depth + 1);
  if (!lhs || !rhs)
    return std::nullopt;
  return adds ? *lhs + *rhs : *lhs - *rhs;
}

void MaskRewriter::raiseBegin(Value bound) {
  begin = begin ? b.apply<arith::MaxSIOp>({begin, bound}) : bound;
}

void MaskRewriter::lowerEnd(Value bound) {
  end = end ? b.apply<arith::MinSIOp>({end, bound}) : bound;
}

LogicalResult MaskRewriter::requireComparison(Term condition, bool holds) {
  using enum CmpIPredicate;
  auto compare = condition.getOp<arith::CmpIOp>();
  if (!compare || !getElementTypeOrSelf(compare.getLhs()).isInteger(64))
    return failure();
  CmpIPredicate predicate = compare.getPredicate();
  predicate = holds ? predicate : arith::invertPredicate(predicate);
  SmallVector<Term, 3> sides = condition.getOperands();
  if (predicate == sgt || predicate == sge)
    std::swap(sides[0], sides[1]);
  else if (predicate != slt && predicate != sle)
    return failure();
  std::optional<int64_t> low = getSlope(sides[0]), high = getSlope(sides[1]);
  if (!low || !high || std::abs(*low - *high) != 1)
    return failure();

  // A position may be an extreme that stands for "no limit".
  auto getFirst = [&](Term side) {
    constexpr int64_t kFar = int64_t{1} << 61;
    Value first = compact(side, /*atFirstKey=*/true);
    first = b.apply<arith::MaxSIOp>({first, b.integer(-kFar)});
    return b.apply<arith::MinSIOp>({first, b.integer(kFar)});
  };
  Value lesser = getFirst(sides[0]), greater = getFirst(sides[1]);
  bool isStrict = predicate == slt || predicate == sgt;
  bool limitsEnd = *low > *high;
  Value bound = limitsEnd ? b.apply<arith::SubIOp>({greater, lesser})
                          : b.apply<arith::SubIOp>({lesser, greater});
  if (isStrict != limitsEnd)
    bound = b.apply<arith::AddIOp>({bound, b.integer(1)});
  limitsEnd ? lowerEnd(bound) : raiseBegin(bound);
  return success();
}

/// Notes that a key is seen only if `condition` is `holds`.
void MaskRewriter::require(Term condition, bool holds, unsigned depth) {
  SmallVector<Term, 3> operands = condition.getOperands();
  if (condition.getTruth() == holds ||
      succeeded(requireComparison(condition, holds)))
    return;
  if (depth++ < Term::kMostDepth) {
    if (holds ? bool(condition.getOp<arith::AndIOp>())
              : bool(condition.getOp<arith::OrIOp>())) {
      require(operands[0], holds, depth);
      return require(operands[1], holds, depth);
    }
    for (auto [other, flips] : condition.eitherOrder<arith::XOrIOp>())
      if (flips.getTruth() == true)
        return require(other, !holds, depth);
    if (condition.getOp<arith::SelectOp>() &&
        operands[2].getTruth() == !holds) {
      require(operands[0], true, depth);
      return require(operands[1], holds, depth);
    }
  }
  conditions.emplace_back(condition, holds);
}

/// Takes off what hides keys, and returns the rest: null if that adds nothing.
Value MaskRewriter::peel(Term bias) {
  if (Term piece = bias.piece())
    bias = piece;
  bias = bias.skipMasks(
      [&](Term condition, bool holds) { require(condition, holds); });
  if (bias.getConstant() == 0 && conditions.empty())
    return nullptr;

  Value rest = compact(bias);
  Value hidden = b.splat(b.getFloatAttr(bias.getElementType(), -INFINITY));
  for (auto [condition, holds] : conditions)
    rest = b.apply<arith::SelectOp>(
        {compact(condition), holds ? rest : hidden, holds ? hidden : rest});
  return rest;
}

/// Narrows the range to the keys that the bias leaves any weight, and returns
/// whether it is other than zero on any key of that range.
Value MaskRewriter::findLiveKeys(Value bias) {
  // No score makes up for this much, as in a mask of the least finite float.
  constexpr float kHopeless = 1e30F;
  Exprs own = getSizes(bias);
  if (!getElementTypeOrSelf(bias).isF32())
    bias = arith::ExtFOp::create(b, getTensorType(own, b.getF32Type()), bias);
  Value least = b.apply<arith::SubFOp>(
      {b.reduce(ReduceKind::Max, bias), b.f32(kHopeless)});
  Value isLive = b.apply<arith::AndIOp>(
      {b.apply<arith::CmpFOp>({bias, least}, CmpFPredicate::UGE),
       b.apply<arith::CmpFOp>({bias, b.f32(-INFINITY)}, CmpFPredicate::UNE)});
  auto reduceWhere = [&](ReduceKind kind, Value counts, AffineExpr value,
                         AffineExpr otherwise) {
    Value values = IotaOp::create(b, getTensorType(own, b.getI64Type()), value);
    return b.reduce(
        kind, b.apply<arith::SelectOp>({counts, values, b.integer(otherwise)}));
  };
  AffineExpr key = dims.back(), zero = space.constant(0);
  Value first = reduceWhere(ReduceKind::Min, isLive, key, sizes.back());
  Value last = reduceWhere(ReduceKind::Max, isLive, key + 1, zero);
  raiseBegin(first);
  lowerEnd(last);

  Value isZero = b.apply<arith::CmpFOp>({bias, b.f32(0)}, CmpFPredicate::OEQ);
  Value zeros =
      reduceWhere(ReduceKind::Sum, b.apply<arith::AndIOp>({isLive, isZero}),
                  zero + 1, zero);
  return b.apply<arith::CmpIOp>({zeros, b.apply<arith::SubIOp>({last, first})},
                                CmpIPredicate::slt);
}

void MaskRewriter::run() {
  // Reading this many keys takes no longer than the launch that could skip
  // them.
  constexpr int64_t kFewKeys = 256;
  Value bias = peel(Term(space, op.getBias(), dims));
  auto getRows = [&](Value value) {
    return b.broadcast(value, ArrayRef(sizes).drop_back());
  };
  if (bias && estimate(getSizes(bias).back()) > kFewKeys)
    op.getBiasedMutable().assign(getRows(findLiveKeys(bias)));
  if (begin || end) {
    op.getBeginMutable().assign(getRows(begin ? begin : b.integer(0)));
    op.getEndMutable().assign(getRows(end ? end : b.integer(sizes.back())));
  }
  if (bias)
    return op.getBiasMutable().assign(b.broadcast(bias, sizes));
  op.getBiasMutable().clear();
  op.setRounds(false);
}

void xopt::turnMaskIntoRanges(AttentionOp op) {
  if (op.getBias() && !op.getBegin() && !op.getBiased() &&
      getNumElements(op.getBias()) != 0)
    MaskRewriter(op).run();
}
