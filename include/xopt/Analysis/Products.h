// What a kernel of products computes, and from which weights.

#ifndef XOPT_ANALYSIS_PRODUCTS_H
#define XOPT_ANALYSIS_PRODUCTS_H

#include "xopt/Analysis/Layout.h"
#include "xopt/Analysis/Reads.h"
#include "llvm/ADT/SmallBitVector.h"

namespace mlir::xopt {

/// Past this many rows, multiply-adds rather than memory set a product's pace.
constexpr int64_t kMaxVectors = 64;

/// A product's right operand, as the one tensor that is streamed from memory.
/// The view's dimensions are the term and the column.
struct Weights : StridedView {
  /// Elementwise ops, such as a cast and a scale, follow the load.
  bool isConverted = false;

  /// Whether adjacent elements are of adjacent columns, rather than terms.
  bool isAcross() const { return layout.strides[0] != 1; }
  int64_t getBytes() const { return getElementBytes(base.getType()); }
};

/// Fails unless the weights lie in aligned runs of 16 bytes.
std::optional<Weights> getWeights(const Kernel &kernel, MatmulOp product);

/// Roots that are computed from the same columns of products. The work comes in
/// `items`. Each covers one column of each root, or two that lie `pairDistance`
/// apart, and has one column of a product for each of `streams`.
struct ProductSection {
  struct Stream {
    MatmulOp product;
    /// The column of a group's first item, where `d0` is the group.
    AffineExpr first;

    bool operator==(const Stream &) const = default;
  };

  AffineExpr getColumn(IndexSpace &space, const Stream &stream,
                       AffineExpr item) const;
  /// How many vectors a root has.
  AffineExpr countVectors(size_t root) const;

  SmallVector<Value> roots;
  /// The dimensions of each root's domain that pick one of the vectors.
  SmallVector<llvm::SmallBitVector> vectorDims;
  SmallVector<Stream> streams;
  int64_t items = 0, pairDistance = 0;
  /// So many items need each other's sums, as in the norm of a head.
  int64_t group = 1;
  /// The roots have one column, which comes from reductions over all items.
  bool isTotal = false;
};

/// What computing a section's roots takes, for some items and one vector.
struct EpilogueTrace {
  /// `addVector` gives the vector among so many, and is by default a new dim.
  EpilogueTrace(IndexSpace &space, const Kernel &kernel,
                const ProductSection &section, ArrayRef<AffineExpr> items,
                function_ref<AffineExpr(AffineExpr)> addVector = nullptr);

  /// An element of a product, with its row and column, and the index of an item
  /// that needs it.
  struct Sum {
    Element element;
    AffineExpr vector, column;
    size_t item;
  };
  /// A row op, the rows of it that are read, and each item's position in its
  /// input.
  struct Row {
    Operation *op;
    llvm::SmallSetVector<AffineExpr, 1> rows;
    Exprs terms;
  };

  Trace trace;
  /// For each root, the positions in its domain, item by item.
  SmallVector<Exprs> positions;
  SmallVector<Sum> sums;
  /// Producers come first.
  SmallVector<Row> rows;
};

/// Fails unless each root has a section. `product` is any of the kernel's.
std::optional<SmallVector<ProductSection, 3>> findSections(const Kernel &kernel,
                                                           MatmulOp product);

} // namespace mlir::xopt

#endif // XOPT_ANALYSIS_PRODUCTS_H
