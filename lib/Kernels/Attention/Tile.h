#ifndef XOPT_LIB_KERNELS_ATTENTION_TILE_H
#define XOPT_LIB_KERNELS_ATTENTION_TILE_H

#include "../TensorCores.h"
#include "Work.h"

namespace mlir::xopt {

/// How a block's warps divide a tile's rows, and the keys of one step.
struct Tiling {
  int64_t getRows() const { return rowWarps * warpRows; }
  int64_t getKeys() const { return keyWarps * warpKeys; }

  int64_t rowWarps, warpRows;
  int64_t keyWarps, warpKeys;
};

/// The head size of a tensor, rounded up for the tensor cores.
int64_t getPaddedFeatures(Value tensor);

/// A block's rows, and the keys that they see. A query's heads are adjacent
/// rows. Steps take the keys in aligned runs.
class Tile {
public:
  /// All threads of the block must get here.
  Tile(KernelBuilder &b, Evaluator &evaluator, Batch &batch, const Work &work,
       Tiling tiling);

  /// Past the tile's last row, this repeats that one.
  Row getRow(AffineExpr row);
  AffineExpr getFirstKey(Int step);
  /// Whether `range` holds all keys of a step.
  Value holdsStep(KeyRange range, Int step);

  /// This warp's first row, and its first key within a step.
  AffineExpr getWarpRow() {
    return b.getWarp() % tiling.rowWarps * tiling.warpRows;
  }
  AffineExpr getKeyWarp() { return b.getWarp().floorDiv(tiling.rowWarps); }

  /// Turns a warp's products of queries and keys into scores, which still have
  /// to be multiplied by `getScoreUnit`.
  void score(Fragments &products, Int step);
  double getScoreUnit() const;

  KernelBuilder &b;
  Evaluator &evaluator;
  Batch &batch;
  const Work &work;
  const Tiling tiling;
  /// How many of the tile's rows exist.
  Int rows;
  /// A range around all keys that any row sees.
  KeyRange live;
  Int steps;

private:
  bool defersScale() const;
  void addBias(Fragments &scores, AffineExpr firstKey);
  void mask(Fragments &scores, AffineExpr firstKey);

  Int firstRow, firstStep;
  /// The keys that every row sees.
  KeyRange common;
  /// For each of this thread's rows.
  SmallVector<KeyRange> ranges;
  Value needsBias;
};

} // namespace mlir::xopt

#endif // XOPT_LIB_KERNELS_ATTENTION_TILE_H
