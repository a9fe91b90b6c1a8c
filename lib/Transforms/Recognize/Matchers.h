// Matching by what is computed. A pattern names the elements that it expects,
// as expressions of its result's coordinates, and reads through any views.

#ifndef XOPT_LIB_TRANSFORMS_RECOGNIZE_MATCHERS_H
#define XOPT_LIB_TRANSFORMS_RECOGNIZE_MATCHERS_H

#include "xopt/Dialect/Xopt/Views.h"

namespace mlir::xopt {

/// An element of a tensor that is not a view.
class Term {
public:
  /// How far a match follows elementwise ops, which keeps its time bounded.
  static constexpr unsigned kMostDepth = 8;

  Term() = default;
  Term(IndexSpace &space, Element element)
      : space(&space), element(lookThroughViews(space, element)) {}
  Term(IndexSpace &space, Value tensor, ArrayRef<AffineExpr> coordinates)
      : Term(space, getElement(space, tensor, coordinates)) {}

  /// A match that fails gives a null term, and every match on that fails.
  explicit operator bool() const { return space != nullptr; }
  bool operator==(const Term &other) const {
    return *this && element == other.element;
  }

  template <typename Op>
  Op getOp() const {
    return *this ? element.tensor.getDefiningOp<Op>() : nullptr;
  }

  /// The operand of an elementwise `Op`.
  template <typename Op>
  Term operand(unsigned index = 0) const {
    Op op = getOp<Op>();
    return op ? Term(*space, {op->getOperand(index), element.position})
              : Term();
  }

  /// The operands, if this is an elementwise op.
  SmallVector<Term, 3> getOperands() const;

  /// Takes off each select that puts minus infinity in place of the term, and
  /// returns the rest. `note` gets the condition, and what it is for an element
  /// that is kept.
  Term skipMasks(function_ref<void(Term, bool)> note) const;

  /// The operand if this is an `Op`, and else the term itself.
  template <typename Op>
  Term skip() const {
    return getOp<Op>() ? operand<Op>() : *this;
  }

  /// The operands of a commutative `Op`, in both orders.
  template <typename Op>
  SmallVector<std::pair<Term, Term>, 2> eitherOrder() const {
    if (!getOp<Op>())
      return {};
    Term lhs = operand<Op>(0), rhs = operand<Op>(1);
    return {{lhs, rhs}, {rhs, lhs}};
  }

  /// The other operand of a commutative `Op` that has a constant one.
  template <typename Op>
  std::pair<Term, double> withConstant() const {
    for (auto [term, other] : eitherOrder<Op>())
      if (std::optional<double> constant = other.getConstant())
        return {term, *constant};
    return {};
  }

  /// The input of a reduction of `length` elements, at `column`.
  Term reduced(ReduceKind kind, AffineExpr length, AffineExpr column) const;

  /// The operands of a product over `length` terms, at term `inner`.
  std::pair<Term, Term> factors(AffineExpr length, AffineExpr inner) const;

  /// The input that a concat takes, if that is known.
  Term piece() const;

  std::optional<double> getConstant() const;
  std::optional<bool> getTruth() const;
  /// The value as an expression, if this is an iota.
  AffineExpr getIotaValue() const;
  Type getElementType() const { return getElementTypeOrSelf(element.tensor); }
  /// Whether the dim picks the element, and whether it may change its value.
  bool dependsOn(AffineExpr dim) const;
  bool variesWith(AffineExpr dim, unsigned depth = 0) const;

  /// The same tensor's element with one dim replaced.
  Term with(AffineExpr dim, AffineExpr value) const;

  /// A tensor of this term over `dims`. Other dims, and those whose size is
  /// given as 1, are taken at zero.
  Value materialize(OpBuilder &builder, Location loc, ArrayRef<AffineExpr> dims,
                    ArrayRef<AffineExpr> sizes) const;

private:
  IndexSpace *space = nullptr;
  Element element;
};

void populateNormPatterns(RewritePatternSet &patterns);
void populateRotaryPatterns(RewritePatternSet &patterns);
void populateActivationPatterns(RewritePatternSet &patterns);
void populateAttentionPatterns(RewritePatternSet &patterns);

} // namespace mlir::xopt

#endif // XOPT_LIB_TRANSFORMS_RECOGNIZE_MATCHERS_H
