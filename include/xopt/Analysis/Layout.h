// Where a tensor's elements lie, once it is in memory.

#ifndef XOPT_ANALYSIS_LAYOUT_H
#define XOPT_ANALYSIS_LAYOUT_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "xopt/Dialect/Xopt/Views.h"

namespace mlir::xopt {

/// The widest access, and the alignment of every buffer not marked otherwise.
constexpr int64_t kAccessBytes = 16;

struct Layout {
  Exprs sizes;
  /// A dimension of size 1 has its row-major stride, so that `==` is exact.
  Exprs strides;
  bool aligned = true;

  /// Row-major if `strides` is empty.
  static Layout get(Type type, ArrayRef<AffineExpr> strides = {},
                    bool aligned = true);

  /// As the attributes of a function's argument.
  DictionaryAttr toAttr(MLIRContext *context) const;

  /// The same memory with elements of `to` bytes instead of `from`, if the last
  /// dimension allows it.
  std::optional<Layout> reinterpret(int64_t from, int64_t to) const;

  bool isRowMajor() const { return strides == getRowMajorStrides(sizes); }

  /// The offset, in elements, of the element at `position`.
  AffineExpr getOffset(IndexSpace &space, AffineExpr position) const;

  /// The dimensions, from the longest stride to the shortest.
  SmallVector<unsigned> getMemoryOrder() const;

  bool operator==(const Layout &) const = default;
};

/// The layout that `tensor` has, or would be given.
Layout getLayout(Value tensor);

/// Fails if the op cannot share its source's memory.
std::optional<Layout> getReinterpretedLayout(ReinterpretOp op);

/// These set and check `kLayoutsAttr`.
void recordLayouts(Operation *op);
LogicalResult verifyRecordedLayouts(Operation *op);

/// The layout that a function promises for one of its results.
Layout getResultLayout(func::FuncOp function, unsigned index);

/// The strides that a call or the function's caller expects of an operand.
std::optional<Layout> getRequiredLayout(OpOperand &use);

/// The argument in which the function stores this operand of its return.
BlockArgument getUpdatedArgument(OpOperand &use);

/// The arguments in which the function stores results.
DenseSet<Value> getUpdatedArguments(func::FuncOp function);

/// A tensor described as strides over the memory of `base`.
struct StridedView {
  Value base;
  AffineExpr offset;
  Layout layout;
};
std::optional<StridedView> getStridedView(Value tensor);
/// The same for `element`, as a function of the space's only dims, which are
/// the coordinates in a tensor of type `shape`.
std::optional<StridedView> getStridedView(IndexSpace &space, Element element,
                                          Type shape);

/// Whether `tensor` is a view that has its source's memory exactly.
bool isAlias(Value tensor);

/// Whether BLAS can read `matrix` where it lies.
bool isBlasCompatible(Value matrix);

} // namespace mlir::xopt

#endif // XOPT_ANALYSIS_LAYOUT_H
