#include "Matchers.h"

#include "xopt/Analysis/Reads.h"

using namespace mlir;
using namespace mlir::xopt;

Term Term::reduced(ReduceKind kind, AffineExpr length,
                   AffineExpr column) const {
  auto reduce = getOp<ReduceOp>();
  if (!reduce || reduce.getKind() != kind ||
      getSizes(reduce.getInput()).back() != length)
    return {};
  return {
      *space,
      {reduce.getInput(), space->simplify(element.position * length + column)}};
}

std::pair<Term, Term> Term::factors(AffineExpr length, AffineExpr inner) const {
  auto product = getOp<MatmulOp>();
  if (!product || getSizes(product.getLhs()).back() != length)
    return {};
  Exprs lhs = space->delinearize(element.position, getSizes(element.tensor));
  Exprs rhs = lhs;
  lhs.back() = rhs[rhs.size() - 2] = inner;
  return {{*space, product.getLhs(), lhs}, {*space, product.getRhs(), rhs}};
}

Term Term::piece() const {
  auto concat = getOp<tensor::ConcatOp>();
  if (!concat)
    return {};
  SmallVector<Piece> pieces = getPieces(*space, concat, element.position);
  return pieces.size() == 1 ? Term(*space, pieces.front().element) : Term();
}

std::optional<double> Term::getConstant() const {
  auto splat = getOp<SplatOp>();
  auto value = splat ? dyn_cast<FloatAttr>(splat.getValue()) : nullptr;
  return value ? std::optional(value.getValueAsDouble()) : std::nullopt;
}

bool Term::dependsOn(AffineExpr dim) const {
  return element.position.isFunctionOfDim(
      cast<AffineDimExpr>(dim).getPosition());
}

Term Term::with(AffineExpr dim, AffineExpr value) const {
  if (!*this)
    return {};
  return {
      *space,
      {element.tensor, space->simplify(element.position.replace(dim, value))}};
}

Value Term::materialize(OpBuilder &builder, Location loc,
                        ArrayRef<AffineExpr> dims,
                        ArrayRef<AffineExpr> sizes) const {
  IndexSpace own(builder.getContext());
  DenseMap<AffineExpr, AffineExpr> renamed;
  for (auto [dim, size] : llvm::zip_equal(dims, sizes))
    renamed[dim] = own.addDim(size);
  return ViewOp::create(builder, loc, getTensorType(sizes, getElementType()),
                        element.tensor,
                        own.simplify(element.position.replace(renamed)));
}
