#ifndef XOPT_LIB_KERNELS_PRODUCTS_TILE_H
#define XOPT_LIB_KERNELS_PRODUCTS_TILE_H

#include "../Families.h"

namespace mlir::xopt::products {

/// How a section divides among blocks. A tile is some items over one split of
/// the terms. A unit is the items whose epilogue one block runs: a group, or
/// without groups a tile's.
struct Tiling {
  Tiling(const ProductSection &section, int64_t items, int64_t splits)
      : items(items), splits(splits),
        unitItems(section.group > 1 ? section.group : items),
        parts(llvm::divideCeilSigned(unitItems, items)),
        units(llvm::divideCeilSigned(section.items, unitItems)) {}

  int64_t getBlocksPerUnit() const { return parts * splits; }
  int64_t getBlocks() const { return units * getBlocksPerUnit(); }

  int64_t items, splits;
  /// A unit's items lie in `parts` tiles.
  int64_t unitItems, parts, units;
};

/// One for each section.
SmallVector<Tiling> chooseTilings(const ProductSchedule &schedule,
                                  const GenerateKernelsOptions &options);

/// The f32 sums of some items in memory. Each is the total of `parts` values.
struct Sums {
  AffineExpr getOffset(AffineExpr part, AffineExpr vector, size_t stream,
                       AffineExpr item) const {
    return (part * vectors + vector) * vectorStride + int64_t(stream) * items +
           item;
  }
  int64_t getSize() const { return parts * vectors * vectorStride; }

  int64_t parts, vectors, items, vectorStride;
  Memory memory = {};
};

/// The weights of one column of a product.
struct WeightColumn {
  AffineExpr getOffset(AffineExpr term) const {
    return weights.offset + term * weights.layout.strides[0] +
           column * weights.layout.strides[1];
  }

  MatmulOp product;
  const Weights &weights;
  const Memory &memory;
  AffineExpr column;
};

/// One block's work.
class Tile : public KernelContext {
public:
  Tile(KernelContext context, const ProductSchedule &schedule,
       const ProductSection &section, Tiling tiling, AffineExpr block);

  /// The first item of the unit's `run`-th run of `length`. Past the last, this
  /// repeats that one.
  AffineExpr getUnitItem(AffineExpr run, int64_t length);
  /// The same, counted from the tile's first item.
  WeightColumn getWeights(size_t stream, AffineExpr run, int64_t length = 1);

  /// The product's operand, given what was loaded for the terms from `first`
  /// on.
  Lanes convert(const WeightColumn &column, AffineExpr first,
                const Lanes &loaded);

  const ProductSchedule &schedule;
  const ProductSection &section;
  const Tiling tiling;
  AffineExpr unit, part, split;
};

} // namespace mlir::xopt::products

#endif // XOPT_LIB_KERNELS_PRODUCTS_TILE_H
