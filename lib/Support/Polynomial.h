#ifndef XOPT_LIB_SUPPORT_POLYNOMIAL_H
#define XOPT_LIB_SUPPORT_POLYNOMIAL_H

#include "mlir/IR/AffineExpr.h"
#include "llvm/ADT/SmallVector.h"

#include <optional>

namespace mlir::xopt {

/// A polynomial with integer coefficients. Its variables, the atoms, are dims,
/// symbols, and `floordiv` and `mod` expressions.
class Polynomial {
public:
  /// A sorted product of atoms.
  using Monomial = SmallVector<AffineExpr, 2>;
  /// Higher degrees come first. The order depends on structure alone, never on
  /// addresses.
  using Terms = SmallVector<std::pair<Monomial, int64_t>, 3>;

  Polynomial(int64_t constant = 0) { add({}, constant); }
  Polynomial(const Monomial &monomial, int64_t coefficient) {
    add(monomial, coefficient);
  }
  static Polynomial atom(AffineExpr expr) { return {{expr}, 1}; }

  const Terms &getTerms() const { return terms; }
  std::optional<int64_t> asConstant() const;
  int64_t getConstantTerm() const;
  /// Whether each term of `other` is also a term of this polynomial.
  bool contains(const Polynomial &other) const;
  AffineExpr toExpr(MLIRContext *context) const;

  /// Returns `{q, r}` with `*this == q * divisor + r`, having moved into `q`
  /// every term that the divisor's leading term divides.
  std::pair<Polynomial, Polynomial> divide(const Polynomial &divisor) const;

  Polynomial operator+(const Polynomial &other) const;
  Polynomial operator*(const Polynomial &other) const;
  Polynomial operator-(const Polynomial &other) const {
    return *this + other * -1;
  }
  bool operator==(const Polynomial &other) const {
    return terms == other.terms;
  }

  /// The greatest common divisor of two terms.
  static Polynomial gcd(const Terms::value_type &lhs,
                        const Terms::value_type &rhs);

private:
  void add(const Monomial &monomial, int64_t coefficient);

  Terms terms;
};

} // namespace mlir::xopt

#endif // XOPT_LIB_SUPPORT_POLYNOMIAL_H
