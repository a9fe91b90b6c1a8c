#ifndef XOPT_LIB_ANALYSIS_SCHEDULEDETAIL_H
#define XOPT_LIB_ANALYSIS_SCHEDULEDETAIL_H

#include "xopt/Analysis/Schedule.h"

namespace mlir::xopt {

/// Whether the trace evaluates no op at so many positions that storing it would
/// be cheaper.
bool repeatsLittle(const Kernel &kernel, const Trace &trace);

/// Consumers come first.
SmallVector<Operation *> getRowOps(const Kernel &kernel);

/// Extends a trace of row `row` by the input of each row op that it reaches,
/// and adds those ops to `schedule`. Fails if one needs any other row,
/// unless it is a norm that needs one other and `mayMoveRows`.
LogicalResult traceRowOps(const Kernel &kernel, IndexSpace &space, Trace &trace,
                          RowSchedule &schedule, AffineExpr row,
                          AffineExpr column, bool mayMoveRows = false);

/// For a kernel that has a row op, in a space that has no dim yet.
std::optional<RowSchedule> traceRows(const Kernel &kernel, IndexSpace &space,
                                     Trace &trace);

std::optional<ProductSchedule> getProductSchedule(const Kernel &kernel,
                                                  ArrayRef<MatmulOp> products);

/// Whether the trace reads `input` only where it stores `root`.
bool readsOnlyStored(const Trace &trace, Value input, Value root);
bool canOverwrite(const Kernel &kernel, const ProductSchedule &schedule,
                  Value input, Value root);

} // namespace mlir::xopt

#endif // XOPT_LIB_ANALYSIS_SCHEDULEDETAIL_H
