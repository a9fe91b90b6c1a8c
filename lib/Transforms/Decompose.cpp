#include "Simplify.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "xopt/Analysis/Program.h"
#include "xopt/Dialect/Xopt/Views.h"
#include "xopt/Passes.h"

#include <cmath>

namespace mlir::xopt {
#define GEN_PASS_DEF_DECOMPOSE
#include "xopt/Passes.h.inc"

namespace {
using Predicate = arith::CmpIPredicate;

/// Writes `xopt.unified_attention` as attention over a batch of single tokens.
class PagedAttention {
public:
  PagedAttention(UnifiedAttentionOp op, PatternRewriter &rewriter)
      : op(op), b(op.getLoc(), rewriter), tokens(getSizes(op.getQuery())[0]),
        heads(getSizes(op.getQuery())[1]), kvHeads(getSizes(op.getKey())[1]),
        headSize(getSizes(op.getQuery())[2]),
        requests(getSizes(op.getSeqLens())[0]),
        one(b.getAffineConstantExpr(1)) {}

  SmallVector<Value> build() {
    Value token = iota({tokens}, dim(0));
    Value found = findRequest();
    Value isLive = compare(Predicate::ult, found, iota({tokens}, requests));
    Value request = select(isLive, found, iota({tokens}, one - 1));
    Value start = lookUp(op.getQueryStartLoc(), request, 0);
    Value end = lookUp(op.getQueryStartLoc(), request, 1);
    Value length = lookUp(op.getSeqLens(), request, 0);
    Value none = iota({tokens}, one - 2);
    isLive =
        arith::AndIOp::create(b, isLive, compare(Predicate::sge, token, start));
    isLive = arith::AndIOp::create(
        b, isLive, compare(Predicate::sgt, length, iota({tokens}, one - 1)));

    if (getNumElements(op.getKeyCache()) == 0) {
      Value key = spreadNewTokens(op.getKey());
      Value value = spreadNewTokens(op.getValue());
      return {attend(key, value, start, select(isLive, token, none)),
              op.getKeyCache(), op.getValueCache()};
    }

    Value keyCache = append(op.getKey(), op.getKeyCache());
    Value valueCache = append(op.getValue(), op.getValueCache());
    Value last = arith::AddIOp::create(
        b, length, arith::SubIOp::create(b, token, end).getResult());
    Value pages = findPages(request);
    Value key = gatherPages(keyCache, pages);
    Value value = gatherPages(valueCache, pages);
    last = checkBelow(select(isLive, last, none), getSizes(key)[2]);
    return {attend(key, value, iota({tokens}, one - 1), last), keyCache,
            valueCache};
  }

private:
  AffineExpr dim(unsigned position) { return b.getAffineDimExpr(position); }

  Value iota(ArrayRef<AffineExpr> sizes, AffineExpr expr) {
    return IotaOp::create(b, getTensorType(sizes, b.getI64Type()), expr);
  }
  Value compare(Predicate predicate, Value lhs, Value rhs) {
    return arith::CmpIOp::create(b, predicate, lhs, rhs);
  }
  Value select(Value condition, Value lhs, Value rhs) {
    return arith::SelectOp::create(b, condition, lhs, rhs);
  }
  Value widen(Value integers) {
    return arith::ExtSIOp::create(
        b, getTensorType(getSizes(integers), b.getI64Type()), integers);
  }
  Value view(Value source, ArrayRef<AffineExpr> sizes, AffineExpr position) {
    return ViewOp::create(b, getTensorType(sizes, getElementTypeOrSelf(source)),
                          source, normalize(position));
  }
  Value gather(Value source, Value index, AffineExpr bound,
               AffineExpr position) {
    return GatherOp::create(
        b, getTensorType(getSizes(index), getElementTypeOrSelf(source)), source,
        index, bound, normalize(position));
  }
  Value lookUp(Value table, Value request, int64_t offset) {
    return widen(gather(table, request, requests, dim(1) + offset));
  }

  /// For each token, how many requests end at or before it.
  Value findRequest() {
    Exprs sizes{tokens, requests};
    Value ends = widen(view(op.getQueryStartLoc(), sizes, dim(1) + 1));
    Value ended = compare(Predicate::sle, ends, iota(sizes, dim(0)));
    Value count =
        arith::ExtUIOp::create(b, getTensorType(sizes, b.getI64Type()), ended);
    return ReduceOp::create(b, getTensorType(tokens, b.getI64Type()),
                            ReduceKind::Sum, count);
  }

  /// `positions`, which may be -1, after a run-time check against `limit`.
  Value checkBelow(Value positions, AffineExpr limit) {
    Value shifted = arith::AddIOp::create(b, positions, iota({tokens}, one));
    AffineExpr count = normalize(limit + 1);
    return gather(iota(count, dim(0) - 1), shifted, count, dim(1));
  }

  Value append(Value rows, Value cache) {
    Exprs sizes = getSizes(cache);
    Value slots = view(op.getSlotMapping(), getSizes(rows), dim(0));
    AffineExpr position = (dim(3) * kvHeads + dim(1)) * headSize + dim(2);
    return ScatterOp::create(b, cache.getType(), rows, cache, slots,
                             normalize(sizes[0] * sizes[1]),
                             normalize(position), /*skip_negative=*/true);
  }

  /// The page of each element of each token's keys.
  Value findPages(Value request) {
    AffineExpr pageSize = getSizes(op.getKeyCache())[1];
    AffineExpr mostPages = getSizes(op.getBlockTable())[1];
    Exprs sizes{tokens, kvHeads, mostPages * pageSize, headSize};
    return gather(op.getBlockTable(), view(request, sizes, dim(0)), requests,
                  dim(4) * mostPages + dim(2).floorDiv(pageSize));
  }

  Value gatherPages(Value cache, Value pages) {
    Exprs sizes = getSizes(cache);
    AffineExpr slot = dim(4) * sizes[1] + dim(2) % sizes[1];
    return gather(cache, pages, sizes[0],
                  (slot * kvHeads + dim(1)) * headSize + dim(3));
  }

  Value spreadNewTokens(Value rows) {
    return view(rows, {tokens, kvHeads, tokens, headSize},
                (dim(2) * kvHeads + dim(1)) * headSize + dim(3));
  }

  /// Each token attends to its keys from `first` to `last`, both included.
  Value attend(Value key, Value value, Value first, Value last) {
    if (std::optional<uint64_t> window = op.getWindow()) {
      Value reach = iota({tokens}, one - static_cast<int64_t>(*window));
      first = arith::MaxSIOp::create(
          b, first, arith::AddIOp::create(b, last, reach).getResult());
    }
    Exprs sizes{tokens, heads, one, getSizes(key)[2]};
    Value position = iota(sizes, dim(3));
    auto splat = [&](float value) -> Value {
      return SplatOp::create(b, getTensorType(sizes, b.getF32Type()),
                             b.getF32FloatAttr(value));
    };
    Value early = compare(Predicate::slt, position, view(first, sizes, dim(0)));
    Value late = compare(Predicate::sgt, position, view(last, sizes, dim(0)));
    Value hidden = arith::OrIOp::create(b, early, late);
    Value minusInfinity = splat(-INFINITY);
    Value bias = select(hidden, minusInfinity, splat(0));

    FloatAttr scale = op.getScaleAttr();
    if (!scale)
      scale = b.getF32FloatAttr(
          1 / std::sqrt(static_cast<float>(estimate(headSize))));
    Value query = createReshape(b, b.getLoc(), op.getQuery(),
                                {tokens, heads, one, headSize});
    Value output =
        AttentionOp::create(b, query.getType(), query, key, value, bias, scale,
                            op.getSoftcapAttr(), b.getUnitAttr());
    return createReshape(b, b.getLoc(), output, {tokens, heads, headSize});
  }

  UnifiedAttentionOp op;
  ImplicitLocOpBuilder b;
  AffineExpr tokens, heads, kvHeads, headSize, requests, one;
};

LogicalResult splitAttention(UnifiedAttentionOp op, PatternRewriter &rewriter) {
  rewriter.replaceOp(op, PagedAttention(op, rewriter).build());
  return success();
}

LogicalResult splitAddNorm(FusedAddRmsNormOp op, PatternRewriter &rewriter) {
  Value sum = arith::AddFOp::create(rewriter, op.getLoc(), op.getInput(),
                                    op.getResidual());
  Value normed =
      RmsNormOp::create(rewriter, op.getLoc(), sum.getType(), sum,
                        op.getInput(), op.getWeight(), op.getEpsilonAttr());
  rewriter.replaceOp(op, {normed, sum});
  return success();
}

struct Decompose : impl::DecomposeBase<Decompose> {
  void runOnOperation() override {
    FailureOr<func::FuncOp> program = getProgram(getOperation());
    if (failed(program))
      return signalPassFailure();
    RewritePatternSet patterns(&getContext());
    patterns.add(splitAttention).add(splitAddNorm);
    simplify(*program, std::move(patterns));
  }
};
} // namespace
} // namespace mlir::xopt
