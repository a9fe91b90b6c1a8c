// Reading through views, and making them.

#ifndef XOPT_DIALECT_XOPT_VIEWS_H
#define XOPT_DIALECT_XOPT_VIEWS_H

#include "xopt/Dialect/Xopt/XoptOps.h"

namespace mlir::xopt {

/// One element of a tensor, named by its row-major position.
struct Element {
  Value tensor;
  AffineExpr position;

  bool operator==(const Element &) const = default;
};

/// The element of `tensor` at the given coordinates.
Element getElement(IndexSpace &space, Value tensor,
                   ArrayRef<AffineExpr> coordinates);

/// The position in its source of the view's element at `position`.
AffineExpr getSourcePosition(IndexSpace &space, ViewOp view,
                             AffineExpr position);

/// The same element, in the first tensor that is not a view.
Element lookThroughViews(IndexSpace &space, Element element);
Value lookThroughViews(Value tensor);

/// The first tensor that is neither a view nor a reinterpretation.
Value getMemory(Value tensor);

/// Whether the view has all of its source's elements, in their order.
bool isReshape(ViewOp view);

/// A view with the given sizes. `select` maps each of its coordinates to the
/// source's coordinates.
Value createView(OpBuilder &builder, Location loc, Value source,
                 ArrayRef<AffineExpr> sizes,
                 function_ref<Exprs(ArrayRef<AffineExpr>)> select);
Value createReshape(OpBuilder &builder, Location loc, Value source,
                    ArrayRef<AffineExpr> sizes);

} // namespace mlir::xopt

#endif // XOPT_DIALECT_XOPT_VIEWS_H
