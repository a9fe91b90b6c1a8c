// Integer arithmetic on sizes and indices. Sizes are expressions of symbols,
// which are never negative; indices also use dims, each of which has a range.

#ifndef XOPT_SUPPORT_INDEXSPACE_H
#define XOPT_SUPPORT_INDEXSPACE_H

#include "mlir/IR/AffineExpr.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/Support/SaveAndRestore.h"

#include <optional>

namespace mlir::xopt {

using Exprs = SmallVector<AffineExpr>;

/// A set of dims, with what follows from their ranges. Every expression that
/// it returns is in normal form, so `==` finds most equal ones. `!=` proves
/// nothing.
class IndexSpace {
public:
  /// The spaces that this thread makes while a memo lives share what they find,
  /// as far as their dims are the same. They must not outlive it.
  class Memo {
  public:
    Memo();

  private:
    friend IndexSpace;
    llvm::SaveAndRestore<Memo *> restore;
    /// A signature stands for a list of extents: a shorter list's, and one
    /// more.
    DenseMap<std::pair<unsigned, AffineExpr>, unsigned> signatures;
    DenseMap<std::pair<unsigned, AffineExpr>, AffineExpr> normalForms;
  };

  explicit IndexSpace(MLIRContext *context);

  /// Adds the next dim, which takes values in `[0, extent)`.
  AffineExpr addDim(AffineExpr extent);
  Exprs addDims(ArrayRef<AffineExpr> extents);

  unsigned getNumDims() const { return extents.size(); }

  AffineExpr constant(int64_t value) const {
    return getAffineConstantExpr(value, context);
  }

  AffineExpr simplify(AffineExpr expr);

  /// Replaces each dim `i` of `expr`, which are not this space's dims, with
  /// `values[i]`.
  AffineExpr substitute(AffineExpr expr, ArrayRef<AffineExpr> values);

  /// The sum of `indices[i] * strides[i]`.
  AffineExpr dot(ArrayRef<AffineExpr> indices, ArrayRef<AffineExpr> strides);

  /// Converts coordinates to a position in row-major order, and back.
  AffineExpr linearize(ArrayRef<AffineExpr> indices,
                       ArrayRef<AffineExpr> sizes);
  Exprs delinearize(AffineExpr position, ArrayRef<AffineExpr> sizes);

  /// These return false for whatever they cannot prove.
  bool isNonNegative(AffineExpr expr);
  bool isLess(AffineExpr lhs, AffineExpr rhs) {
    return isNonNegative(rhs - lhs - 1);
  }
  bool isMultiple(AffineExpr expr, int64_t factor) {
    return simplify(expr % factor) == 0;
  }

  /// The least and greatest value of an expression that divides no dim.
  std::optional<std::pair<AffineExpr, AffineExpr>>
  getLinearBounds(AffineExpr expr);

private:
  MLIRContext *context;
  Memo *memo;
  unsigned signature = 0;
  Exprs extents;
  DenseMap<AffineExpr, AffineExpr> normalForms;
};

/// The normal form of an expression, using no range.
AffineExpr normalize(AffineExpr expr);

std::optional<int64_t> asConstant(AffineExpr expr);
AffineExpr product(MLIRContext *context, ArrayRef<AffineExpr> sizes);
Exprs getRowMajorStrides(ArrayRef<AffineExpr> sizes);

/// The value of a size if every symbol were large. For heuristics only.
int64_t estimate(AffineExpr size);

} // namespace mlir::xopt

#endif // XOPT_SUPPORT_INDEXSPACE_H
