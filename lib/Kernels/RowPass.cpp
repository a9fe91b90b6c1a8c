#include "RowPass.h"

using namespace mlir;
using namespace mlir::xopt;

RowPass::RowPass(KernelBuilder &b, Team &team, const RowSchedule &schedule,
                 AffineExpr row, int64_t width)
    : b(b), team(team), schedule(schedule), row(row), width(width) {
  constexpr int64_t kMaxUnrolledElements = 32, kMaxUnrolledSteps = 8;
  std::optional<int64_t> steps =
      asConstant(team.getSteps(schedule.columns, width));
  if (steps && *steps <= kMaxUnrolledSteps &&
      *steps * width <= kMaxUnrolledElements)
    for (int64_t step = 0; step < *steps; ++step)
      unrolled.push_back(
          team.getChunk(b.space.constant(step), schedule.columns, width));
}

Lanes RowPass::fold(
    const Lanes &initial,
    function_ref<Lanes(const Exprs &, Value, const Lanes &)> body) {
  auto visit = [&](const Chunk &chunk, const Lanes &state) {
    Exprs positions;
    for (AffineExpr column : chunk.columns)
      positions.push_back(b.space.simplify(row * schedule.columns + column));
    return body(positions, chunk.active, state);
  };
  if (unrolled.empty())
    return b.loop(team.getSteps(schedule.columns, width), initial,
                  [&](AffineExpr step, const Lanes &state) {
                    return visit(team.getChunk(step, schedule.columns, width),
                                 state);
                  });
  Lanes state = initial;
  for (const Chunk &chunk : unrolled)
    state = visit(chunk, state);
  return state;
}

void RowPass::prefetch(Evaluator &evaluator, Value tensor) {
  if (unrolled.empty())
    return;
  SmallVector<Element> wanted;
  forEachChunk([&](const Exprs &positions, Value) {
    for (AffineExpr position : positions)
      wanted.push_back({tensor, position});
  });
  evaluator.prefetch(wanted);
}

void RowPass::reduce(Evaluator &evaluator) {
  for (Operation *op : schedule.rowOps) {
    ReduceKind kind = Evaluator::getRowKind(op);
    Type type = isa<ReduceOp>(op) ? getScalarType(op->getResult(0).getType())
                                  : b.getF32Type();
    Lanes partial =
        fold({b.identity(kind, type)},
             [&](const Exprs &positions, Value active, const Lanes &state) {
               Lanes terms = evaluator.getRowTerms(op, positions);
               Value chunk = terms.front();
               for (Value term : llvm::drop_begin(terms))
                 chunk = b.combine(kind, chunk, term);
               return Lanes{b.select(active, b.combine(kind, state[0], chunk),
                                     state[0])};
             });
    evaluator.defineRow(op, row, team.reduce(kind, partial).front());
  }
}

void RowPass::forEachChunk(function_ref<void(const Exprs &, Value)> body) {
  fold({}, [&](const Exprs &positions, Value active, const Lanes &) {
    body(positions, active);
    return Lanes();
  });
}
