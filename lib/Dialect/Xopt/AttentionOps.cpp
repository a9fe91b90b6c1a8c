#include "Verification.h"

using namespace mlir;
using namespace mlir::xopt;

ParseResult xopt::parseSameTypes(OpAsmParser &parser, Type &first,
                                 Type &second) {
  ParseResult result = parser.parseType(first);
  second = first;
  return result;
}

void xopt::printSameTypes(OpAsmPrinter &printer, Operation *, Type first,
                          Type) {
  printer << first;
}

ParseResult xopt::parseAttentionTypes(OpAsmParser &parser, Type &query,
                                      Type &key, Type &value, Type &result) {
  if (parser.parseType(query) || parser.parseComma() ||
      parseSameTypes(parser, key, value) ||
      (succeeded(parser.parseOptionalComma()) && parser.parseType(value)))
    return failure();
  // The verifier refuses the types for which there is no result.
  result = query;
  if (hasNamedSizes(query) && hasNamedSizes(value)) {
    Exprs sizes = getSizes(query), valueSizes = getSizes(value);
    if (!sizes.empty() && !valueSizes.empty())
      sizes.back() = valueSizes.back();
    result = getTensorType(sizes, getElementTypeOrSelf(query));
  }
  return success();
}

void xopt::printAttentionTypes(OpAsmPrinter &printer, Operation *, Type query,
                               Type key, Type value, Type) {
  printer << query << ", " << key;
  if (value != key)
    printer << ", " << value;
}

static LogicalResult verifyHeadSize(Operation *op, Value tensor) {
  AffineExpr size = getSizes(tensor).back();
  int64_t fixed = asConstant(size).value_or(0);
  if (fixed < 1 || fixed > kMaxHeadSize)
    return op->emitOpError() << "expected a fixed head size from 1 to "
                             << kMaxHeadSize << ", found " << toString(size);
  return success();
}

/// Every attention op has its query's heads in dimension 1.
static LogicalResult verifyHeads(Operation *op, Value query, AffineExpr kvHeads,
                                 FloatAttr softcap) {
  AffineExpr heads = getSizes(query)[1];
  if (kvHeads == 0 || normalize(heads % kvHeads) != 0)
    return op->emitOpError() << "expected the " << toString(heads)
                             << " heads to be a multiple of the "
                             << toString(kvHeads) << " kv heads";
  if (softcap && !(softcap.getValueAsDouble() > 0))
    return op->emitOpError()
           << "expected a positive softcap, found " << softcap;
  return verifyHeadSize(op, query);
}

LogicalResult AttentionOp::verify() {
  if (failed(verifyRank(*this, "the query", getQuery(), 4)) ||
      failed(verifyRank(*this, "the key", getKey(), 4)) ||
      failed(verifyRank(*this, "the value", getValue(), 4)))
    return failure();
  Exprs q = getSizes(getQuery()), k = getSizes(getKey());
  if (failed(verifyHeads(*this, getQuery(), k[1], getSoftcapAttr())) ||
      failed(verifyHeadSize(*this, getValue())))
    return failure();
  if (!getBegin() != !getEnd())
    return emitOpError("expected both ends of the range of keys, or neither");
  if (!getBias() && (getBiased() || getRounds()))
    return emitOpError("expected a bias with 'biased' or 'rounds'");

  auto fits = [&](StringRef name, Value tensor, ArrayRef<AffineExpr> sizes) {
    return !tensor || succeeded(verifySizes(*this, name, tensor, sizes));
  };
  AffineExpr valueSize = getSizes(getValue()).back();
  Exprs rows{q[0], q[1], q[2]};
  return success(
      fits("the key", getKey(), {q[0], k[1], k[2], q[3]}) &&
      fits("the value", getValue(), {q[0], k[1], k[2], valueSize}) &&
      fits("the result", getResult(), {q[0], q[1], q[2], valueSize}) &&
      fits("the bias", getBias(), {q[0], q[1], q[2], k[2]}) &&
      fits("begin", getBegin(), rows) && fits("end", getEnd(), rows) &&
      fits("biased", getBiased(), rows));
}

/// What the two ops on ragged batches share. `key` is a cache if `isCache`.
template <typename Op>
static LogicalResult verifyRagged(Op op, Value key, bool isCache) {
  StringRef name = isCache ? "the caches" : "the key";
  if (failed(verifyRank(op, "the query", op.getQuery(), 3)) ||
      failed(verifyRank(op, name, key, isCache ? 4 : 3)) ||
      failed(verifyRank(op, "seq_lens", op.getSeqLens(), 1)))
    return failure();
  Exprs q = getSizes(op.getQuery()), k = getSizes(key);
  k.back() = q.back();
  if (!isCache)
    k.front() = q.front();
  if (failed(
          verifyHeads(op, op.getQuery(), k.end()[-2], op.getSoftcapAttr())) ||
      failed(verifySizes(op, name, key, k)))
    return failure();

  AffineExpr requests = getSizes(op.getSeqLens())[0];
  if (Value table = op.getBlockTable()) {
    if (failed(verifyRank(op, "block_table", table, 2)))
      return failure();
    requests = getSizes(table)[0];
  }
  return success(
      succeeded(verifySizes(op, "seq_lens", op.getSeqLens(), requests)) &&
      succeeded(verifySizes(op, "query_start_loc", op.getQueryStartLoc(),
                            normalize(requests + 1))));
}

LogicalResult RaggedAttentionOp::verify() {
  if (getBlockTable() && getNumElements(getKey()) == 0)
    return emitOpError("expected caches that have elements");
  return verifyRagged(*this, getKey(), getBlockTable() != nullptr);
}

LogicalResult UnifiedAttentionOp::verify() {
  if (failed(verifyRagged(*this, getKey(), /*isCache=*/false)))
    return failure();
  Exprs k = getSizes(getKey());
  if (failed(verifySizes(*this, "slot_mapping", getSlotMapping(), k[0])))
    return failure();
  if (getNumElements(getKeyCache()) == 0)
    return success();
  if (failed(verifyRank(*this, "the caches", getKeyCache(), 4)))
    return failure();
  Exprs cache = getSizes(getKeyCache());
  return verifySizes(*this, "the caches", getKeyCache(),
                     {cache[0], cache[1], k[1], k[2]});
}
