// Rules for the shapes of tiles. `benchmarks/products.py --sweep` sets them
// beside the best that it finds.

#include "Stages.h"

using namespace mlir;
using namespace mlir::xopt;
using namespace mlir::xopt::products;

static int64_t countColumns(const ProductSchedule &schedule) {
  return llvm::sum_of(schedule.columnsComputed.values());
}

/// Each thread should have one batch of loads. Fewer threads than that would
/// wait for memory twice; more would take registers from the next launch, which
/// could hold its own weights in them.
static Tiling tileForMatvec(const ProductSchedule &schedule,
                            const ProductSection &section,
                            const GenerateKernelsOptions &options) {
  int64_t streams = std::ssize(section.streams);
  int64_t chunks = schedule.depth * schedule.getWeightBytes() / kAccessBytes;
  auto wantsMore = [&](int64_t threads) {
    int64_t loads = llvm::divideCeilSigned(chunks, threads) * streams;
    int64_t blocks = countColumns(schedule) / streams * threads / kBlockThreads;
    if (10 * blocks < 9 * options.multiprocessors)
      return loads >= options.matvecLoads;
    // What each block does once is better spread over several batches.
    bool isCostly = section.isTotal
                        ? blocks >= 4 * options.multiprocessors
                        : schedule.hasPrologue && threads >= kWarpThreads;
    return loads > options.matvecLoads && !isCostly;
  };

  // Eight threads read a whole 128-byte line at a time.
  int64_t threads = options.matvecThreads;
  if (threads == 0)
    for (threads = 8;
         threads < std::min(kBlockThreads, chunks) && wantsMore(threads);)
      threads *= 2;
  int64_t items = kBlockThreads / threads;
  return {section, section.group > 1 ? fitThreads(section.group, items) : items,
          1};
}

static SmallVector<Tiling> tileForMatmul(const ProductSchedule &schedule,
                                         int64_t columns, int64_t splits) {
  SmallVector<Tiling> tilings;
  for (const ProductSection &section : schedule.sections) {
    int64_t streams = std::ssize(section.streams);
    // A tensor core takes 16 columns, in runs of 8.
    int64_t least = streams == 1 ? 16 : 8;
    if (schedule.isAcross())
      least = std::max(least, kAccessBytes / schedule.getWeightBytes());
    int64_t items = fitThreads(
        section.group > 1 ? section.group : section.items, columns / streams);
    tilings.emplace_back(section, std::max(items, least), splits);
  }
  return tilings;
}

/// In clock cycles. A narrow tile reads the vectors more often, and a wide one
/// leaves multiprocessors idle unless the terms are split, which takes a merge.
static double estimateTime(const ProductSchedule &schedule,
                           ArrayRef<Tiling> tilings, int64_t multiprocessors) {
  // Bytes a cycle and multiprocessor: from memory, from L2 while all read it,
  // and from L2 while few do. These follow an H100's specification.
  constexpr double kMemoryRate = 13, kCacheRate = 24, kPeakRate = 36;
  constexpr double kBlockCycles = 300, kMergeCycles = 2500;
  auto real = [](int64_t count) { return static_cast<double>(count); };
  double vectors =
      real(schedule.mostVectors * getElementBytes(schedule.vectors.getType()));
  double depth = real(schedule.depth),
         passes = real(std::ssize(schedule.prologue.rowOps));

  double memory = 0, cache = 0, most = 0, merge = 0;
  int64_t blocks = 0;
  for (auto [section, tiling] : llvm::zip(schedule.sections, tilings)) {
    int64_t run = tiling.items * schedule.getWeightBytes();
    // Memory is slow to give less than a line.
    if (schedule.isAcross())
      run = std::max<int64_t>(run, 128);
    double streams = real(std::ssize(section.streams));
    double weights = real(run) * streams * depth / real(tiling.splits);
    double bytes =
        weights + vectors * depth * (1 / real(tiling.splits) + passes);
    blocks += tiling.getBlocks();
    memory += weights * real(tiling.getBlocks());
    cache += bytes * real(tiling.getBlocks());
    most = std::max(most, bytes);
    if (tiling.getBlocksPerUnit() > 1)
      merge = std::max(merge, kMergeCycles +
                                  4 * streams *
                                      real(tiling.splits * tiling.unitItems *
                                           schedule.mostVectors) /
                                      kPeakRate);
  }
  double rounds = real(llvm::divideCeilSigned(blocks, multiprocessors));
  double busiest = rounds * (most / kPeakRate + kBlockCycles);
  // Weights arrive early, so what must follow the wait counts somewhat more.
  return std::max({memory / kMemoryRate / real(multiprocessors),
                   cache / kCacheRate / real(multiprocessors), busiest}) +
         busiest / 4 + merge;
}

SmallVector<Tiling>
products::chooseTilings(const ProductSchedule &schedule,
                        const GenerateKernelsOptions &options) {
  SmallVector<Tiling> best;
  if (!schedule.usesTensorCores()) {
    for (const ProductSection &section : schedule.sections)
      best.push_back(tileForMatvec(schedule, section, options));
    return best;
  }
  auto choices = [](int64_t given, const SmallVector<int64_t> &all) {
    return given ? SmallVector{given} : all;
  };
  double least = INFINITY;
  for (int64_t splits : choices(options.matmulSplits, {1, 2, 4, 8, 16})) {
    for (int64_t columns : choices(options.matmulColumns, {16, 32, 64, 128})) {
      SmallVector<Tiling> tilings = tileForMatmul(schedule, columns, splits);
      if (double time =
              estimateTime(schedule, tilings, options.multiprocessors);
          time < least) {
        least = time;
        best = tilings;
      }
    }
  }
  return best;
}
