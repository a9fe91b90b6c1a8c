// The steps of `xopt-fuse`, in order.

#ifndef XOPT_LIB_TRANSFORMS_FUSE_CLUSTERS_H
#define XOPT_LIB_TRANSFORMS_FUSE_CLUSTERS_H

#include "xopt/Analysis/Layout.h"
#include "xopt/Analysis/Schedule.h"

#include <list>

namespace mlir::xopt {

/// A kernel to be. Its ops are still in the function, and may be in other
/// clusters too.
struct Cluster {
  Kernel kernel;
  /// The kernel runs where this op stands.
  Operation *anchor;

  /// The values that the kernel needs in memory.
  SetVector<Value> getInputs() const;
};

struct Clustering {
  /// In the order of their anchors.
  std::list<Cluster> clusters;
  /// The ops that stay in the function.
  DenseSet<Operation *> kept;
};

/// Makes explicit each copy that a layout forces, and records the layouts of
/// updates.
void prepareBoundaries(func::FuncOp program);

/// A product of more rows than `mostRows` stays a library call.
Clustering growClusters(func::FuncOp program, int64_t mostRows);
void mergeClusters(func::FuncOp program, Clustering &clustering);

} // namespace mlir::xopt

#endif // XOPT_LIB_TRANSFORMS_FUSE_CLUSTERS_H
