// Which elements of a tensor an op reads or writes. Windows are compared in
// index space: q, k and v of one projection interleave in memory, but never
// overlap.

#ifndef XOPT_DIALECT_XOPT_WINDOWS_H
#define XOPT_DIALECT_XOPT_WINDOWS_H

#include "xopt/Dialect/Xopt/Views.h"

namespace mlir::xopt {

/// The elements at `position`, as its dims range over `extents`.
struct Window {
  Exprs extents;
  AffineExpr position;

  static Window whole(Value tensor);
  static Window of(ViewOp view);
  static Window of(ScatterOp scatter);
};
using Windows = SmallVector<Window, 1>;

/// These may name more elements than are touched. `result` is a tied result.
Windows getReadWindows(OpOperand &use);
Windows getWrittenWindows(Value result);

/// Whether the two are known to share no element of a tensor with these sizes.
bool areDisjoint(ArrayRef<Window> a, ArrayRef<Window> b,
                 ArrayRef<AffineExpr> sizes);

/// If `outer` is known to hold all of `inner`: the dims of `outer` that give
/// each element of `inner`. If `outer` covers its whole tensor, no range needs
/// a proof.
std::optional<Exprs> locate(const Window &inner, const Window &outer,
                            bool coversAll = false);

/// A range of coordinates in each dimension.
struct Box {
  Exprs starts, sizes;

  /// A box around what is both read and written of a tensor with these sizes.
  static Box around(ArrayRef<Window> read, ArrayRef<Window> written,
                    ArrayRef<AffineExpr> sizes);
};

/// The view of a box.
Value createSlice(OpBuilder &builder, Location loc, Value source,
                  const Box &box);

} // namespace mlir::xopt

#endif // XOPT_DIALECT_XOPT_WINDOWS_H
