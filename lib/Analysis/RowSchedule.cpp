#include "ScheduleDetail.h"
#include "xopt/Support/Runs.h"

using namespace mlir;
using namespace mlir::xopt;

bool xopt::hasLongRows(Operation *op) {
  // A block passes over so many columns in the time that a few launches take.
  constexpr int64_t kFewRows = 64, kManyColumns = 1 << 15;
  AffineExpr columns = getSizes(op->getOperand(0)).back();
  std::optional<int64_t> rows = getMostRows(op);
  return rows && *rows <= kFewRows &&
         (estimate(columns) > kManyColumns ||
          (getRows(op) == 1 && !asConstant(columns)));
}

AffineExpr RowSchedule::getPosition(IndexSpace &space, AffineExpr row,
                                    AffineExpr column, AffineExpr order) const {
  return order ? space.substitute(order, {row, column})
               : space.simplify(row * columns + column);
}

SmallVector<Operation *> xopt::getRowOps(const Kernel &kernel) {
  auto ops = llvm::filter_to_vector(kernel.ops, isRowOp);
  llvm::sort(ops,
             [](Operation *a, Operation *b) { return b->isBeforeInBlock(a); });
  return ops;
}

LogicalResult xopt::traceRowOps(const Kernel &kernel, IndexSpace &space,
                                Trace &trace, RowSchedule &schedule,
                                AffineExpr row, AffineExpr column,
                                bool mayMoveRows) {
  for (Operation *op : getRowOps(kernel)) {
    auto positions = trace.positions.lookup(op->getResult(0));
    if (positions.empty())
      continue;
    Value input = op->getOperand(0);
    if (getSizes(input).back() != schedule.columns ||
        getRows(op) != schedule.rows)
      return failure();
    AffineExpr ownRow = space.simplify(row);
    if (AffineExpr moved = getRow(space, op, positions.front());
        mayMoveRows && isa<RmsNormOp>(op) && moved != ownRow &&
        moved.replace(row, space.constant(0)).isSymbolicOrConstant()) {
      ownRow = moved;
      schedule.inputOrders[op] = moved * schedule.columns + column;
    }
    AffineExpr own = schedule.getPosition(space, ownRow, column);
    for (AffineExpr position : positions)
      if (getRow(space, op, position) != ownRow ||
          (isa<ScanOp>(op) && (position != own || schedule.columns == 1)))
        return failure();
    // Scans run in the last pass, so only another scan can follow one.
    if (!isa<ScanOp>(op) &&
        llvm::any_of(kernel.findRowOps(input), llvm::IsaPred<ScanOp>))
      return failure();
    trace.visit({input, own});
    schedule.rowOps.insert(schedule.rowOps.begin(), op);
  }
  return success();
}

namespace {
/// Where a row's elements lie in a tensor whose reduced dimensions are not its
/// last. `d0` is the row and `d1` the column.
struct Order {
  AffineExpr position;
  /// Neighbouring rows adjoin there, and neighbouring columns do not.
  bool isAcross = false;
};
} // namespace

/// The order of the tensor that a row op reads through a transpose, if one
/// range of its dimensions is all that is reduced, or all that is kept.
static Order findOrder(Operation *op, const RowSchedule &schedule) {
  IndexSpace space(op->getContext());
  AffineExpr row = space.addDim(schedule.rows);
  AffineExpr column = space.addDim(schedule.columns);
  AffineExpr plain = schedule.getPosition(space, row, column);
  AffineExpr position =
      lookThroughViews(space, {op->getOperand(0), plain}).position;
  auto surrounds = [&](AffineExpr outer, AffineExpr outerExtent,
                       AffineExpr middle, AffineExpr middleExtent) {
    std::optional<Run> run = findRun(space, position, outer, outerExtent);
    if (!run || run->step != 1 || position == plain)
      return false;
    AffineExpr line = outer.floorDiv(run->length) * middleExtent + middle;
    return position == space.simplify(line * run->length + outer % run->length);
  };
  if (surrounds(row, schedule.rows, column, schedule.columns))
    return {position, true};
  if (surrounds(column, schedule.columns, row, schedule.rows))
    return {position, false};
  return {};
}

/// The order that the kernel's row ops agree on.
static Order findOrder(const Kernel &kernel, const RowSchedule &schedule) {
  Order agreed;
  for (Operation *op : llvm::make_filter_range(kernel.ops, isRowOp)) {
    Order order = findOrder(op, schedule);
    if (agreed.position && order.position && agreed.position != order.position)
      return {};
    if (order.position)
      agreed = order;
  }
  return agreed;
}

/// How many of the elements that a root needs, when it is taken in some order,
/// the row ops have at hand.
static size_t countShared(const Kernel &kernel, const RowSchedule &schedule,
                          Value root, AffineExpr order) {
  IndexSpace space(root.getContext());
  AffineExpr row = space.addDim(schedule.rows);
  AffineExpr column = space.addDim(schedule.columns);
  AffineExpr plain = schedule.getPosition(space, row, column);
  Trace ofRows(kernel, space), ofRoot(kernel, space);
  for (Operation *op : llvm::make_filter_range(kernel.ops, isRowOp)) {
    ofRows.visit({op->getOperand(0), plain});
    ofRows.visit({op->getResult(0), isa<ReduceOp>(op) ? row : plain});
  }
  ofRoot.visitRoot(root, schedule.getPosition(space, row, column, order));
  size_t count = 0;
  for (const auto &[tensor, positions] : ofRoot.positions)
    for (AffineExpr position : positions)
      count += ofRows.positions.lookup(tensor).contains(position);
  return count;
}

static bool isOnePass(const Kernel &kernel, const RowSchedule &schedule) {
  auto needsTotal = [&](Value value) {
    return !kernel.findRowOps(value).empty();
  };
  return !schedule.rowOps.empty() &&
         llvm::all_of(schedule.rowOps,
                      [&](Operation *op) {
                        return isa<ReduceOp>(op) &&
                               !needsTotal(op->getOperand(0));
                      }) &&
         llvm::none_of(kernel.roots, [&](Value root) {
           return !schedule.isPerRow(root) && needsTotal(root);
         });
}

/// Whether blocks that each make several passes over whole rows would be too
/// few to fill the chip.
static bool needsMoreBlocks(const RowSchedule &schedule, const Order &order) {
  // Across rows, a block takes dozens of them.
  constexpr int64_t kManyRowsAcross = 1 << 15, kFewColumnsAcross = 1024;
  return llvm::any_of(schedule.rowOps, hasLongRows) ||
         (order.isAcross && estimate(schedule.rows) < kManyRowsAcross &&
          estimate(schedule.columns) > kFewColumnsAcross);
}

std::optional<RowSchedule> xopt::traceRows(const Kernel &kernel,
                                           IndexSpace &space, Trace &trace) {
  Operation *some = *llvm::find_if(kernel.ops, isRowOp);
  RowSchedule schedule{getRows(some), getSizes(some->getOperand(0)).back(), {}};
  assert(space.getNumDims() == 0 && "orders name the row and column d0 and d1");
  AffineExpr row = space.addDim(schedule.rows);
  AffineExpr column = space.addDim(schedule.columns);
  // Only the ops of equal sizes have a place in these orders.
  for (Operation *op : llvm::make_filter_range(kernel.ops, isRowOp))
    if (getRows(op) != schedule.rows ||
        getSizes(op->getOperand(0)).back() != schedule.columns)
      return std::nullopt;

  Order order = findOrder(kernel, schedule);
  for (Value root : kernel.roots) {
    if (schedule.isPerRow(root)) {
      trace.visitRoot(root, space.simplify(row));
      continue;
    }
    if (getNumElements(getDomain(root)) != getNumElements(some->getOperand(0)))
      return std::nullopt;
    if (order.position && countShared(kernel, schedule, root, order.position) >=
                              countShared(kernel, schedule, root, nullptr))
      schedule.rootOrders[root] = order.position;
    trace.visitRoot(root,
                    schedule.getPosition(space, row, column,
                                         schedule.rootOrders.lookup(root)));
  }
  if (failed(traceRowOps(kernel, space, trace, schedule, row, column,
                         /*mayMoveRows=*/true)))
    return std::nullopt;

  // Passes that only reduce can each be a kernel in which blocks share rows.
  schedule.isOnePass = isOnePass(kernel, schedule);
  if (!schedule.isOnePass && !schedule.rowOps.empty() &&
      llvm::all_of(schedule.rowOps, llvm::IsaPred<ReduceOp>) &&
      needsMoreBlocks(schedule, order))
    return std::nullopt;
  return schedule;
}
