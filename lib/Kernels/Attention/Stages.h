// The stages of an attention kernel, in order. All threads of a block run each.

#ifndef XOPT_LIB_KERNELS_ATTENTION_STAGES_H
#define XOPT_LIB_KERNELS_ATTENTION_STAGES_H

#include "Softmax.h"

namespace mlir::xopt {

/// These start to bring rows into shared memory, where they are once the
/// thread's copies have landed. Rows that nobody needs, which may hold NaN or
/// not exist, and the padding of each row become zeros.
void stageQueries(Tile &tile, const SharedMatrix &dest);
/// Without a `dest`, the rows go only as far as the L2 cache.
void stageKeys(Tile &tile, Value tensor, Int step, const SharedMatrix *dest);

/// How many steps of keys or values `runWarpLoop` can hold in so many bytes of
/// shared memory. It needs two.
int64_t countRingSlots(const Batch &batch, const Tiling &tiling, int64_t bytes);

/// Sums over the tile's steps with `mma.sync` and `cp.async`.
Softmax runWarpLoop(Tile &tile, int64_t sharedBytes);

/// The tiling of `runWarpgroupLoop`, if it can run the batch.
std::optional<Tiling> getWarpgroupTiling(const Batch &batch);

/// Sums over the tile's steps with wgmma and TMA.
Softmax runWarpgroupLoop(Tile &tile);

/// The floats that one row of partial sums takes.
int64_t getPartialStride(const Batch &batch);

/// Merges the sums of the warps, then those of the blocks that split the keys,
/// and stores the results. `scratch` is null if the keys are never split.
void mergeAndStore(Tile &tile, Softmax softmax, const Scratch *scratch,
                   int64_t slotRows);

} // namespace mlir::xopt

#endif // XOPT_LIB_KERNELS_ATTENTION_STAGES_H
