// Keys and values take turns in a ring of shared memory: the keys of step 0,
// its values, the keys of step 1, and so on. While one slot is multiplied, all
// others are on their way.

#include "Stages.h"

using namespace mlir;
using namespace mlir::xopt;

static int64_t getStride(Value tensor) {
  return SharedMatrix::getPaddedStride(tensor.getType(),
                                       getPaddedFeatures(tensor));
}

static int64_t getSlotElements(const Batch &batch, const Tiling &tiling) {
  return tiling.getKeys() *
         std::max(getStride(batch.key), getStride(batch.value));
}

int64_t xopt::countRingSlots(const Batch &batch, const Tiling &tiling,
                             int64_t bytes) {
  constexpr int64_t kMostSlots = 4;
  int64_t elements = bytes / getElementBytes(batch.query.getType()) -
                     tiling.getRows() * getStride(batch.query);
  return std::min(elements / getSlotElements(batch, tiling), kMostSlots);
}

Softmax xopt::runWarpLoop(Tile &tile, int64_t sharedBytes) {
  KernelBuilder &b = tile.b;
  const Batch &batch = tile.batch;
  const Tiling &tiling = tile.tiling;
  Type type = batch.query.getType();
  int64_t slots = countRingSlots(batch, tiling, sharedBytes);
  int64_t slotElements = getSlotElements(batch, tiling);
  SharedMatrix queries{
      b.allocateShared(type, tiling.getRows() * getStride(batch.query)),
      getStride(batch.query)};
  Memory ring = b.allocateShared(type, slots * slotElements);

  // A turn is counted from the keys of `step`.
  auto getTensor = [&](int64_t turn) {
    return turn % 2 == 0 ? batch.key : batch.value;
  };
  auto getSlot = [&](Int step, int64_t turn) {
    AffineExpr slot = ((step * 2 + turn) % slots).below(slots);
    return SharedMatrix{b.advance(ring, slot * slotElements),
                        getStride(getTensor(turn))};
  };
  auto fetch = [&](Int step, int64_t turn) {
    Int wanted = step + turn / 2;
    b.when(wanted < tile.steps, [&] {
      SharedMatrix slot = getSlot(step, turn);
      stageKeys(tile, getTensor(turn), wanted, &slot);
    });
    b.commitCopies();
  };
  // The barrier also frees the slot of the turn before.
  auto take = [&](Int step, int64_t turn) {
    b.awaitCopies(slots - 2);
    b.barrier();
    fetch(step, turn + slots - 1);
    return getSlot(step, turn).fromRow(b, tile.getKeyWarp() * tiling.warpKeys);
  };

  // The launch before this one usually writes the newest key, so all that can
  // be done early is to have the first steps in the L2 cache.
  if (b.isEarly() && tiling.keyWarps > 1) {
    b.loop(min(tile.steps, slots / 2).get(b), {},
           [&](Value step, const Lanes &) {
             for (Value tensor : {batch.key, batch.value})
               stageKeys(tile, tensor, {b, step}, nullptr);
             return Lanes();
           });
  }
  b.awaitEarlier();
  stageQueries(tile, queries);
  for (int64_t turn = 0; turn < slots - 1; ++turn)
    fetch({b, b.space.constant(0)}, turn);
  queries = queries.fromRow(b, tile.getWarpRow());

  Softmax softmax(tile);
  auto attend = [&](Value iteration, const Lanes &state) {
    Int step(b, iteration);
    softmax.unpack(state);
    Fragments scores(tiling.warpRows, tiling.warpKeys, b.f32(0));
    multiplyByTransposed(b, scores, queries, take(step, 0),
                         getPaddedFeatures(batch.key));
    tile.score(scores, step);
    softmax.rescale(b, softmax.weigh(tile, scores));
    // Where warps divide the keys, memory sets the pace and precision is free.
    multiply(b, softmax.output, scores, take(step, 1),
             /*isPrecise=*/tiling.keyWarps > 1);
    return softmax.pack();
  };
  softmax.unpack(b.loop(tile.steps.get(b), softmax.pack(), attend));
  b.awaitCopies(0);
  b.barrier();
  return softmax;
}
