// Which elements each element is computed from. Fusion decides from this what
// is legal, and code generation follows it, so the two cannot disagree.

#ifndef XOPT_ANALYSIS_READS_H
#define XOPT_ANALYSIS_READS_H

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "xopt/Dialect/Xopt/Views.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"

namespace mlir::xopt {

/// Whether each element comes from the operands' elements at its position.
bool isElementwise(Operation *op);

/// Whether `op` only selects or makes up elements, so repeating it is free.
bool isFree(Operation *op);

/// Whether `op` reduces or scans rows of its first operand.
bool isRowOp(Operation *op);

/// Whether `op` is attention that a kernel runs. Its first operands are the
/// query, the key and the value.
inline bool isAttention(Operation *op) {
  return isa_and_present<AttentionOp, RaggedAttentionOp>(op);
}

/// The operand elements that `element` needs, leaving out a row op's whole row.
/// A rotary embedding reads its input, the partner of that, cos and sin. Not
/// for concats, gathers, scatters, products or attention.
SmallVector<Element> getReads(IndexSpace &space, Element element);

/// For a rotary embedding: 0 at the first element of a pair, 1 at the second.
AffineExpr getPairSide(IndexSpace &space, RotaryEmbeddingOp op,
                       AffineExpr position);
int64_t getPairDistance(RotaryEmbeddingOp op);

/// For a row op: the row that its result's element at `position` belongs to.
AffineExpr getRow(IndexSpace &space, Operation *op, AffineExpr position);

/// A piece of a concat supplies the element if no earlier one does and
/// `remaining` is positive.
struct Piece {
  Element element;
  AffineExpr remaining;
};
/// Leaves out the pieces that cannot supply the element.
SmallVector<Piece> getPieces(IndexSpace &space, tensor::ConcatOp op,
                             AffineExpr position);

/// The position that a gather reads or a scatter writes, for the element of its
/// result or its updates at `position`. `indices` stand for the index values.
AffineExpr getAddressed(IndexSpace &space, Operation *op, AffineExpr position,
                        ArrayRef<AffineExpr> indices);

/// Ops that run as one kernel, and the values that it stores.
struct Kernel {
  SetVector<Operation *> ops;
  SmallVector<Value> roots;

  /// The kernel of a fusion's body, or of a function outlined from one.
  static Kernel of(Block &body);

  bool computes(Value value) const {
    return ops.contains(value.getDefiningOp());
  }

  /// The kernel's ops whose results `values` are, or are computed from.
  SmallVector<Operation *> findProducers(ValueRange values) const;
  /// Whether computing `values` takes `input`.
  bool reads(Value input, ValueRange values) const;
  SmallVector<Operation *> findRowOps(Value value) const {
    return llvm::filter_to_vector(findProducers(value), isRowOp);
  }
};

/// The tensor over whose elements a root is computed: a scatter's updates, or
/// else the root.
Value getDomain(Value root);

/// Collects the elements that a kernel evaluates. It does not look beyond
/// operands, reductions, products and attention.
class Trace {
public:
  Trace(const Kernel &kernel, IndexSpace &space)
      : kernel(kernel), space(space) {}

  void visit(Element element);
  /// Visits what storing one element of a root's domain needs.
  void visitRoot(Value root, AffineExpr position);

  llvm::MapVector<Value, llvm::SmallSetVector<AffineExpr, 2>> positions;
  /// The elements of roots that are stored.
  SmallVector<Element> stores;

private:
  AffineExpr visitIndices(Operation *op, ValueRange indices,
                          ArrayRef<AffineExpr> bounds, AffineExpr position);

  const Kernel &kernel;
  IndexSpace &space;
};

} // namespace mlir::xopt

#endif // XOPT_ANALYSIS_READS_H
