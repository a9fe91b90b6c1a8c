#ifndef XOPT_LIB_KERNELS_ATTENTION_WORK_H
#define XOPT_LIB_KERNELS_ATTENTION_WORK_H

#include "Batch.h"

namespace mlir::xopt {

/// What one block does: for one kv head, a tile of a request's rows against one
/// of `splits` parts of its keys.
struct Work {
  Request request;
  AffineExpr kvHead;
  Int tile, split, splits;
  /// If there are several parts: the first of their places in the scratch.
  Int slot;
};

/// Divides a batch among blocks. The sizes of requests are data, so the grid is
/// an upper bound, and each block works out for itself what falls to it.
///
/// The keys of a request are split if they are more than twice a fair share:
/// the keys of all tiles, over the blocks that the chip runs at once.
class WorkList {
public:
  struct Shape {
    /// The rows of a tile, for a request with more than one fragment of them.
    int64_t tileRows;
    int64_t residentBlocks;
    /// The fewest keys of a part, for a request with one fragment of rows.
    int64_t leastKeys;
  };

  /// Sets the number of blocks.
  WorkList(KernelBuilder &b, Batch &batch, Shape shape);

  /// How many blocks can have a part of a split request.
  int64_t getSlots() const { return slots; }

  /// Runs `body` if this block has work.
  void whenAssigned(function_ref<void(const Work &)> body);

private:
  /// What a request asks for. An item is a tile of one kv head.
  struct Demand {
    Int items, keys, leastKeys;
  };

  int64_t countSlots();
  Int countTiles(const Request &request);
  Demand measure(Int index);
  Lanes search();
  Lanes divideEvenly();

  KernelBuilder &b;
  Batch &batch;
  Shape shape;
  int64_t slots;
  Int block;
};

} // namespace mlir::xopt

#endif // XOPT_LIB_KERNELS_ATTENTION_WORK_H
