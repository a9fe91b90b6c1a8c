// The stages of a kernel of products. All threads of a block run each.

#ifndef XOPT_LIB_KERNELS_PRODUCTS_STAGES_H
#define XOPT_LIB_KERNELS_PRODUCTS_STAGES_H

#include "../Team.h"
#include "Tile.h"

namespace mlir::xopt::products {

/// Turns sums into roots. A team takes each vector, and its threads take runs
/// of the unit's items. If several blocks have sums of a unit, they leave them
/// in the scratch, and the last to arrive goes on.
class Epilogue {
public:
  explicit Epilogue(Tile &tile);

  /// Loads now what the roots need besides the sums.
  void prefetch();
  void run(const Sums &sums);

private:
  Value read(const Sums &sums, AffineExpr vector, size_t stream,
             AffineExpr item);
  void share(const Sums &own, const Sums &shared);
  void define(const Sums &sums);
  Value reduce(const EpilogueTrace::Row &row);
  void defineRow(const EpilogueTrace::Row &row, Value total);
  void storeTotals();
  void storeColumns();
  void finish(const Sums &sums);

  KernelBuilder &b;
  Evaluator &evaluator;
  Tile &tile;
  const ProductSection &section;
  int64_t length;
  Team team;
  /// The thread's items, and for each run of `length` whether it counts. One
  /// that does not repeats the last.
  Exprs items;
  SmallVector<Value> isActive;
  std::optional<EpilogueTrace> needs;
  DenseMap<std::pair<Value, AffineExpr>, Lanes> loaded;
};

/// These leave the tile's sums in shared memory: of one vector with plain
/// multiply-adds, and of several with tensor cores.
Sums runMatvec(Tile &tile, Epilogue &epilogue);
Sums runMatmul(Tile &tile);

} // namespace mlir::xopt::products

#endif // XOPT_LIB_KERNELS_PRODUCTS_STAGES_H
