#ifndef XOPT_LIB_KERNELS_ATTENTION_BATCH_H
#define XOPT_LIB_KERNELS_ATTENTION_BATCH_H

#include "../Evaluator.h"
#include "../Int.h"

namespace mlir::xopt {

/// Keys and rows are counted in 32 bits, with room for sums of a few counts.
constexpr int64_t kMostPositions = int64_t{1} << 29;

/// Queries that share their keys.
struct Request {
  Int index, firstQuery, queries, keys;
};

/// One head of one of a request's queries.
struct Row {
  Int head, query;
};

/// The keys from `begin` up to `end`.
struct KeyRange {
  Int begin, end;
};

/// What tells dense attention from ragged: where each request's queries and
/// keys are, and which keys a query sees.
class Batch {
public:
  static std::unique_ptr<Batch> create(KernelBuilder &b, Evaluator &evaluator,
                                       Operation *op);
  virtual ~Batch() = default;

  /// Checks what it reads. `index` is below `requests`.
  virtual Request describe(Int index) = 0;
  virtual KeyRange getRange(const Request &request, Row row) = 0;
  /// An upper bound, if each request's rows are cut into tiles of `rows`.
  virtual AffineExpr getMostTiles(int64_t rows) = 0;

  /// These give all coordinates but the last. `position` may lie outside
  /// `live`, which is not empty, and then so may the coordinates outside the
  /// tensor.
  virtual Exprs locateRow(const Request &request, Row row) = 0;
  virtual Exprs locateKey(const Request &request, AffineExpr kvHead,
                          AffineExpr position, KeyRange live) = 0;

  Value query, key, value, result;
  /// As in `xopt.attention`. These may be null.
  Value bias, biased;
  bool isSafe = true, rounds = false;
  double scale = 1;
  std::optional<double> softcap;

  AffineExpr requests, kvHeads;
  /// The heads that share a kv head.
  AffineExpr group;
  /// The most that one request can have.
  AffineExpr mostQueries, mostKeys;
  /// Whether every request has the most queries.
  bool isUniform = false;
  /// The dimension of `key` along which a request's keys follow each other, and
  /// for a paged cache, how many do.
  unsigned keyDim = 0;
  AffineExpr pageSize;
};

} // namespace mlir::xopt

#endif // XOPT_LIB_KERNELS_ATTENTION_BATCH_H
