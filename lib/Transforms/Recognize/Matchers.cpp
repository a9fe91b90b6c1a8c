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

SmallVector<Term, 3> Term::getOperands() const {
  Operation *op = *this ? element.tensor.getDefiningOp() : nullptr;
  SmallVector<Term, 3> operands;
  if (op && isElementwise(op))
    for (Value operand : op->getOperands())
      operands.emplace_back(*space, Element{operand, element.position});
  return operands;
}

Term Term::skipMasks(function_ref<void(Term, bool)> note) const {
  Term rest = *this;
  while (rest.getOp<arith::SelectOp>()) {
    SmallVector<Term, 3> operands = rest.getOperands();
    bool holds = operands[2].getConstant() == -INFINITY;
    if (!holds && operands[1].getConstant() != -INFINITY)
      break;
    note(operands[0], holds);
    rest = operands[holds ? 1 : 2];
  }
  return rest;
}

std::optional<bool> Term::getTruth() const {
  auto splat = getOp<SplatOp>();
  auto value = splat ? dyn_cast<BoolAttr>(splat.getValue()) : nullptr;
  return value ? std::optional(value.getValue()) : std::nullopt;
}

AffineExpr Term::getIotaValue() const {
  auto iota = getOp<IotaOp>();
  if (!iota)
    return nullptr;
  return space->substitute(
      iota.getExpr(),
      space->delinearize(element.position, getSizes(element.tensor)));
}

bool Term::variesWith(AffineExpr dim, unsigned depth) const {
  if (!dependsOn(dim) || getOp<SplatOp>())
    return false;
  if (AffineExpr value = getIotaValue())
    return value.isFunctionOfDim(cast<AffineDimExpr>(dim).getPosition());
  SmallVector<Term, 3> operands = getOperands();
  return operands.empty() || depth == kMostDepth ||
         llvm::any_of(operands, [&](const Term &operand) {
           return operand.variesWith(dim, depth + 1);
         });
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
  Exprs renamed(space->getNumDims(), own.constant(0));
  for (auto [dim, size] : llvm::zip_equal(dims, sizes))
    renamed[cast<AffineDimExpr>(dim).getPosition()] =
        own.simplify(own.addDim(size));
  RankedTensorType type = getTensorType(sizes, getElementType());

  // Ops are repeated on the smaller tensor, so that the larger need not exist.
  bool dropsDim = llvm::any_of(llvm::seq(space->getNumDims()), [&](unsigned i) {
    return renamed[i] == 0 && element.position.isFunctionOfDim(i);
  });
  if (AffineExpr value = getIotaValue(); value && dropsDim)
    return IotaOp::create(builder, loc, type, own.substitute(value, renamed));
  SmallVector<Value> operands;
  if (dropsDim)
    for (const Term &operand : getOperands())
      operands.push_back(operand.materialize(builder, loc, dims, sizes));
  if (operands.empty())
    return ViewOp::create(builder, loc, type, element.tensor,
                          own.substitute(element.position, renamed));
  if (getOp<CopyOp>())
    return operands.front();
  Operation *repeated = builder.clone(*element.tensor.getDefiningOp());
  repeated->setOperands(operands);
  repeated->getResult(0).setType(type);
  return repeated->getResult(0);
}
