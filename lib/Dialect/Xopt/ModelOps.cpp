#include "Verification.h"

using namespace mlir;
using namespace mlir::xopt;

static LogicalResult verifyNorm(Operation *op, Value input, Value weight,
                                Value result) {
  Exprs sizes = getSizes(input);
  if (sizes.empty())
    return op->emitOpError("expected the input to have a dimension");
  if (failed(verifySizes(op, "the result", result, sizes)))
    return failure();
  if (!weight)
    return success();
  if (getElementTypeOrSelf(weight) != getElementTypeOrSelf(result))
    return op->emitOpError()
           << "expected the weight to have the result's element type "
           << getElementTypeOrSelf(result) << ", found "
           << getElementTypeOrSelf(weight);
  return verifySizes(op, "the weight", weight, sizes.back());
}

LogicalResult RmsNormOp::verify() {
  return verifyNorm(*this, getInput(), getWeight(), getResult());
}

LogicalResult FusedAddRmsNormOp::verify() {
  return verifyNorm(*this, getInput(), getWeight(), getNormed());
}

LogicalResult RotaryEmbeddingOp::verify() {
  ArrayRef<int64_t> shape = getType().getShape();
  if (shape.empty() || shape.back() <= 0 || shape.back() % 2 != 0)
    return emitOpError() << "expected a fixed, even last dimension, found "
                         << getType();
  return success();
}

/// Both attention ops have their heads in dimension 1.
static LogicalResult verifyHeads(Operation *op, Value query, Value key,
                                 size_t rank, FloatAttr softcap) {
  if (failed(verifyRank(op, "the query", query, rank)) ||
      failed(verifyRank(op, "the key", key, rank)))
    return failure();
  AffineExpr headSize = getSizes(query).back();
  int64_t fixedSize = asConstant(headSize).value_or(0);
  if (fixedSize < 1 || fixedSize > kMaxHeadSize)
    return op->emitOpError()
           << "expected a fixed head size from 1 to " << kMaxHeadSize
           << ", found " << toString(headSize);
  AffineExpr heads = getSizes(query)[1], kvHeads = getSizes(key)[1];
  if (kvHeads == 0 || normalize(heads % kvHeads) != 0)
    return op->emitOpError() << "expected the " << toString(heads)
                             << " heads to be a multiple of the "
                             << toString(kvHeads) << " kv heads";
  if (softcap && !(softcap.getValueAsDouble() > 0))
    return op->emitOpError()
           << "expected a positive softcap, found " << softcap;
  return success();
}

LogicalResult AttentionOp::verify() {
  if (failed(verifyHeads(*this, getQuery(), getKey(), 4, getSoftcapAttr())))
    return failure();
  Exprs q = getSizes(getQuery()), k = getSizes(getKey());
  if (failed(verifySizes(*this, "the key", getKey(), {q[0], k[1], k[2], q[3]})))
    return failure();
  if (!getBias())
    return success();
  return verifySizes(*this, "the bias", getBias(), {q[0], q[1], q[2], k[2]});
}

LogicalResult UnifiedAttentionOp::verify() {
  if (failed(verifyHeads(*this, getQuery(), getKey(), 3, getSoftcapAttr())) ||
      failed(verifyRank(*this, "block_table", getBlockTable(), 2)))
    return failure();
  Exprs q = getSizes(getQuery());
  AffineExpr kvHeads = getSizes(getKey())[1];
  AffineExpr requests = getSizes(getBlockTable())[0];
  if (failed(verifySizes(*this, "the key", getKey(), {q[0], kvHeads, q[2]})) ||
      failed(verifySizes(*this, "slot_mapping", getSlotMapping(), q[0])) ||
      failed(verifySizes(*this, "seq_lens", getSeqLens(), requests)) ||
      failed(verifySizes(*this, "query_start_loc", getQueryStartLoc(),
                         normalize(requests + 1))))
    return failure();
  if (getNumElements(getKeyCache()) == 0)
    return success();
  if (failed(verifyRank(*this, "the caches", getKeyCache(), 4)))
    return failure();
  Exprs cache = getSizes(getKeyCache());
  return verifySizes(*this, "the caches", getKeyCache(),
                     {cache[0], cache[1], kvHeads, q[2]});
}
