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

static bool comesFirst(const Polynomial::Monomial &lhs,
                       const Polynomial::Monomial &rhs) {
  if (lhs.size() != rhs.size())
    return lhs.size() > rhs.size();
  return std::ranges::lexicographical_compare(lhs, rhs, precedes);
}

void Polynomial::add(const Monomial &monomial, int64_t coefficient) {
  if (coefficient == 0)
    return;
  auto *term = llvm::find_if(
      terms, [&](const auto &each) { return each.first == monomial; });
  if (term == terms.end())
    terms.insert(llvm::partition_point(terms,
                                       [&](const auto &each) {
                                         return comesFirst(each.first,
                                                           monomial);
                                       }),
                 {monomial, coefficient});
  else if ((term->second += coefficient) == 0)
    terms.erase(term);
}

std::optional<int64_t> Polynomial::asConstant() const {
  if (terms.empty() || terms.front().first.empty())
    return getConstantTerm();
  return std::nullopt;
}

int64_t Polynomial::getConstantTerm() const {
  return !terms.empty() && terms.back().first.empty() ? terms.back().second : 0;
}

bool Polynomial::contains(const Polynomial &other) const {
  return llvm::all_of(other.terms, [&](const auto &term) {
    return llvm::is_contained(terms, term);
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
    auto *term = llvm::find_if(remainder.terms, [&](const auto &term) {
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
