// Upstream's affine simplifier knows no ranges, and gives up on products of
// symbols. Reshapes of tensors with symbolic sizes need both.

#include "xopt/Support/IndexSpace.h"

#include "Polynomial.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

using namespace mlir;
using namespace mlir::xopt;

namespace {

/// Inclusive bounds, free of dims.
struct Bounds {
  Polynomial low, high;
};

struct Division {
  Polynomial quotient, remainder;
};

class Simplifier {
public:
  Simplifier(MLIRContext *context, ArrayRef<AffineExpr> extents)
      : context(context), extents(extents) {}

  Polynomial simplify(AffineExpr expr) { return recombine(expand(expr)); }

  std::optional<Bounds> getRange(const Polynomial &value);

  bool isNonNegative(const Polynomial &value) {
    std::optional<Bounds> range = getRange(value);
    return range && llvm::all_of(range->low.getTerms(), [](const auto &term) {
             return term.second > 0;
           });
  }

private:
  Polynomial expand(AffineExpr expr);
  Division divide(const Polynomial &value, const Polynomial &divisor);
  Division divideIrreducible(const Polynomial &value,
                             const Polynomial &divisor);
  Polynomial recombine(Polynomial value);
  std::optional<Polynomial> recombineOnce(const Polynomial &value);
  std::optional<Bounds> getAtomRange(AffineExpr atom);

  bool isBelow(const Polynomial &value, const Polynomial &limit) {
    return isNonNegative(value) && isNonNegative(limit - value - 1);
  }

  MLIRContext *context;
  ArrayRef<AffineExpr> extents;
};

} // namespace

/// Returns `expr` as a binary expression of the given kind, or null.
static AffineBinaryOpExpr match(AffineExpr expr, AffineExprKind kind) {
  return expr.getKind() == kind ? cast<AffineBinaryOpExpr>(expr) : nullptr;
}

Polynomial Simplifier::expand(AffineExpr expr) {
  if (std::optional<int64_t> constant = asConstant(expr))
    return *constant;
  auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
  if (!binary) {
    auto dim = dyn_cast<AffineDimExpr>(expr);
    bool isZero = dim && dim.getPosition() < extents.size() &&
                  extents[dim.getPosition()] == 1;
    return isZero ? 0 : Polynomial::atom(expr);
  }
  Polynomial lhs = expand(binary.getLHS()), rhs = expand(binary.getRHS());
  switch (expr.getKind()) {
  case AffineExprKind::Add:
    return lhs + rhs;
  case AffineExprKind::Mul:
    return lhs * rhs;
  case AffineExprKind::Mod:
    return divide(recombine(lhs), rhs).remainder;
  case AffineExprKind::FloorDiv:
    return divide(recombine(lhs), rhs).quotient;
  default:
    return divide(recombine(lhs) + rhs - 1, rhs).quotient;
  }
}

Division Simplifier::divide(const Polynomial &value,
                            const Polynomial &divisor) {
  // Only an empty tensor divides by zero, and it has no index to compute.
  if (divisor == 0)
    return {};
  auto [quotient, rest] = value.divide(divisor);
  if (std::optional<int64_t> constant = divisor.asConstant()) {
    int64_t whole = llvm::divideFloorSigned(rest.getConstantTerm(), *constant);
    quotient = quotient + whole;
    rest = rest - whole * *constant;
  }
  if (rest == 0 || isBelow(rest, divisor))
    return {quotient, rest};
  if (divisor.getTerms().size() > 1)
    return divideIrreducible(value, divisor);

  // With 0 <= low < g: (high * g + low) / (n * g) = high / n.
  for (const auto &term : rest.getTerms()) {
    Polynomial factor = Polynomial::gcd(term, *divisor.getTerms().begin());
    if (factor == 1)
      continue;
    auto [high, low] = rest.divide(factor);
    if (std::optional<int64_t> constant = factor.asConstant()) {
      Division carry = {};
      if (int64_t offset = low.getConstantTerm())
        carry = divide(offset, factor);
      high = high + carry.quotient;
      low = low - carry.quotient * *constant;
    }
    if (!isBelow(low, factor))
      continue;
    Division inner = divide(high, divisor.divide(factor).first);
    return {quotient + inner.quotient, inner.remainder * factor + low};
  }
  Division last = divideIrreducible(rest, divisor);
  return {quotient + last.quotient, last.remainder};
}

Division Simplifier::divideIrreducible(const Polynomial &value,
                                       const Polynomial &divisor) {
  AffineExpr lhs = value.toExpr(context), rhs = divisor.toExpr(context);
  // MLIR folds some divisions as it builds them, and its result is no atom.
  auto atom = [&](AffineExpr expr, AffineExprKind kind) {
    AffineBinaryOpExpr built = match(expr, kind);
    return built && built.getLHS() == lhs && built.getRHS() == rhs
               ? Polynomial::atom(expr)
               : expand(expr);
  };
  if (AffineBinaryOpExpr inner = match(lhs, AffineExprKind::Mod)) {
    auto [ratio, left] = expand(inner.getRHS()).divide(divisor);
    if (left == 0) {
      Division whole = divide(expand(inner.getLHS()), divisor);
      return {divide(whole.quotient, ratio).remainder, whole.remainder};
    }
  }
  Polynomial remainder = atom(lhs % rhs, AffineExprKind::Mod);
  if (AffineBinaryOpExpr inner = match(lhs, AffineExprKind::FloorDiv)) {
    Polynomial both = expand(inner.getRHS()) * divisor;
    return {divide(expand(inner.getLHS()), both).quotient, remainder};
  }
  return {atom(lhs.floorDiv(rhs), AffineExprKind::FloorDiv), remainder};
}

/// Joins the digits of one number again: `x / n * n + x % n` is `x`, and
/// `x / n % m * n + x % n` is `x % (n * m)`.
std::optional<Polynomial> Simplifier::recombineOnce(const Polynomial &value) {
  SmallVector<std::pair<AffineBinaryOpExpr, Polynomial>> digits;
  for (const auto &[monomial, coefficient] : value.getTerms())
    for (AffineExpr atom : monomial)
      if (AffineBinaryOpExpr mod = match(atom, AffineExprKind::Mod))
        digits.emplace_back(mod, Polynomial(monomial, coefficient));

  for (const auto &[low, term] : digits) {
    Polynomial scale = term.divide(Polynomial::atom(low)).first;
    Polynomial number = expand(low.getLHS()), base = expand(low.getRHS());
    Polynomial high = divide(number, base).quotient;
    Polynomial joined = high * base * scale + term;
    if (high != 0 && value.contains(joined))
      return value - joined + number * scale;
    for (const auto &[next, nextTerm] : digits) {
      if (next == low || expand(next.getLHS()) != high)
        continue;
      joined = Polynomial::atom(next) * base * scale + term;
      if (!value.contains(joined))
        continue;
      Polynomial both = divide(number, base * expand(next.getRHS())).remainder;
      if (both * scale != joined)
        return value - joined + both * scale;
    }
  }
  return std::nullopt;
}

Polynomial Simplifier::recombine(Polynomial value) {
  for (size_t steps = value.getTerms().size(); steps > 1; --steps) {
    std::optional<Polynomial> next = recombineOnce(value);
    if (!next)
      break;
    value = *next;
  }
  return value;
}

/// Fails for an atom that may be negative, so that ranges can be multiplied.
std::optional<Bounds> Simplifier::getAtomRange(AffineExpr atom) {
  if (auto dim = dyn_cast<AffineDimExpr>(atom)) {
    if (dim.getPosition() >= extents.size())
      return std::nullopt;
    return Bounds{0, expand(extents[dim.getPosition()]) - 1};
  }
  auto binary = dyn_cast<AffineBinaryOpExpr>(atom);
  bool isQuotient = atom.getKind() == AffineExprKind::FloorDiv;
  if (isQuotient && !isNonNegative(expand(binary.getLHS())))
    return std::nullopt;
  if (atom.isSymbolicOrConstant())
    return Bounds{Polynomial::atom(atom), Polynomial::atom(atom)};
  Polynomial divisor = expand(binary.getRHS());
  if (!isQuotient)
    return Bounds{0, divisor - 1};
  std::optional<Bounds> range = getRange(expand(binary.getLHS()));
  if (!range)
    return std::nullopt;
  auto [count, rest] = (range->high + 1).divide(divisor);
  return Bounds{0,
                rest == 0 ? count - 1 : divide(range->high, divisor).quotient};
}

std::optional<Bounds> Simplifier::getRange(const Polynomial &value) {
  Bounds sum;
  for (const auto &[monomial, coefficient] : value.getTerms()) {
    Bounds term{coefficient, coefficient};
    for (AffineExpr atom : monomial) {
      std::optional<Bounds> range = getAtomRange(atom);
      if (!range)
        return std::nullopt;
      term = {term.low * range->low, term.high * range->high};
    }
    if (coefficient < 0)
      std::swap(term.low, term.high);
    sum = {sum.low + term.low, sum.high + term.high};
  }
  return sum;
}

static thread_local IndexSpace::Memo *currentMemo = nullptr;

IndexSpace::Memo::Memo() : restore(currentMemo, this) {}

IndexSpace::IndexSpace(MLIRContext *context)
    : context(context), memo(currentMemo) {}

AffineExpr IndexSpace::addDim(AffineExpr extent) {
  extents.push_back(simplify(extent));
  if (memo)
    signature = memo->signatures
                    .try_emplace({signature, extents.back()},
                                 memo->signatures.size() + 1)
                    .first->second;
  return getAffineDimExpr(extents.size() - 1, context);
}

Exprs IndexSpace::addDims(ArrayRef<AffineExpr> extents) {
  Exprs dims;
  for (AffineExpr extent : extents)
    dims.push_back(addDim(extent));
  return dims;
}

AffineExpr IndexSpace::simplify(AffineExpr expr) {
  AffineExpr &known =
      memo ? memo->normalForms[{signature, expr}] : normalForms[expr];
  if (!known)
    known = Simplifier(context, extents).simplify(expr).toExpr(context);
  return known;
}

AffineExpr IndexSpace::substitute(AffineExpr expr,
                                  ArrayRef<AffineExpr> values) {
  return simplify(expr.replaceDims(values));
}

AffineExpr IndexSpace::dot(ArrayRef<AffineExpr> indices,
                           ArrayRef<AffineExpr> strides) {
  AffineExpr sum = constant(0);
  for (auto [index, stride] : llvm::zip_equal(indices, strides))
    sum = sum + index * stride;
  return simplify(sum);
}

AffineExpr IndexSpace::linearize(ArrayRef<AffineExpr> indices,
                                 ArrayRef<AffineExpr> sizes) {
  return dot(indices, getRowMajorStrides(sizes));
}

Exprs IndexSpace::delinearize(AffineExpr position, ArrayRef<AffineExpr> sizes) {
  Exprs indices(sizes.size(), constant(0));
  // The outermost dimension that is not 1 needs no `mod`.
  size_t outermost =
      llvm::find_if(sizes, [](AffineExpr size) { return size != 1; }) -
      sizes.begin();
  for (size_t dim = sizes.size(); dim-- > outermost;) {
    indices[dim] =
        simplify(dim == outermost ? position : position % sizes[dim]);
    if (dim != outermost)
      position = simplify(position.floorDiv(sizes[dim]));
  }
  return indices;
}

bool IndexSpace::isNonNegative(AffineExpr expr) {
  Simplifier simplifier(context, extents);
  return simplifier.isNonNegative(simplifier.simplify(expr));
}

std::optional<std::pair<AffineExpr, AffineExpr>>
IndexSpace::getLinearBounds(AffineExpr expr) {
  Simplifier simplifier(context, extents);
  Polynomial value = simplifier.simplify(expr);
  for (const auto &term : value.getTerms())
    for (AffineExpr atom : term.first)
      if (isa<AffineBinaryOpExpr>(atom) && !atom.isSymbolicOrConstant())
        return std::nullopt;
  std::optional<Bounds> range = simplifier.getRange(value);
  if (!range)
    return std::nullopt;
  return std::pair(range->low.toExpr(context), range->high.toExpr(context));
}

AffineExpr xopt::normalize(AffineExpr expr) {
  if (!isa<AffineBinaryOpExpr>(expr))
    return expr;
  return IndexSpace(expr.getContext()).simplify(expr);
}

std::optional<int64_t> xopt::asConstant(AffineExpr expr) {
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return constant.getValue();
  return std::nullopt;
}

AffineExpr xopt::product(MLIRContext *context, ArrayRef<AffineExpr> sizes) {
  AffineExpr result =
      sizes.empty() ? getAffineConstantExpr(1, context) : sizes.front();
  for (AffineExpr size : sizes.drop_front(!sizes.empty()))
    result = result * size;
  return normalize(result);
}

Exprs xopt::getRowMajorStrides(ArrayRef<AffineExpr> sizes) {
  Exprs strides;
  for (auto [dim, size] : llvm::enumerate(sizes))
    strides.push_back(product(size.getContext(), sizes.drop_front(dim + 1)));
  return strides;
}

int64_t xopt::estimate(AffineExpr size) {
  constexpr int64_t kLargeSize = 1024;
  DenseMap<AffineExpr, AffineExpr> values;
  size.walk([&](AffineExpr part) {
    if (isa<AffineSymbolExpr>(part))
      values[part] = getAffineConstantExpr(kLargeSize, size.getContext());
  });
  return asConstant(size.replace(values)).value_or(kLargeSize);
}
