#ifndef XOPT_LIB_KERNELS_ROWPASS_H
#define XOPT_LIB_KERNELS_ROWPASS_H

#include "Evaluator.h"
#include "Team.h"
#include "xopt/Analysis/Schedule.h"

namespace mlir::xopt {

/// What a team takes of rows that it shares with other blocks' teams.
struct RowShare {
  AffineExpr part = nullptr, parts = nullptr;
  /// The elements of each row are taken in the order that this gives.
  std::function<AffineExpr(AffineExpr)> getColumn = nullptr;
};

/// A team's passes over its row. A short row is unrolled, and then stays in
/// registers from one pass to the next.
class RowPass {
public:
  /// The elements of a row that a thread holds at once.
  static constexpr int64_t kMostHeld = 32;

  /// A thread's elements of one step, row by row, and whether they count.
  struct Tile {
    Exprs columns, positions;
    Value active;
  };
  /// Tiles whose loads can all be in flight at once.
  using Batch = ArrayRef<Tile>;

  /// Only a schedule of one pass may have a share, or a `width` that does not
  /// divide the columns. One with a norm takes only one row.
  RowPass(KernelBuilder &b, Team &team, const RowSchedule &schedule,
          ArrayRef<AffineExpr> rows, int64_t width, RowShare share = {});

  /// For a short row, loads now what the row of `tensor` needs later.
  void prefetch(Evaluator &evaluator, Value tensor);

  /// Reduces the row for each row op, and gives the evaluator the results.
  void reduce(Evaluator &evaluator);

  /// For each of `ops`, which do not need each other, this thread's part of
  /// each row's total. `alongside` sees each batch once it has been read.
  SmallVector<Lanes> accumulate(Evaluator &evaluator, ArrayRef<Operation *> ops,
                                function_ref<void(Batch)> alongside = nullptr);

  /// Stores the roots that have an element for each of the rows' elements.
  void store(Evaluator &evaluator, ArrayRef<Value> roots, Value isLive);
  void store(Evaluator &evaluator, ArrayRef<Value> roots, Value isLive,
             Batch batch);

  /// Calls `body` with the positions of each of this thread's chunks, and the
  /// condition that the chunk counts.
  void forEachChunk(function_ref<void(const Exprs &, Value)> body);

private:
  /// The `count` columns from `first` on, in chunks of `width`.
  struct Span {
    AffineExpr first, count;
    int64_t width;
  };

  AffineExpr getSteps(const Span &span);
  SmallVector<Tile> getTiles(const Span &span, AffineExpr firstStep,
                             int64_t steps);
  Exprs getPositions(const Exprs &columns, AffineExpr order = nullptr);
  Lanes fold(const Lanes &initial,
             function_ref<Lanes(Batch, const Lanes &)> body);
  void scan(Evaluator &evaluator, ScanOp op, Batch batch,
            MutableArrayRef<Value> carries);

  KernelBuilder &b;
  Team &team;
  const RowSchedule &schedule;
  Exprs rows;
  RowShare share;
  Span whole, rest;
  /// The registers that scans take for each element, or 1.
  int64_t weight = 0;
  SmallVector<Tile> unrolled;
};

} // namespace mlir::xopt

#endif // XOPT_LIB_KERNELS_ROWPASS_H
