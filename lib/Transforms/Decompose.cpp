#include "Simplify.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "xopt/Analysis/Combine.h"
#include "xopt/Analysis/Program.h"
#include "xopt/Analysis/Schedule.h"
#include "xopt/Dialect/Xopt/Views.h"
#include "xopt/Passes.h"

#include <cmath>

namespace mlir::xopt {
#define GEN_PASS_DEF_DECOMPOSE
#include "xopt/Passes.h.inc"

namespace {
/// `cache`, with each of `rows` at its slot.
Value append(OpBuilder &builder, Location loc, Value rows, Value cache,
             Value slots) {
  Exprs sizes = getSizes(cache);
  Value indices =
      createView(builder, loc, slots, getSizes(rows),
                 [](ArrayRef<AffineExpr> at) { return Exprs{at.front()}; });
  AffineExpr token, head, feature, slot;
  bindDims(builder.getContext(), token, head, feature, slot);
  return ScatterOp::create(
      builder, loc, cache.getType(), rows, cache, indices,
      normalize(sizes[0] * sizes[1]),
      normalize((slot * sizes[2] + head) * sizes[3] + feature),
      /*skip_negative=*/true);
}

LogicalResult splitAttention(UnifiedAttentionOp op, PatternRewriter &rewriter) {
  Location loc = op.getLoc();
  Value keyCache = op.getKeyCache(), valueCache = op.getValueCache();
  Value key = op.getKey(), value = op.getValue(), table;
  if (getNumElements(keyCache) != 0) {
    key = keyCache = append(rewriter, loc, key, keyCache, op.getSlotMapping());
    value = valueCache =
        append(rewriter, loc, value, valueCache, op.getSlotMapping());
    table = op.getBlockTable();
  }
  FloatAttr scale = op.getScaleAttr();
  if (!scale) {
    auto headSize = static_cast<double>(op.getQuery().getType().getDimSize(2));
    scale = rewriter.getF32FloatAttr(static_cast<float>(1 / sqrt(headSize)));
  }
  Value output = RaggedAttentionOp::create(
      rewriter, loc, op.getQuery().getType(), op.getQuery(), key, value, table,
      op.getQueryStartLoc(), op.getSeqLens(), scale, op.getWindowAttr(),
      op.getSoftcapAttr());
  rewriter.replaceOp(op, {output, keyCache, valueCache});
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

/// Scans pieces of each row, and adds to each the total of those before it.
void splitScan(ScanOp op) {
  constexpr int64_t kPiece = 4096;
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Type type = op.getType().getElementType();
  Exprs sizes = getSizes(op.getType());
  AffineExpr rows = getRows(op), columns = sizes.back();
  AffineExpr pieces = normalize(columns.ceilDiv(kPiece));
  Exprs split{rows, pieces, b.getAffineConstantExpr(kPiece)};
  AffineExpr row, piece, column;
  bindDims(b.getContext(), row, piece, column);
  auto view = [&](Value source, ArrayRef<AffineExpr> to, AffineExpr position) {
    IndexSpace space(b.getContext());
    space.addDims(to);
    return ViewOp::create(b, getTensorType(to, getElementTypeOrSelf(source)),
                          source, space.simplify(position));
  };

  // The last piece wraps around, which changes only totals past the row's end.
  Value input = view(op.getInput(), split,
                     row * columns + (piece * kPiece + column) % columns);
  Value totals = ReduceOp::create(b, getTensorType({rows, pieces}, type),
                                  op.getKind(), input);
  totals = ScanOp::create(b, totals.getType(), op.getKind(), totals);
  Value before =
      view(totals, split, row * pieces + (piece + pieces - 1) % pieces);
  Value local = ScanOp::create(b, input.getType(), op.getKind(), input);
  auto iota = [&](AffineExpr expr) -> Value {
    return IotaOp::create(b, getTensorType(split, b.getI64Type()), expr);
  };
  Value number = iota(piece);
  Value isFirst = arith::CmpIOp::create(b, arith::CmpIPredicate::eq, number,
                                        iota(b.getAffineConstantExpr(0)));
  Value joined = arith::getReductionOp(getArithKind(op.getKind(), type), b,
                                       op.getLoc(), before, local);
  Value scanned = arith::SelectOp::create(b, isFirst, local, joined);
  Value trimmed = view(scanned, {rows, columns}, row * pieces * kPiece + piece);
  op.replaceAllUsesWith(createReshape(b, op.getLoc(), trimmed, sizes));
}

struct Decompose : impl::DecomposeBase<Decompose> {
  void runOnOperation() override {
    auto run = [&](func::FuncOp program) -> LogicalResult {
      for (ScanOp scan : llvm::to_vector(program.getOps<ScanOp>()))
        if (hasLongRows(scan))
          splitScan(scan);
      RewritePatternSet patterns(&getContext());
      patterns.add(splitAttention).add(splitAddNorm);
      simplify(program, std::move(patterns));
      return success();
    };
    if (failed(forEachEntry(getOperation(), run)))
      signalPassFailure();
  }
};
} // namespace
} // namespace mlir::xopt
