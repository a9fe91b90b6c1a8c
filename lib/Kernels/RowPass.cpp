#include "RowPass.h"

using namespace mlir;
using namespace mlir::xopt;

constexpr int64_t kMostSteps = 8;

RowPass::RowPass(KernelBuilder &b, Team &team, const RowSchedule &schedule,
                 ArrayRef<AffineExpr> rows, int64_t width, RowShare share)
    : b(b), team(team), schedule(schedule), rows(rows),
      share(std::move(share)) {
  AffineExpr zero = b.space.constant(0);
  if (!this->share.parts) {
    this->share.part = zero;
    this->share.parts = b.space.constant(1);
  }
  AffineExpr left = b.space.simplify(schedule.columns % width);
  whole = {zero,
           left == 0
               ? schedule.columns
               : b.space.simplify(schedule.columns.floorDiv(width) * width),
           width};
  rest = {whole.count, left, 1};
  for (Operation *op : schedule.rowOps)
    if (isa<ScanOp>(op))
      weight += getElementBytes(Evaluator::getRowType(op)) / 4;
  weight = std::max<int64_t>(weight, 1);
  std::optional<int64_t> steps = asConstant(getSteps(whole));
  if (steps && *steps * weight <= kMostSteps &&
      *steps * weight * width * std::ssize(rows) <= kMostHeld)
    unrolled = getTiles(whole, zero, *steps);
}

AffineExpr RowPass::getSteps(const Span &span) {
  if (span.count == 0)
    return span.count;
  return b.space.simplify(
      team.getSteps(span.count, span.width).ceilDiv(share.parts));
}

SmallVector<RowPass::Tile>
RowPass::getTiles(const Span &span, AffineExpr firstStep, int64_t steps) {
  SmallVector<Tile> tiles;
  for (AffineExpr step : b.consecutive(firstStep, steps)) {
    Chunk chunk =
        team.getChunk(step * share.parts + share.part, span.count, span.width);
    for (AffineExpr &column : chunk.columns) {
      column = span.first + column;
      if (share.getColumn)
        column = share.getColumn(column);
    }
    tiles.push_back({chunk.columns, getPositions(chunk.columns), chunk.active});
  }
  return tiles;
}

Exprs RowPass::getPositions(const Exprs &columns, AffineExpr order) {
  Exprs positions;
  for (AffineExpr row : rows)
    for (AffineExpr column : columns)
      positions.push_back(schedule.getPosition(b.space, row, column, order));
  return positions;
}

Lanes RowPass::fold(const Lanes &initial,
                    function_ref<Lanes(Batch, const Lanes &)> body) {
  auto loop = [&](const Span &span, int64_t steps, const Lanes &start) {
    return b.loop(getSteps(span).ceilDiv(steps), start,
                  [&](AffineExpr round, const Lanes &state) {
                    return body(getTiles(span, round * steps, steps), state);
                  });
  };
  int64_t elements = whole.width * std::ssize(rows);
  int64_t steps =
      std::min(kMostHeld / elements, kMostSteps / (elements > 1 ? 2 : 1));
  steps = std::max<int64_t>(steps / weight, 1);
  return loop(rest, 1,
              unrolled.empty() ? loop(whole, steps, initial)
                               : body(unrolled, initial));
}

void RowPass::prefetch(Evaluator &evaluator, Value tensor) {
  SmallVector<Element> wanted;
  for (const Tile &tile : unrolled)
    for (AffineExpr position : tile.positions)
      wanted.push_back({tensor, position});
  evaluator.prefetch(wanted);
}

SmallVector<Lanes> RowPass::accumulate(Evaluator &evaluator,
                                       ArrayRef<Operation *> ops,
                                       function_ref<void(Batch)> alongside) {
  Lanes initial;
  for (Operation *op : ops)
    initial.append(rows.size(), b.identity(Evaluator::getRowKind(op),
                                           Evaluator::getRowType(op)));
  Lanes totals = fold(initial, [&](Batch batch, Lanes state) {
    for (auto [index, op] : llvm::enumerate(ops)) {
      ReduceKind kind = Evaluator::getRowKind(op);
      for (const Tile &tile : batch) {
        Lanes terms = evaluator.getRowTerms(
            op, getPositions(tile.columns, schedule.inputOrders.lookup(op)));
        size_t width = terms.size() / rows.size();
        for (size_t row = 0; row < rows.size(); ++row) {
          Value chunk = terms[row * width];
          for (size_t i = 1; i < width; ++i)
            chunk = b.combine(kind, chunk, terms[row * width + i]);
          Value &total = state[index * rows.size() + row];
          total = b.select(tile.active, b.combine(kind, total, chunk), total);
        }
      }
    }
    if (alongside)
      alongside(batch);
    return state;
  });
  SmallVector<Lanes> ofOps;
  for (size_t start = 0; start < totals.size(); start += rows.size())
    ofOps.emplace_back(ArrayRef(totals).slice(start, rows.size()));
  return ofOps;
}

void RowPass::reduce(Evaluator &evaluator) {
  // Ops that do not need each other share a pass.
  SmallVector<Operation *> pass;
  auto finish = [&] {
    for (auto [op, totals] : llvm::zip(pass, accumulate(evaluator, pass)))
      for (auto [row, total] :
           llvm::zip(rows, team.reduce(Evaluator::getRowKind(op), totals)))
        evaluator.defineRow(op, row, total);
    pass.clear();
  };
  for (Operation *op : schedule.rowOps) {
    if (isa<ScanOp>(op))
      continue;
    if (llvm::any_of(evaluator.getKernel().findRowOps(op->getOperand(0)),
                     [&](Operation *x) { return llvm::is_contained(pass, x); }))
      finish();
    pass.push_back(op);
  }
  if (!pass.empty())
    finish();
}

/// Defines the batch's elements of `op`. `carries` has each row's total of the
/// columns before the batch, and afterwards of those before the next.
void RowPass::scan(Evaluator &evaluator, ScanOp op, Batch batch,
                   MutableArrayRef<Value> carries) {
  ReduceKind kind = op.getKind();
  // One of each for each row of each tile.
  SmallVector<ArrayRef<AffineExpr>> chunks;
  SmallVector<Lanes> prefixes;
  Lanes totals;
  for (const Tile &tile : batch) {
    Lanes terms = evaluator.getRowTerms(op, tile.positions);
    size_t width = tile.columns.size();
    for (size_t start = 0; start < terms.size(); start += width) {
      chunks.push_back(ArrayRef(tile.positions).slice(start, width));
      Lanes &prefix =
          prefixes.emplace_back(ArrayRef(terms).slice(start, width));
      for (size_t i = 1; i < width; ++i)
        prefix[i] = b.combine(kind, prefix[i - 1], prefix[i]);
      totals.push_back(b.select(tile.active, prefix.back(),
                                b.identity(kind, terms[0].getType())));
    }
  }
  Team::Scan scanned = team.scan(kind, totals);
  for (size_t i = 0; i < chunks.size(); ++i) {
    Value &carry = carries[i % rows.size()];
    Value before = b.combine(kind, carry, scanned.earlier[i]);
    for (auto [position, value] : llvm::zip(chunks[i], prefixes[i]))
      evaluator.define({op, position}, b.combine(kind, before, value));
    carry = b.combine(kind, carry, scanned.totals[i]);
  }
}

void RowPass::store(Evaluator &evaluator, ArrayRef<Value> roots, Value isLive,
                    Batch batch) {
  SmallVector<Evaluator::Store> stores;
  for (const Tile &tile : batch)
    for (Value root : roots)
      stores.push_back(
          {root, getPositions(tile.columns, schedule.rootOrders.lookup(root)),
           b.both(isLive, tile.active)});
  evaluator.store(stores);
}

void RowPass::store(Evaluator &evaluator, ArrayRef<Value> roots, Value isLive) {
  SmallVector<ScanOp> scans;
  Lanes initial;
  for (Operation *op : schedule.rowOps) {
    if (auto typed = dyn_cast<ScanOp>(op)) {
      scans.push_back(typed);
      initial.append(rows.size(),
                     b.identity(typed.getKind(), Evaluator::getRowType(op)));
    }
  }
  fold(initial, [&](Batch batch, Lanes carries) {
    for (auto [index, op] : llvm::enumerate(scans))
      scan(evaluator, op, batch,
           MutableArrayRef(carries).slice(index * rows.size(), rows.size()));
    store(evaluator, roots, isLive, batch);
    // The next batch's scans use the same shared memory.
    if (!scans.empty() && unrolled.empty() && team.spansWarps())
      b.barrier();
    return carries;
  });
}

void RowPass::forEachChunk(function_ref<void(const Exprs &, Value)> body) {
  fold({}, [&](Batch batch, const Lanes &) {
    for (const Tile &tile : batch)
      body(tile.positions, tile.active);
    return Lanes();
  });
}
