// The row family: a team reduces a row, then computes the roots along it.

#include "Families.h"
#include "RowPass.h"

using namespace mlir;
using namespace mlir::xopt;

void xopt::emitKernel(KernelContext context, const RowSchedule &schedule) {
  KernelBuilder &b = context.b;
  Evaluator &evaluator = context.evaluator;
  // With rows enough to fill the chip, each thread takes several chunks: it has
  // more loads in flight, and fewer warps have to meet.
  constexpr int64_t kChunksPerThread = 4;
  int64_t width = fitWidth(evaluator.getVectorWidth(), schedule.columns);
  int64_t chunks = estimate(schedule.columns) / width;
  int64_t rows = estimate(schedule.rows);
  for (Operation *op : schedule.rowOps)
    rows = getMostRows(op).value_or(rows);
  bool fillsChip = rows >= context.options.multiprocessors &&
                   chunks >= kChunksPerThread * kWarpThreads;
  Team team(b, fitThreads(fillsChip ? chunks / kChunksPerThread : chunks));

  AffineExpr block =
      b.setBlocks(schedule.rows.ceilDiv(team.getTeamsPerBlock()));
  AffineExpr slot = block * team.getTeamsPerBlock() + team.getIndexInBlock();
  Value isLive = b.less(slot, schedule.rows);
  AffineExpr row = b.clamp(slot, schedule.rows);

  RowPass pass(b, team, schedule, row, width);
  pass.reduce(evaluator);

  SmallVector<Evaluator::Store> perRow;
  SmallVector<Value> perElement;
  for (Value root : evaluator.getKernel().roots) {
    if (getNumElements(getDomain(root)) == schedule.rows)
      perRow.push_back({root, {row}, b.both(isLive, team.isLeader())});
    else
      perElement.push_back(root);
  }
  evaluator.store(perRow);
  if (perElement.empty())
    return;
  pass.forEachChunk([&](const Exprs &positions, Value active) {
    SmallVector<Evaluator::Store> stores;
    for (Value root : perElement)
      stores.push_back({root, positions, b.both(isLive, active)});
    evaluator.store(stores);
  });
}
