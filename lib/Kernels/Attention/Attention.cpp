// The attention family. A block takes a tile of rows that share a kv head, and
// walks the keys that they see with an online softmax.
//
// A request with few rows, such as a decode step, gets a small tile, and the
// warps divide its keys. Any other gets large tiles, and the warps divide the
// rows. One kernel holds both, unless the sizes rule one out.

#include "../Families.h"
#include "Stages.h"

using namespace mlir;
using namespace mlir::xopt;

namespace {
/// What a block takes of a multiprocessor.
struct Footprint {
  int64_t warps, sharedBytes, blocksPerMultiprocessor;
};
} // namespace

/// Every GPU from sm_80 on allows 99 KB, and sm_90 227 KB. The last kilobyte is
/// for what is not a tile.
constexpr Footprint kWarpFootprint{4, 98 << 10, 2};
constexpr Footprint kWarpgroupFootprint{8, 226 << 10, 1};

static Tiling chooseSmallTiling(const Batch &batch, Footprint footprint) {
  // A warp's part of a step, in bytes and in keys.
  constexpr int64_t kBytes = 4096, kMostKeys = 32;
  Type type = batch.query.getType();
  int64_t features =
      std::max(getPaddedFeatures(batch.key), getPaddedFeatures(batch.value));
  int64_t keys =
      std::bit_floor<uint64_t>(kBytes / getElementBytes(type) / features);
  return {1, kFragmentRows, footprint.warps,
          std::clamp(keys, getMmaDepth(type), kMostKeys)};
}

static Tiling chooseLargeTiling(const Batch &batch, Footprint footprint) {
  // A warp with 32 rows reads the keys half as often, if it has the registers.
  constexpr int64_t kMostSums = 160;
  bool isF32 = getElementTypeOrSelf(batch.query).isF32();
  Tiling tiling{footprint.warps, kFragmentRows, 1, isF32 ? 32 : 64};
  int64_t features = getPaddedFeatures(batch.value);
  if (!isF32 && !batch.bias && features <= 128 &&
      getPaddedFeatures(batch.key) <= 128 &&
      estimate(batch.mostQueries * batch.group) > tiling.getRows())
    tiling.warpRows *= 2;
  auto countSums = [&] {
    return tiling.warpRows * (features + tiling.warpKeys) / kWarpThreads;
  };
  while (countSums() > kMostSums ||
         countRingSlots(batch, tiling, footprint.sharedBytes) < 2)
    tiling.warpKeys /= 2;
  return tiling;
}

void xopt::emitKernel(KernelContext context,
                      const AttentionSchedule &schedule) {
  KernelBuilder &b = context.b;
  b.setLoc(schedule.op->getLoc());
  std::unique_ptr<Batch> batch =
      Batch::create(b, context.evaluator, schedule.op);
  AffineExpr mostRows = getRows(schedule.op);
  AffineExpr fragment = b.space.constant(kFragmentRows);
  bool hasLarge =
      getMostRows(schedule.op).value_or(kFragmentRows + 1) > kFragmentRows;
  bool hasSmall = !batch->isUniform || !b.space.isLess(fragment, mostRows);

  std::optional<Tiling> warpgroups;
  if (hasLarge && context.options.attentionWgmma)
    warpgroups = getWarpgroupTiling(*batch);
  Footprint footprint = warpgroups ? kWarpgroupFootprint : kWarpFootprint;
  b.setThreads(footprint.warps * kWarpThreads);
  Tiling small = chooseSmallTiling(*batch, footprint);
  Tiling large = warpgroups ? *warpgroups
                 : hasLarge ? chooseLargeTiling(*batch, footprint)
                            : small;

  WorkList list(
      b, *batch,
      {large.getRows(),
       context.options.multiprocessors * footprint.blocksPerMultiprocessor,
       context.options.attentionSplitKeys});
  std::optional<Scratch> scratch;
  if (int64_t slots = list.getSlots())
    scratch = b.addScratch(
        {slots * large.getRows() * getPartialStride(*batch), slots});

  auto attend = [&](const Work &work, const Tiling &tiling, bool usesWgmma) {
    b.withSharedScope([&] {
      Tile tile(b, context.evaluator, *batch, work, tiling);
      std::optional<Softmax> sums;
      b.withSharedScope([&] {
        sums = usesWgmma ? runWarpgroupLoop(tile)
                         : runWarpLoop(tile, footprint.sharedBytes);
      });
      mergeAndStore(tile, *sums, scratch ? &*scratch : nullptr,
                    large.getRows());
    });
  };
  b.when(b.less(b.space.constant(0), getNumElements(batch->result)), [&] {
    b.check(b.less(mostRows, b.space.constant(kMostPositions)),
            "attention takes fewer than 2^29 queries for each kv head");
    list.whenAssigned([&](const Work &work) {
      Value isSmall =
          work.request.queries * Int(b, batch->group) <= kFragmentRows;
      if (hasSmall)
        b.when(hasLarge ? isSmall : nullptr,
               [&] { attend(work, small, false); });
      if (hasLarge)
        b.when(hasSmall ? b.negate(isSmall) : nullptr,
               [&] { attend(work, large, warpgroups.has_value()); });
    });
  });
}
