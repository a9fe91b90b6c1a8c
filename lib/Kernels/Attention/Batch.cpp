#include "Batch.h"

using namespace mlir;
using namespace mlir::xopt;

namespace {

template <typename Op>
class BatchOf : public Batch {
protected:
  BatchOf(KernelBuilder &b, Evaluator &evaluator, Op op)
      : b(b), evaluator(evaluator), op(op), querySizes(getSizes(op.getQuery())),
        keySizes(getSizes(op.getKey())) {
    query = op.getQuery();
    key = op.getKey();
    value = op.getValue();
    result = op.getResult();
    scale = op.getScaleAttr().getValueAsDouble();
    if (FloatAttr cap = op.getSoftcapAttr())
      softcap = cap.getValueAsDouble();
  }

  void setKvHeads(AffineExpr count) {
    kvHeads = count;
    group = b.space.simplify(querySizes[1].floorDiv(count));
  }

  Int read(Value tensor, ArrayRef<AffineExpr> coordinates) {
    Element element = getElement(b.space, tensor, coordinates);
    return {b, evaluator.evaluate(tensor, element.position).front()};
  }

  KernelBuilder &b;
  Evaluator &evaluator;
  Op op;
  Exprs querySizes, keySizes;
};

class DenseBatch : public BatchOf<AttentionOp> {
public:
  DenseBatch(KernelBuilder &b, Evaluator &evaluator, AttentionOp op)
      : BatchOf(b, evaluator, op) {
    bias = op.getBias();
    biased = op.getBiased();
    isSafe = op.getSafe();
    rounds = op.getRounds();
    requests = querySizes[0];
    setKvHeads(keySizes[1]);
    mostQueries = querySizes[2];
    mostKeys = keySizes[2];
    isUniform = true;
    keyDim = 2;
  }

  Request describe(Int index) override {
    b.check(b.less(mostKeys, b.space.constant(kMostPositions)),
            "attention takes fewer than 2^29 keys");
    return {index, 0, {b, mostQueries}, {b, mostKeys}};
  }

  KeyRange getRange(const Request &request, Row row) override {
    if (!op.getBegin())
      return {{b, b.space.constant(0)}, request.keys};
    Exprs at = locateRow(request, row);
    return {clamp(read(op.getBegin(), at), 0, request.keys).narrow(),
            clamp(read(op.getEnd(), at), 0, request.keys).narrow()};
  }

  AffineExpr getMostTiles(int64_t rows) override {
    return requests * b.space.simplify((mostQueries * group).ceilDiv(rows));
  }

  Exprs locateRow(const Request &request, Row row) override {
    return {request.index.below(requests), row.head.below(querySizes[1]),
            row.query.below(mostQueries)};
  }

  Exprs locateKey(const Request &request, AffineExpr kvHead,
                  AffineExpr position, KeyRange) override {
    return {request.index.below(requests), kvHead, position};
  }
};

/// The tokens before the first request and after the last count as two more
/// requests, which have no keys.
class RaggedBatch : public BatchOf<RaggedAttentionOp> {
public:
  RaggedBatch(KernelBuilder &b, Evaluator &evaluator, RaggedAttentionOp op)
      : BatchOf(b, evaluator, op), table(op.getBlockTable()),
        real(getSizes(op.getSeqLens())[0]) {
    requests = b.space.simplify(real + 2);
    setKvHeads(keySizes.end()[-2]);
    mostQueries = mostKeys = querySizes[0];
    if (table) {
      keyDim = 1;
      pageSize = keySizes[1];
      mostKeys = b.space.simplify(getSizes(table)[1] * pageSize);
    }
  }

  Request describe(Int index) override {
    Int tokens(b, mostQueries), none(b, b.space.constant(0));
    Int first = readOr(op.getQueryStartLoc(), index - 1, none);
    Int end = readOr(op.getQueryStartLoc(), index, tokens);
    Int length = readOr(op.getSeqLens(), index - 1, none);
    b.check(
        b.both(isBelow(first, tokens + 1), b.both(first <= end, end <= tokens)),
        "index out of range: query_start_loc must rise from 0 to at most "
        "the number of tokens");
    Int queries = end - first;
    if (!table) {
      b.check(0 <= length, "index out of range: seq_lens is negative");
      return {index - 1, first, queries, select(0 < length, queries, 0)};
    }
    Int capacity = min(Int(b, b.index(mostKeys)), kMostPositions - 1).narrow();
    b.check(b.both(isBelow(length, capacity + 1),
                   b.negate(b.both(0 < length, length < queries))),
            "index out of range: seq_lens must count a request's new tokens, "
            "and fit its row of block_table");
    return {index - 1, first, queries, length};
  }

  KeyRange getRange(const Request &request, Row row) override {
    Int end = max(request.keys - request.queries + row.query + 1, 0);
    auto window = static_cast<int64_t>(std::min<uint64_t>(
        op.getWindow().value_or(kMostPositions), kMostPositions));
    return {op.getWindow() ? max(end - window, 0) : Int(b, b.space.constant(0)),
            end};
  }

  AffineExpr getMostTiles(int64_t rows) override {
    return (mostQueries * group).floorDiv(rows) + requests;
  }

  Exprs locateRow(const Request &request, Row row) override {
    return {(request.firstQuery + row.query).below(mostQueries),
            row.head.below(querySizes[1])};
  }

  Exprs locateKey(const Request &request, AffineExpr kvHead,
                  AffineExpr position, KeyRange live) override {
    if (!table)
      return {request.firstQuery.below(mostQueries) + position, kvHead};
    return {findPage(request, position.floorDiv(pageSize), live),
            b.space.simplify(position % pageSize), kvHead};
  }

private:
  Int readOr(Value tensor, Int index, Int outside) {
    AffineExpr count = getSizes(tensor)[0];
    if (count == 0)
      return outside;
    Lanes chosen = b.choose(
        isBelow(index, Int(b, count)),
        [&] { return toLanes(b, read(tensor, index.below(count))); },
        [&] { return toLanes(b, outside); });
    return {b, chosen.front()};
  }

  /// Entries of the table outside `live` may hold anything, so the nearest live
  /// one stands in for them.
  AffineExpr findPage(const Request &request, AffineExpr entry, KeyRange live) {
    if (getNumElements(table) == 0)
      return b.space.constant(0);
    auto &[page, isValid] = pages[b.space.simplify(entry)];
    if (b.isVisible(isValid))
      return page;
    Int size(b, pageSize);
    Int nearest = clamp({b, entry}, live.begin / size, (live.end - 1) / size);
    Int found = read(
        table, {request.index.below(real), nearest.below(getSizes(table)[1])});
    isValid = isBelow(found, Int(b, b.index(keySizes[0])));
    b.check(isValid, "index out of range: block_table names no page");
    return page = found.below(keySizes[0]);
  }

  Value table;
  /// The number of requests, without the two that are made up.
  AffineExpr real;
  DenseMap<AffineExpr, std::pair<AffineExpr, Value>> pages;
};

} // namespace

std::unique_ptr<Batch> Batch::create(KernelBuilder &b, Evaluator &evaluator,
                                     Operation *op) {
  if (auto dense = dyn_cast<AttentionOp>(op))
    return std::make_unique<DenseBatch>(b, evaluator, dense);
  return std::make_unique<RaggedBatch>(b, evaluator,
                                       cast<RaggedAttentionOp>(op));
}
