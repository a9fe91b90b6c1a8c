#ifndef XOPT_LIB_ANALYSIS_SCHEDULEDETAIL_H
#define XOPT_LIB_ANALYSIS_SCHEDULEDETAIL_H

#include "xopt/Analysis/Schedule.h"

namespace mlir::xopt {

/// Whether the trace evaluates no op at so many positions that storing it would
/// be cheaper.
bool repeatsLittle(const Kernel &kernel, const Trace &trace);

/// Extends a trace of row `row` by the input of each row op that it reaches,
/// and adds those ops to `schedule`. Fails if one needs any other row,
/// unless it is a norm that needs one other and `mayMoveRows`.
LogicalResult traceRowOps(const Kernel &kernel, IndexSpace &space, Trace &trace,
                          RowSchedule &schedule, AffineExpr row,
                          AffineExpr column, bool mayMoveRows = false);

/// For a kernel that has a row op, in a space that has no dim yet.
std::optional<RowSchedule> traceRows(const Kernel &kernel, IndexSpace &space,
                                     Trace &trace);

std::optional<MatvecSchedule> getMatvecSchedule(const Kernel &kernel,
                                                ArrayRef<MatmulOp> products);

/// Traces the prologue, and returns whether the family can run it.
std::optional<RowSchedule> tracePrologue(const Kernel &kernel,
                                         IndexSpace &space, Trace &trace,
                                         Value vectors);

} // namespace mlir::xopt

#endif // XOPT_LIB_ANALYSIS_SCHEDULEDETAIL_H
