#include "Polynomial.h"

#include "llvm/ADT/STLExtras.h"

#include <algorithm>
#include <numeric>

using namespace mlir;
using namespace mlir::xopt;

/// A total order in which dims precede symbols.
static bool precedes(AffineExpr lhs, AffineExpr rhs) {
  if (lhs == rhs)
    return false;
  if (lhs.isSymbolicOrConstant() != rhs.isSymbolicOrConstant())
    return rhs.isSymbolicOrConstant();
  if (lhs.getKind() != rhs.getKind())
    return lhs.getKind() > rhs.getKind();
  if (auto dim = dyn_cast<AffineDimExpr>(lhs))
    return dim.getPosition() < cast<AffineDimExpr>(rhs).getPosition();
  if (auto symbol = dyn_cast<AffineSymbolExpr>(lhs))
    return symbol.getPosition() < cast<AffineSymbolExpr>(rhs).getPosition();
  if (auto constant = dyn_cast<AffineConstantExpr>(lhs))
    return constant.getValue() < cast<AffineConstantExpr>(rhs).getValue();
  auto a = cast<AffineBinaryOpExpr>(lhs), b = cast<AffineBinaryOpExpr>(rhs);
  return a.getLHS() != b.getLHS() ? precedes(a.getLHS(), b.getLHS())
                                  : precedes(a.getRHS(), b.getRHS());
}

bool Polynomial::Order::operator()(const Monomial &lhs,
                                   const Monomial &rhs) const {
  if (lhs.size() != rhs.size())
    return lhs.size() > rhs.size();
  return std::ranges::lexicographical_compare(lhs, rhs, precedes);
}

void Polynomial::add(const Monomial &monomial, int64_t coefficient) {
  if (coefficient != 0 && (terms[monomial] += coefficient) == 0)
    terms.erase(monomial);
}

std::optional<int64_t> Polynomial::asConstant() const {
  if (terms.empty())
    return 0;
  if (terms.begin()->first.empty())
    return terms.begin()->second;
  return std::nullopt;
}

bool Polynomial::contains(const Polynomial &other) const {
  return llvm::all_of(other.terms, [&](const auto &term) {
    auto found = terms.find(term.first);
    return found != terms.end() && found->second == term.second;
  });
}

AffineExpr Polynomial::toExpr(MLIRContext *context) const {
  AffineExpr sum = getAffineConstantExpr(0, context);
  for (const auto &[monomial, coefficient] : terms) {
    AffineExpr term = getAffineConstantExpr(1, context);
    for (AffineExpr atom : monomial)
      term = term * atom;
    sum = sum + term * coefficient;
  }
  return sum;
}

Polynomial Polynomial::operator+(const Polynomial &other) const {
  Polynomial sum = *this;
  for (const auto &[monomial, coefficient] : other.terms)
    sum.add(monomial, coefficient);
  return sum;
}

Polynomial Polynomial::operator*(const Polynomial &other) const {
  Polynomial result;
  for (const auto &[a, x] : terms) {
    for (const auto &[b, y] : other.terms) {
      Monomial merged;
      std::ranges::merge(a, b, std::back_inserter(merged), precedes);
      result.add(merged, x * y);
    }
  }
  return result;
}

std::pair<Polynomial, Polynomial>
Polynomial::divide(const Polynomial &divisor) const {
  Polynomial quotient, remainder = *this;
  if (divisor.terms.empty())
    return {quotient, remainder};
  const Monomial &lead = divisor.terms.begin()->first;
  int64_t leadCoefficient = divisor.terms.begin()->second;
  while (true) {
    auto term = llvm::find_if(remainder.terms, [&](const auto &term) {
      return term.second % leadCoefficient == 0 &&
             std::ranges::includes(term.first, lead, precedes);
    });
    if (term == remainder.terms.end())
      return {quotient, remainder};
    Monomial rest;
    std::ranges::set_difference(term->first, lead, std::back_inserter(rest),
                                precedes);
    Polynomial step(rest, term->second / leadCoefficient);
    quotient = quotient + step;
    remainder = remainder - step * divisor;
  }
}

Polynomial Polynomial::gcd(const Terms::value_type &lhs,
                           const Terms::value_type &rhs) {
  Monomial common;
  std::ranges::set_intersection(lhs.first, rhs.first,
                                std::back_inserter(common), precedes);
  return {common, std::gcd(lhs.second, rhs.second)};
}
