#ifndef XOPT_LIB_KERNELS_ATTENTION_SOFTMAX_H
#define XOPT_LIB_KERNELS_ATTENTION_SOFTMAX_H

#include "Tile.h"

namespace mlir::xopt {

/// The weights of scores, relative to the greatest of their row.
class Weigher {
public:
  Weigher(const Tile &tile, Value greatest);
  Value operator()(Value score) const;

private:
  KernelBuilder &b;
  Value shift, unit;
};

/// A warp's softmax-weighted sums so far, relative to each row's greatest score
/// so far.
struct Softmax {
  /// The sums of no keys.
  explicit Softmax(const Tile &tile);

  /// For a loop to carry. `unpack` returns the lanes that follow its own.
  Lanes pack() const;
  Lanes unpack(ArrayRef<Value> lanes);

  /// Replaces scores with their weights. Returns the factors with which
  /// `rescale` must bring `output` up to date.
  Lanes weigh(const Tile &tile, Fragments &scores);
  void rescale(KernelBuilder &b, const Lanes &factors);

  /// For each of the thread's rows. A total covers only the thread's columns.
  Lanes greatest, totals;
  Fragments output;
};

} // namespace mlir::xopt

#endif // XOPT_LIB_KERNELS_ATTENTION_SOFTMAX_H
