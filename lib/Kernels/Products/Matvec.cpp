// One vector. A team of threads takes each item, and its weights go straight to
// registers: a thread issues a batch of loads before it uses any.

#include "../RowPass.h"
#include "Stages.h"

using namespace mlir;
using namespace mlir::xopt;
using namespace mlir::xopt::products;

namespace {
class Matvec {
public:
  explicit Matvec(Tile &tile)
      : b(tile.b), tile(tile), schedule(tile.schedule),
        team(b, kBlockThreads / tile.tiling.items),
        depth(b.space.constant(schedule.depth)),
        width(kAccessBytes / schedule.getWeightBytes()) {
    for (size_t stream = 0; stream < tile.section.streams.size(); ++stream)
      columns.push_back(tile.getWeights(stream, team.getIndexInBlock()));
  }

  Sums run(Epilogue &epilogue);

private:
  /// A chunk of each of an item's columns, on its way from memory.
  struct Chunks {
    Chunk chunk;
    SmallVector<Value> packed;
  };
  using Batch = SmallVector<Chunks>;

  Batch issue(AffineExpr firstStep, int64_t steps);
  void runPrologue(Epilogue &epilogue);
  Lanes accumulate(const Batch &batch, Lanes sums);
  Sums spill(const Lanes &sums);

  KernelBuilder &b;
  Tile &tile;
  const ProductSchedule &schedule;
  Team team;
  AffineExpr depth;
  int64_t width;
  SmallVector<WeightColumn> columns;
  Memory staged;
};
} // namespace

Matvec::Batch Matvec::issue(AffineExpr firstStep, int64_t steps) {
  Batch batch;
  for (int64_t step = 0; step < steps; ++step) {
    Chunks &loaded = batch.emplace_back();
    loaded.chunk = team.getChunk(firstStep + step, depth, width);
    for (const WeightColumn &column : columns)
      loaded.packed.push_back(
          b.stream(column.memory, column.getOffset(loaded.chunk.columns[0])));
  }
  // ptxas would delay each load to save registers.
  if (steps > 0)
    b.syncWarp();
  return batch;
}

/// Waits for earlier launches, and leaves any computed vector in shared memory.
void Matvec::runPrologue(Epilogue &epilogue) {
  Evaluator &evaluator = tile.evaluator;
  Team block(b, kBlockThreads);
  Type type = schedule.vectors.getType();
  RowPass pass(b, block, schedule.prologue, b.space.constant(0),
               kAccessBytes / getElementBytes(type));
  auto prefetch = [&] {
    if (schedule.hasPrologue)
      pass.prefetch(evaluator, schedule.vectors);
    epilogue.prefetch();
  };
  prefetch();
  b.awaitEarlier();
  prefetch();
  // As for a batch, this keeps the loads from being delayed.
  if (!schedule.hasPrologue)
    return b.syncWarp();
  staged = b.allocateShared(type, schedule.depth);
  pass.reduce(evaluator);
  pass.forEachChunk([&](const Exprs &positions, Value active) {
    Lanes values = evaluator.evaluate(schedule.vectors, positions);
    b.when(active, [&] { b.store(staged, positions, values); });
  });
  b.barrier();
}

Lanes Matvec::accumulate(const Batch &batch, Lanes sums) {
  for (const auto &[chunk, packed] : batch) {
    Lanes x = schedule.hasPrologue
                  ? b.load(staged, chunk.columns)
                  : tile.evaluator.evaluate(schedule.vectors, chunk.columns);
    for (auto [sum, column, loaded] : llvm::zip(sums, columns, packed)) {
      Lanes weights = tile.convert(column, chunk.columns[0], b.unpack(loaded));
      sum = b.select(chunk.active, b.add(sum, b.dot(weights, x)), sum);
    }
  }
  return sums;
}

/// Each of a team's warps stores its own part.
Sums Matvec::spill(const Lanes &sums) {
  Team warp(b, std::min(team.getSize(), kWarpThreads));
  int64_t items = tile.tiling.items;
  Sums spilled{team.getSize() / warp.getSize(), 1, items,
               items * std::ssize(sums)};
  spilled.memory = b.allocateShared(b.getF32Type(), spilled.getSize());
  Lanes totals = warp.reduce(ReduceKind::Sum, sums);
  b.when(warp.isLeader(), [&] {
    for (auto [stream, total] : llvm::enumerate(totals))
      b.store(spilled.memory,
              spilled.getOffset(team.getMember().floorDiv(kWarpThreads),
                                b.space.constant(0), stream,
                                team.getIndexInBlock()),
              total);
  });
  b.barrier();
  return spilled;
}

Sums Matvec::run(Epilogue &epilogue) {
  int64_t steps = estimate(team.getSteps(depth, width));
  int64_t stepsPerBatch = std::clamp<int64_t>(
      tile.options.matvecLoads / std::ssize(columns), 1, steps);
  Batch first = issue(b.space.constant(0), stepsPerBatch);
  runPrologue(epilogue);
  Lanes sums = accumulate(first, Lanes(columns.size(), b.f32(0)));

  // The loop takes the batches in which every thread has all its chunks.
  int64_t fullSteps = schedule.depth / (width * team.getSize());
  int64_t batches = std::max<int64_t>(fullSteps / stepsPerBatch, 1);
  sums = b.loop(b.space.constant(batches - 1), sums,
                [&](AffineExpr batch, const Lanes &state) {
                  return accumulate(
                      issue((batch + 1) * stepsPerBatch, stepsPerBatch), state);
                });
  int64_t done = batches * stepsPerBatch;
  return spill(accumulate(issue(b.space.constant(done), steps - done), sums));
}

Sums products::runMatvec(Tile &tile, Epilogue &epilogue) {
  return Matvec(tile).run(epilogue);
}
