#ifndef XOPT_LIB_KERNELS_ROWPASS_H
#define XOPT_LIB_KERNELS_ROWPASS_H

#include "Evaluator.h"
#include "Team.h"
#include "xopt/Analysis/Schedule.h"

namespace mlir::xopt {

/// A team's passes over its row. A short row is unrolled, and then stays in
/// registers from one pass to the next.
class RowPass {
public:
  RowPass(KernelBuilder &b, Team &team, const RowSchedule &schedule,
          AffineExpr row, int64_t width);

  /// For a short row, loads now what the row of `tensor` needs later.
  void prefetch(Evaluator &evaluator, Value tensor);

  /// Reduces the row for each row op, and gives the evaluator the results.
  void reduce(Evaluator &evaluator);

  /// Calls `body` with the positions of each of this thread's chunks, and the
  /// condition that the chunk counts.
  void forEachChunk(function_ref<void(const Exprs &, Value)> body);

private:
  Lanes fold(const Lanes &initial,
             function_ref<Lanes(const Exprs &, Value, const Lanes &)> body);

  KernelBuilder &b;
  Team &team;
  const RowSchedule &schedule;
  AffineExpr row;
  int64_t width;
  SmallVector<Chunk> unrolled;
};

} // namespace mlir::xopt

#endif // XOPT_LIB_KERNELS_ROWPASS_H
