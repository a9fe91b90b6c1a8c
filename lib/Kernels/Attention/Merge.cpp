// Partial sums are merged in a fixed order: a block's warps through shared
// memory, and blocks through the scratch, by whichever finishes last.

#include "../Team.h"
#include "Stages.h"

#include <cmath>

using namespace mlir;
using namespace mlir::xopt;

/// After its features, a row holds its greatest score and its total. The rest
/// of the padding spreads a warp's stores over the banks.
int64_t xopt::getPartialStride(const Batch &batch) {
  return getPaddedFeatures(batch.value) + 8;
}

namespace {

/// Some adjacent features of one row, summed over some of the keys.
struct Partial {
  static Partial unpack(const Lanes &lanes) {
    return {lanes[0], lanes[1], Lanes(llvm::drop_begin(lanes, 2))};
  }
  Lanes pack() const {
    Lanes lanes{greatest, total};
    lanes.append(features);
    return lanes;
  }

  Value greatest, total;
  Lanes features;
};

class Merger {
public:
  explicit Merger(Tile &tile)
      : b(tile.b), tile(tile), batch(tile.batch),
        features(getSizes(batch.result).back()),
        padded(getPaddedFeatures(batch.value)), stride(getPartialStride(batch)),
        rows(tile.tiling.getRows()) {}

  void run(Softmax softmax, const Scratch *scratch, int64_t slotRows);

private:
  /// A run of `width` features, from `column` on.
  struct Run {
    AffineExpr row, column;
    int64_t width;
  };

  Memory spill(Softmax &softmax);
  void forEachRun(int64_t width, function_ref<void(Run)> body);
  Partial load(const Memory &memory, AffineExpr firstRow, Run run);
  void store(const Memory &memory, AffineExpr firstRow, Run run,
             const Partial &partial);
  Partial merge(ArrayRef<Partial> parts);
  void finish(Run run, const Partial &sums);
  void mergeSplits(const Scratch &scratch, int64_t slotRows);

  KernelBuilder &b;
  Tile &tile;
  Batch &batch;
  AffineExpr features;
  int64_t padded, stride, rows;
};

} // namespace

/// Stores the tile's rows once for each warp that had its own keys.
Memory Merger::spill(Softmax &softmax) {
  Memory memory =
      b.allocateShared(b.getF32Type(), tile.tiling.keyWarps * rows * stride);
  Team team(b, Fragments::kThreadsPerRow);
  Lanes totals = team.reduce(ReduceKind::Sum, softmax.totals);
  Fragments &output = softmax.output;
  for (int64_t row = 0; row < output.getOwnRows(); ++row) {
    AffineExpr start = (tile.getKeyWarp() * rows + tile.getWarpRow() +
                        Fragments::getRow(b, row)) *
                       stride;
    for (int64_t column = 0; column < output.getOwnColumns(); column += 2)
      b.store(memory,
              b.consecutive(start + Fragments::getFirstColumn(b) +
                                Fragments::getColumnOffset(column),
                            2),
              {output.at(row, column), output.at(row, column + 1)});
    b.when(team.isLeader(), [&] {
      b.store(memory, b.consecutive(start + padded, 2),
              {softmax.greatest[row], totals[row]});
    });
  }
  b.barrier();
  return memory;
}

void Merger::forEachRun(int64_t width, function_ref<void(Run)> body) {
  width = fitWidth(width, features);
  int64_t runs = estimate(features) / width;
  Int count = tile.rows * runs;
  b.loop(ceilDiv(count, b.getThreads()).get(b), {},
         [&](Value pass, const Lanes &) {
           Int item = Int(b, pass) * b.getThreads() + Int(b, b.getThread());
           b.when(item < count, [&] {
             body({(item / runs).below(rows), (item % runs).below(runs) * width,
                   width});
           });
           return Lanes();
         });
}

Partial Merger::load(const Memory &memory, AffineExpr firstRow, Run run) {
  AffineExpr start = (firstRow + run.row) * stride;
  Exprs offsets = b.consecutive(start + padded, 2);
  offsets.append(b.consecutive(start + run.column, run.width));
  return Partial::unpack(b.load(memory, offsets));
}

void Merger::store(const Memory &memory, AffineExpr firstRow, Run run,
                   const Partial &partial) {
  AffineExpr start = (firstRow + run.row) * stride;
  b.store(memory, b.consecutive(start + run.column, run.width),
          partial.features);
  b.when(b.less(run.column, b.space.constant(1)), [&] {
    b.store(memory, b.consecutive(start + padded, 2),
            {partial.greatest, partial.total});
  });
}

Partial Merger::merge(ArrayRef<Partial> parts) {
  if (parts.size() == 1)
    return parts.front();
  Partial sums{parts[0].greatest, b.f32(0),
               Lanes(parts[0].features.size(), b.f32(0))};
  for (const Partial &part : parts.drop_front())
    sums.greatest = b.combine(ReduceKind::Max, sums.greatest, part.greatest);
  Weigher weigh(tile, sums.greatest);
  for (const Partial &part : parts) {
    Value weight = weigh(part.greatest);
    sums.total = b.fma(weight, part.total, sums.total);
    for (auto [sum, feature] : llvm::zip(sums.features, part.features))
      sum = b.fma(weight, feature, sum);
  }
  return sums;
}

void Merger::finish(Run run, const Partial &sums) {
  Exprs at = batch.locateRow(tile.work.request, tile.getRow(run.row));
  at.push_back(run.column);
  Exprs positions =
      b.consecutive(getElement(b.space, batch.result, at).position, run.width);
  Value factor = b.div(b.f32(1), sums.total);
  Value seesNothing = b.isEqual(sums.total, b.f32(0));
  for (auto [position, sum] : llvm::zip(positions, sums.features)) {
    Value mean = b.mul(sum, factor);
    if (batch.isSafe)
      mean = b.select(seesNothing, b.f32(0), mean);
    tile.evaluator.define({batch.result, position},
                          b.round(mean, batch.result.getType()));
  }
  tile.evaluator.store(
      Evaluator::Store{tile.evaluator.getKernel().roots.front(), positions});
}

void Merger::mergeSplits(const Scratch &scratch, int64_t slotRows) {
  // The loads of so many parts are in flight together.
  constexpr int64_t kPartsAtOnce = 16;
  const Work &work = tile.work;
  forEachRun(4, [&](Run run) {
    auto addParts = [&](Value iteration, const Lanes &state) {
      SmallVector<Partial> parts{Partial::unpack(state)};
      for (int64_t i = 0; i < kPartsAtOnce; ++i) {
        Int split = Int(b, iteration) * kPartsAtOnce + i;
        Int slot = work.slot + min(split, work.splits - 1);
        Partial &part = parts.emplace_back(
            load(scratch.floats, slot.below(kMostPositions) * slotRows, run));
        part.greatest =
            b.select(split < work.splits, part.greatest, b.f32(-INFINITY));
      }
      return merge(parts).pack();
    };
    Partial none{b.f32(-INFINITY), b.f32(0), Lanes(run.width, b.f32(0))};
    finish(run,
           Partial::unpack(b.loop(ceilDiv(work.splits, kPartsAtOnce).get(b),
                                  none.pack(), addParts)));
  });
}

void Merger::run(Softmax softmax, const Scratch *scratch, int64_t slotRows) {
  const Work &work = tile.work;
  Memory spilled = spill(softmax);
  Value isSplit = scratch ? 1 < work.splits : nullptr;
  // A few rows are cut finer, so that more threads have a run.
  forEachRun(tile.tiling.keyWarps > 1 ? 4 : 8, [&](Run run) {
    SmallVector<Partial> parts;
    for (int64_t warp = 0; warp < tile.tiling.keyWarps; ++warp)
      parts.push_back(load(spilled, b.space.constant(warp * rows), run));
    Partial sums = merge(parts);
    if (!scratch)
      return finish(run, sums);
    b.when(b.negate(isSplit), [&] { finish(run, sums); });
    b.when(isSplit, [&] {
      AffineExpr slot = (work.slot + work.split).below(kMostPositions);
      store(scratch->floats, slot * slotRows, run, sums);
    });
  });
  if (!scratch)
    return;
  b.when(isSplit, [&] {
    Value isLast = b.arriveLast(
        scratch->counters, work.slot.below(kMostPositions), work.splits.get(b));
    b.when(isLast, [&] { mergeSplits(*scratch, slotRows); });
  });
}

void xopt::mergeAndStore(Tile &tile, Softmax softmax, const Scratch *scratch,
                         int64_t slotRows) {
  Merger(tile).run(std::move(softmax), scratch, slotRows);
}
