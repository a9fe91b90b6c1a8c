// Two warpgroups of 64 rows each. A step's scores are computed together with
// the output of the step before, so that the softmax of the one overlaps the
// other. Round `i` of the ring therefore holds the keys of step `i` and the
// values of step `i - 1`. A stage is refilled one round after its use, which
// lets one warpgroup run ahead of the other.

#include "../Hopper.h"
#include "../Team.h"
#include "Stages.h"

using namespace mlir;
using namespace mlir::xopt;

constexpr int64_t kWarps = 8, kKeys = 128, kStages = 3;
constexpr int64_t kPanel = SwizzledMatrix::kPanelColumns;

/// The keys that one copy brings. They lie in one page.
static int64_t getBoxKeys(const Batch &batch) {
  return batch.pageSize ? fitWidth(kKeys, batch.pageSize) : kKeys;
}

static bool canMap(Value tensor) {
  // Larger heads leave no registers for two products at once.
  constexpr int64_t kMostFeatures = 128;
  std::optional<StridedView> view = getStridedView(tensor);
  int64_t features = estimate(getSizes(tensor).back());
  if (!view || !isa<BlockArgument>(view->base) || !view->layout.aligned ||
      getNumElements(tensor) == 0 || getElementBytes(tensor.getType()) != 2 ||
      features % kPanel != 0 || features > kMostFeatures)
    return false;
  ArrayRef<AffineExpr> strides = view->layout.strides;
  return strides.back() == 1 &&
         llvm::all_of(strides.drop_back(), [](AffineExpr stride) {
           return stride != 0 && normalize(stride * 2 % kAccessBytes) == 0;
         });
}

std::optional<Tiling> xopt::getWarpgroupTiling(const Batch &batch) {
  // The swizzle repeats every eight rows.
  if (!canMap(batch.key) || !canMap(batch.value) || getBoxKeys(batch) < 8)
    return std::nullopt;
  return Tiling{kWarps, 16, 1, kKeys};
}

namespace {

/// The keys or the values, and their stages in shared memory.
class Stream {
public:
  Stream(Tile &tile, Value tensor)
      : b(tile.b), tile(tile), features(getPaddedFeatures(tensor)),
        stages(b.allocateShared(tensor.getType(), kStages * kKeys * features,
                                SwizzledMatrix::kAlignment)) {
    StridedView view = *getStridedView(tensor);
    Exprs sizes(llvm::reverse(view.layout.sizes)), strides;
    for (AffineExpr stride : llvm::reverse(view.layout.strides))
      strides.push_back(normalize(stride * 2));
    Exprs box(sizes.size(), b.space.constant(1));
    box.front() = b.space.constant(kPanel);
    box.rbegin()[tile.batch.keyDim] = b.space.constant(getBoxKeys(tile.batch));
    map = b.addTensorMap(b.getAttr<plan::TensorMapAttr>(
        cast<BlockArgument>(view.base).getArgNumber(),
        normalize(view.offset * 2), sizes, strides, box));
  }

  int64_t getStageBytes() const { return kKeys * features * 2; }

  SwizzledMatrix getStage(AffineExpr stage) {
    return {b.advance(stages, stage * (kKeys * features)), kKeys, features};
  }

  /// Starts this warp's share of the copies. One of its threads gets here.
  void fetch(Int step, AffineExpr stage, Value barrier) {
    int64_t boxKeys = getBoxKeys(tile.batch), boxes = kKeys / boxKeys;
    SwizzledMatrix dest = getStage(stage);
    AffineExpr first = tile.getFirstKey(step);
    for (int64_t pass = 0; pass < boxes; pass += kWarps) {
      b.whenBelow(
          b.getWarp() + pass, b.space.constant(boxes), [&](AffineExpr box) {
            Exprs at = tile.batch.locateKey(tile.work.request, tile.work.kvHead,
                                            first + box * boxKeys, tile.live);
            at.emplace_back();
            for (int64_t panel = 0; panel < features / kPanel; ++panel) {
              at.back() = b.space.constant(panel * kPanel);
              copyTensor(
                  b,
                  b.address(dest.memory, dest.getOffset(box * boxKeys, panel)),
                  map, at, barrier);
            }
          });
    }
  }

  /// TMA copies whole boxes. A weight of zero would not hide a NaN in them.
  void clearDeadRows(Int step, AffineExpr stage) {
    constexpr int64_t kHalf = kPanel / 2;
    b.when(b.negate(tile.holdsStep(tile.live, step)), [&] {
      SwizzledMatrix matrix = getStage(stage);
      AffineExpr row = b.getThread().floorDiv(2), half = b.getThread() % 2;
      auto [begin, end] = tile.live;
      Int key(b, tile.getFirstKey(step) + row);
      b.when(b.negate(isBelow(key - begin, end - begin)), [&] {
        for (int64_t panel = 0; panel < features / kPanel; ++panel)
          b.store(
              matrix.memory,
              b.consecutive(matrix.getOffset(row, panel) + half * kHalf, kHalf),
              Lanes(kHalf, b.zero(stages.elementType)));
      });
      fenceAsyncProxy(b);
      b.barrier();
    });
  }

private:
  KernelBuilder &b;
  Tile &tile;
  int64_t features;
  Memory stages;
  Value map;
};

class WarpgroupLoop {
public:
  // The barriers lie beyond the memory that the merge uses again.
  explicit WarpgroupLoop(Tile &tile)
      : b(tile.b), tile(tile), keys(tile, tile.batch.key),
        values(tile, tile.batch.value), filled(b, kStages, 1),
        emptied(b, kStages, kWarps), softmax(tile) {}

  Softmax run();

private:
  AffineExpr getStage(Int round) { return (round % kStages).below(kStages); }
  Value isWarpLeader() { return Team(b, kWarpThreads).isLeader(); }

  void fetch(Int round);
  void release(Int round);
  void refill(Int round);
  void loadQueries();
  AsyncProduct startScores(Int round);
  AsyncProduct startOutput(Int round, const Lanes &weights);
  Lanes weigh(Fragments &scores, Int round);
  Lanes toOperands(Fragments &weights);
  Lanes attend();

  KernelBuilder &b;
  Tile &tile;
  Stream keys, values;
  Barriers filled, emptied;
  Softmax softmax;
  Lanes queries;
};

} // namespace

void WarpgroupLoop::fetch(Int round) {
  Value hasKeys = round < tile.steps;
  Value hasValues = b.both(0 < round, round <= tile.steps);
  AffineExpr stage = getStage(round);
  b.when(b.less(b.getThread(), b.space.constant(1)), [&] {
    Int none(b, b.space.constant(0));
    filled.expect(stage, select(hasKeys, keys.getStageBytes(), none) +
                             select(hasValues, values.getStageBytes(), none));
  });
  b.when(isWarpLeader(), [&] {
    Value barrier = filled.address(stage);
    b.when(hasKeys, [&] { keys.fetch(round, stage, barrier); });
    b.when(hasValues, [&] { values.fetch(round - 1, stage, barrier); });
  });
  b.syncWarp();
}

void WarpgroupLoop::release(Int round) {
  b.when(isWarpLeader(), [&] { emptied.arrive(getStage(round)); });
  b.syncWarp();
}

/// Gives the round's stage to its next round, once all warps have released it.
void WarpgroupLoop::refill(Int round) {
  b.when(round + kStages <= tile.steps, [&] {
    emptied.await(getStage(round), round / kStages);
    fetch(round + kStages);
  });
}

void WarpgroupLoop::loadQueries() {
  // They are read once, so they need no padding.
  int64_t features = getPaddedFeatures(tile.batch.query);
  SharedMatrix staged{b.allocateShared(tile.batch.query.getType(),
                                       tile.tiling.getRows() * features),
                      features};
  stageQueries(tile, staged);
  b.commitCopies();
  b.awaitCopies(0);
  b.barrier();
  staged = staged.fromRow(b, tile.getWarpRow());
  for (int64_t k = 0; k < features; k += 16)
    queries.append(loadLeftOperand(b, staged, 0, k));
}

AsyncProduct WarpgroupLoop::startScores(Int round) {
  return {b,
          Fragments(tile.tiling.warpRows, kKeys, nullptr),
          false,
          queries,
          keys.getStage(getStage(round)),
          /*transposesRhs=*/true};
}

AsyncProduct WarpgroupLoop::startOutput(Int round, const Lanes &weights) {
  return {b,
          softmax.output,
          true,
          weights,
          values.getStage(getStage(round)),
          /*transposesRhs=*/false};
}

Lanes WarpgroupLoop::weigh(Fragments &scores, Int round) {
  tile.score(scores, round);
  return softmax.weigh(tile, scores);
}

Lanes WarpgroupLoop::toOperands(Fragments &weights) {
  Lanes operands;
  for (int64_t k = 0; k < kKeys; k += 16)
    operands.append(roundToLeftOperand(
        b, weights, getElementTypeOrSelf(tile.batch.value), 0, k));
  return operands;
}

Lanes WarpgroupLoop::attend() {
  Int start(b, b.space.constant(0));
  fenceAsyncProxy(b);
  b.barrier();
  for (int64_t first = 0; first < kStages; ++first)
    b.when(first <= tile.steps, [&] { fetch(start + first); });
  loadQueries();

  auto awaitValues = [&](Int current) {
    filled.await(getStage(current), current / kStages);
    values.clearDeadRows(current - 1, getStage(current));
  };
  auto carry = [&](Fragments &weights) {
    Lanes state = softmax.pack();
    state.append(toOperands(weights));
    return state;
  };

  filled.await(getStage(start), start);
  Fragments first = startScores(start).await(0);
  release(start);
  weigh(first, start);

  auto overlap = [&](Value iteration, const Lanes &state) {
    Int current = Int(b, iteration) + 1;
    Lanes weights = softmax.unpack(state);
    awaitValues(current);
    AsyncProduct products = startScores(current);
    AsyncProduct output = startOutput(current, weights);
    Fragments scores = products.await(1);
    Lanes factors = weigh(scores, current);
    // ptxas moves a wait to the top of its basic block. The branches of the
    // refill keep this one below the softmax.
    scores.values = pin(b, scores.values);
    refill(current - 1);
    softmax.output = output.await(0);
    release(current);
    softmax.rescale(b, factors);
    return carry(scores);
  };
  Lanes state = b.loop((tile.steps - 1).get(b), carry(first), overlap);

  Lanes weights = softmax.unpack(state);
  awaitValues(tile.steps);
  softmax.output = startOutput(tile.steps, weights).await(0);
  b.barrier();
  return softmax.pack();
}

Softmax WarpgroupLoop::run() {
  Lanes nothing = softmax.pack();
  softmax.unpack(b.choose(
      0 < tile.steps, [&] { return attend(); }, [&] { return nothing; }));
  return softmax;
}

Softmax xopt::runWarpgroupLoop(Tile &tile) { return WarpgroupLoop(tile).run(); }
