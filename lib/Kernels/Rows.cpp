// The row family: a team reduces a row, then computes the roots along it. If
// one pass is enough, several blocks may share the row, and the last of them to
// finish merges their totals in a fixed order.

#include "Families.h"
#include "Int.h"
#include "RowPass.h"
#include "xopt/Support/Runs.h"

using namespace mlir;
using namespace mlir::xopt;

namespace {
/// How a block's threads cover rows and columns.
struct Tiling {
  int64_t teamSize = 1;
  /// Neighbouring threads take neighbouring rows, since those meet in memory.
  bool isAcross = false;
  /// The adjacent rows and columns that a thread takes in one step.
  int64_t height = 1, width = 1;
  /// If set, columns are taken in this order, which is memory's.
  std::optional<Run> order = std::nullopt;
};

class RowsEmitter {
public:
  RowsEmitter(KernelContext context, const RowSchedule &schedule)
      : b(context.b), evaluator(context.evaluator),
        multiprocessors(context.options.multiprocessors), schedule(schedule) {
    for (Value root : evaluator.getKernel().roots)
      (schedule.isPerRow(root) ? perRow : perElement).push_back(root);
  }

  void emit();

private:
  Tiling chooseTiling();
  Tiling tileAlong(int64_t width, std::optional<Run> order);
  Tiling tileAcross(Run run, bool isAlsoAlong);
  AffineExpr chooseParts(AffineExpr groups, AffineExpr steps);
  void combine(Team &team, SmallVector<Lanes> &totals);
  Value merge(Team &team, SmallVector<Lanes> &totals, AffineExpr groups,
              AffineExpr group, const RowShare &share);
  void storeRows(Team &team, const Exprs &rows, Value isLive);

  /// Blocks enough to keep loads in flight, whose registers all fit at once.
  int64_t getWantedBlocks() const { return 3 * multiprocessors; }

  KernelBuilder &b;
  Evaluator &evaluator;
  int64_t multiprocessors;
  const RowSchedule &schedule;
  SmallVector<Value> perRow, perElement;
};
} // namespace

Tiling RowsEmitter::chooseTiling() {
  IndexSpace space(b.getContext());
  AffineExpr row = space.addDim(schedule.rows);
  AffineExpr column = space.addDim(schedule.columns);
  Trace trace(evaluator.getKernel(), space);
  for (Operation *op : schedule.rowOps)
    trace.visit({op->getOperand(0),
                 schedule.getPosition(space, row, column,
                                      schedule.inputOrders.lookup(op))});
  for (Value root : perElement)
    trace.visitRoot(root,
                    schedule.getPosition(space, row, column,
                                         schedule.rootOrders.lookup(root)));

  SmallVector<Run> across, along, shuffled;
  bool isScattered = false;
  for (AffineExpr offset : evaluator.getOffsets(space, trace)) {
    if (!dependsOn(offset, column) ||
        (!dependsOn(offset, row) && schedule.rows != 1))
      continue;
    if (auto run = findRun(space, offset, column, schedule.columns))
      (run->step == 1 ? along : shuffled).push_back(*run);
    else if ((run = findRun(space, offset, row, schedule.rows)) &&
             run->step == 1)
      across.push_back(*run);
    else
      isScattered = true;
  }
  if (!across.empty() && across.size() >= along.size() + shuffled.size())
    return tileAcross(across.front(), !along.empty());
  bool reorders = shuffled.size() > along.size() && schedule.isOnePass &&
                  perElement.empty();
  // A few scattered elements arrive soonest if many threads ask for them.
  constexpr int64_t kFewElements = 1 << 18;
  bool spreads = isScattered && schedule.isOnePass &&
                 estimate(schedule.rows * schedule.columns) <= kFewElements;
  return tileAlong(spreads ? 1 : evaluator.getVectorWidth(),
                   reorders ? std::optional(shuffled.front()) : std::nullopt);
}

Tiling RowsEmitter::tileAlong(int64_t width, std::optional<Run> order) {
  // With rows enough to fill the chip, each thread takes several chunks: it has
  // more loads in flight, and fewer warps have to meet.
  constexpr int64_t kChunksPerThread = 4;
  // Only the first row is sure to start at an aligned address.
  if (order || !schedule.isOnePass || schedule.rows != 1)
    width = fitWidth(width, order ? order->length : schedule.columns);
  int64_t columns = estimate(schedule.columns), chunks = columns / width;
  int64_t rows = estimate(schedule.rows);
  for (Operation *op : schedule.rowOps)
    rows = getMostRows(op).value_or(rows);
  int64_t size = fitThreads(chunks);
  if (int64_t fewer = fitThreads(chunks / kChunksPerThread);
      rows * fewer >= multiprocessors * kBlockThreads &&
      chunks >= kChunksPerThread * kWarpThreads)
    size = fewer;
  // A larger block keeps a longer row in registers between passes.
  if (!schedule.isOnePass && columns > kBlockThreads * RowPass::kMostHeld)
    b.setThreads(size = 2 * kBlockThreads);
  return {.teamSize = size, .width = width, .order = order};
}

Tiling RowsEmitter::tileAcross(Run run, bool isAlsoAlong) {
  // A warp should take a cache line at a time, and must take a sector.
  constexpr int64_t kColumnsPerThread = 4, kMostTeams = 16, kSector = 2;
  Tiling tiling{.isAcross = true};
  // Each row's totals take registers.
  constexpr int64_t kTotalBytes = 32;
  int64_t most = evaluator.getVectorWidth(), widest = 1;
  for (Operation *op : schedule.rowOps)
    widest = std::max(widest, getElementBytes(Evaluator::getRowType(op)));
  if (llvm::none_of(schedule.rowOps, llvm::IsaPred<RmsNormOp>))
    tiling.height = fitWidth(std::min(most, kTotalBytes / widest), run.length);
  if (isAlsoAlong)
    tiling.width = fitWidth(
        std::clamp<int64_t>(RowPass::kMostHeld / tiling.height, 1, most),
        schedule.columns);
  int64_t teams = estimate(schedule.rows) / tiling.height;
  // Blocks that cannot share rows have to take fewer each.
  if (!schedule.isOnePass)
    teams = std::min(teams, std::max(teams / multiprocessors / 2,
                                     kSector * most / tiling.height));
  teams = fitThreads(teams, tiling.height > 1 ? kMostTeams : kWarpThreads);
  tiling.teamSize = fitThreads(estimate(schedule.columns) / kColumnsPerThread,
                               kBlockThreads / teams);
  return tiling;
}

/// How many blocks share each of `groups` of rows, which one block would take
/// so many `steps` to read.
AffineExpr RowsEmitter::chooseParts(AffineExpr groups, AffineExpr steps) {
  // A merge takes about as long as the first, and a part has at least the last.
  constexpr int64_t kMergeSteps = 12, kLeastSteps = 2;
  int64_t wanted = getWantedBlocks();
  if (!schedule.isOnePass)
    return b.space.constant(1);
  // An expression has no `min`. This harmonic sum of `wanted / groups` and
  // `steps / kLeastSteps` is below both, and at least half of the lesser.
  steps = b.space.simplify(steps.floorDiv(kMergeSteps) * kMergeSteps);
  AffineExpr parts = b.space.simplify(
      (steps * wanted).floorDiv(steps * groups + kLeastSteps * wanted) + 1);
  // A few blocks too many would wait for all the others.
  bool isOver = asConstant(b.space.simplify(parts * groups)) > wanted;
  return isOver && parts != 1 ? parts - 1 : parts;
}

/// Turns each thread's totals into its team's.
void RowsEmitter::combine(Team &team, SmallVector<Lanes> &totals) {
  for (auto [op, lanes] : llvm::zip(schedule.rowOps, totals))
    lanes = team.reduce(Evaluator::getRowKind(op), lanes);
}

/// Turns a block's totals into those of whole rows, in the one block of each
/// group for which the result holds.
Value RowsEmitter::merge(Team &team, SmallVector<Lanes> &totals,
                         AffineExpr groups, AffineExpr group,
                         const RowShare &share) {
  // A group has several parts only if there are fewer groups than are wanted.
  int64_t blocks = asConstant(b.space.simplify(groups * share.parts))
                       .value_or(2 * getWantedBlocks());
  int64_t height = std::ssize(totals[0]);
  int64_t rows = team.getTeamsPerBlock() * height;
  // Each op has room for totals of 8 bytes, and starts aligned.
  auto floats = static_cast<int64_t>(llvm::alignTo(2 * blocks * rows, 4));
  Scratch scratch = b.addScratch({floats * std::ssize(totals), blocks});
  SmallVector<Memory> stored;
  for (const Lanes &lanes : totals)
    stored.push_back({b.address(scratch.floats,
                                b.space.constant(floats * std::ssize(stored))),
                      lanes[0].getType()});
  auto getSlots = [&](AffineExpr part) {
    return b.consecutive((part * groups + group) * rows +
                             team.getIndexInBlock() * height,
                         height);
  };

  auto flatten = [](ArrayRef<Lanes> ofOps, Value last = nullptr) {
    Lanes all;
    for (const Lanes &lanes : ofOps)
      all.append(lanes);
    if (last)
      all.push_back(last);
    return all;
  };
  auto unflatten = [&](ArrayRef<Value> all) {
    SmallVector<Lanes> ofOps;
    for (size_t i = 0; i < totals.size(); ++i)
      ofOps.emplace_back(all.slice(i * height, height));
    return ofOps;
  };
  auto addPart = [&](AffineExpr step, const Lanes &state) {
    Chunk chunk = team.getChunk(step, share.parts, 1);
    SmallVector<Lanes> sums = unflatten(state);
    for (auto [op, memory, lanes] : llvm::zip(schedule.rowOps, stored, sums))
      for (auto [sum, term] :
           llvm::zip(lanes, b.load(memory, getSlots(chunk.columns[0]))))
        sum = b.select(chunk.active,
                       b.combine(Evaluator::getRowKind(op), sum, term), sum);
    return flatten(sums);
  };
  auto addParts = [&] {
    Lanes initial;
    for (Operation *op : schedule.rowOps)
      initial.append(height, b.identity(Evaluator::getRowKind(op),
                                        Evaluator::getRowType(op)));
    SmallVector<Lanes> sums =
        unflatten(b.loop(team.getSteps(share.parts, 1), initial, addPart));
    combine(team, sums);
    return flatten(sums, b.integer(-1, 1));
  };
  auto meet = [&] {
    b.when(team.isLeader(), [&] {
      for (auto [memory, lanes] : llvm::zip(stored, totals))
        b.store(memory, getSlots(share.part), lanes);
    });
    Value isLast =
        b.arriveLast(scratch.counters, group, Int(b, share.parts).get(b));
    return b.choose(isLast, addParts, [&] { return flatten(totals, isLast); });
  };
  Lanes merged = b.choose(b.less(b.space.constant(1), share.parts), meet,
                          [&] { return flatten(totals, b.integer(-1, 1)); });
  totals = unflatten(merged);
  return merged.back();
}

void RowsEmitter::storeRows(Team &team, const Exprs &rows, Value isLive) {
  SmallVector<Evaluator::Store> stores;
  for (Value root : perRow)
    stores.push_back({root, rows, b.both(isLive, team.isLeader())});
  evaluator.store(stores);
}

void RowsEmitter::emit() {
  Tiling tiling = chooseTiling();
  Team team(b, tiling.teamSize, tiling.isAcross);
  AffineExpr slots = b.space.simplify(schedule.rows.floorDiv(tiling.height));
  AffineExpr groups = b.space.simplify(slots.ceilDiv(team.getTeamsPerBlock()));
  RowShare share{.parts = chooseParts(
                     groups, team.getSteps(schedule.columns, tiling.width))};
  AffineExpr group = b.setBlocks(groups * share.parts);
  share.part = b.space.constant(0);
  if (share.parts != 1) {
    share.part = b.bind(b.index(group.floorDiv(groups)), share.parts);
    group = b.bind(b.index(group % groups), groups);
  }
  if (std::optional<Run> run = tiling.order)
    share.getColumn = [run](AffineExpr index) {
      AffineExpr plane = run->step * run->length;
      return index.floorDiv(plane) * plane + index % run->length * run->step +
             index.floorDiv(run->length) % run->step;
    };

  AffineExpr slot = group * team.getTeamsPerBlock() + team.getIndexInBlock();
  Value isLive = b.less(slot, slots);
  Exprs rows =
      b.consecutive(b.clamp(slot, slots) * tiling.height, tiling.height);
  RowPass pass(b, team, schedule, rows, tiling.width, share);
  if (!schedule.isOnePass) {
    pass.reduce(evaluator);
    storeRows(team, rows, isLive);
    if (!perElement.empty())
      pass.store(evaluator, perElement, isLive);
    return;
  }

  SmallVector<Lanes> totals =
      pass.accumulate(evaluator, schedule.rowOps, [&](RowPass::Batch batch) {
        pass.store(evaluator, perElement, isLive, batch);
      });
  combine(team, totals);
  Value isWhole =
      share.parts == 1 ? nullptr : merge(team, totals, groups, group, share);
  b.when(isWhole, [&] {
    for (auto [op, lanes] : llvm::zip(schedule.rowOps, totals))
      for (auto [row, total] : llvm::zip(rows, lanes))
        evaluator.defineRow(op, row, total);
    storeRows(team, rows, isLive);
  });
}

void xopt::emitKernel(KernelContext context, const RowSchedule &schedule) {
  RowsEmitter(context, schedule).emit();
}
