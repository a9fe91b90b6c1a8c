#include "xopt/Analysis/Reads.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::xopt;

bool xopt::isElementwise(Operation *op) {
  if (isa<CopyOp, SpecialOp, tensor::BitcastOp>(op))
    return true;
  return isa_and_present<arith::ArithDialect, math::MathDialect>(
             op->getDialect()) &&
         OpTrait::hasElementwiseMappableTraits(op) && op->getNumResults() == 1;
}

bool xopt::isFree(Operation *op) {
  return isa<ViewOp, SplatOp, IotaOp, EmptyOp>(op);
}

bool xopt::isRowOp(Operation *op) {
  return isa<ReduceOp, RmsNormOp, ScanOp>(op);
}

int64_t xopt::getPairDistance(RotaryEmbeddingOp op) {
  return op.getInterleaved() ? 1 : op.getType().getShape().back() / 2;
}

AffineExpr xopt::getPairSide(IndexSpace &space, RotaryEmbeddingOp op,
                             AffineExpr position) {
  return space.simplify(position.floorDiv(getPairDistance(op)) % 2);
}

AffineExpr xopt::getRow(IndexSpace &space, Operation *op, AffineExpr position) {
  if (isa<ReduceOp>(op))
    return position;
  return space.simplify(position.floorDiv(getSizes(op->getResult(0)).back()));
}

SmallVector<Element> xopt::getReads(IndexSpace &space, Element element) {
  Operation *op = element.tensor.getDefiningOp();
  AffineExpr position = element.position;
  if (auto view = dyn_cast<ViewOp>(op))
    return {{view.getSource(), getSourcePosition(space, view, position)}};
  if (auto random = dyn_cast<RandomBitsOp>(op))
    return {{random.getSeed(), space.constant(0)}};
  if (auto silu = dyn_cast<SiluAndMulOp>(op))
    return {{silu.getGate(), position}, {silu.getUp(), position}};
  if (auto rotary = dyn_cast<RotaryEmbeddingOp>(op)) {
    int64_t distance = getPairDistance(rotary);
    AffineExpr pair = position.floorDiv(2 * distance) * (2 * distance);
    AffineExpr side = (position.floorDiv(distance) + 1) % 2;
    AffineExpr partner = pair + side * distance + position % distance;
    return {{rotary.getInput(), position},
            {rotary.getInput(), space.simplify(partner)},
            {rotary.getCos(), position},
            {rotary.getSin(), position}};
  }

  SmallVector<Element> reads;
  if (auto norm = dyn_cast<RmsNormOp>(op)) {
    reads.push_back({norm.getInput(), position});
    if (Value weight = norm.getWeight())
      reads.push_back({weight, space.simplify(position % getSizes(weight)[0])});
  } else if (isElementwise(op)) {
    for (Value operand : op->getOperands())
      reads.push_back({operand, position});
  }
  return reads;
}

SmallVector<Piece> xopt::getPieces(IndexSpace &space, tensor::ConcatOp op,
                                   AffineExpr position) {
  Exprs coordinates = space.delinearize(position, getSizes(op.getType()));
  AffineExpr &local = coordinates[op.getDim()];
  AffineExpr along = local, start = space.constant(0);
  SmallVector<Piece> pieces;
  for (Value input : op.getInputs()) {
    AffineExpr length = getSizes(input)[op.getDim()];
    AffineExpr remaining = space.simplify(start + length - along);
    // The `mod` keeps the position in range even where the piece is not read,
    // which everything derived from it relies on.
    local = (along - start) % length;
    start = start + length;
    if (length == 0 || space.isNonNegative(-remaining))
      continue;
    pieces.push_back({getElement(space, input, coordinates), remaining});
    if (space.isNonNegative(remaining - 1))
      break;
  }
  return pieces;
}

AffineExpr xopt::getAddressed(IndexSpace &space, Operation *op,
                              AffineExpr position,
                              ArrayRef<AffineExpr> indices) {
  Exprs dims =
      space.delinearize(position, getSizes(getDomain(op->getResult(0))));
  llvm::append_range(dims, indices);
  auto gather = dyn_cast<GatherOp>(op);
  return space.substitute(
      gather ? gather.getPosition() : cast<ScatterOp>(op).getPosition(), dims);
}

Kernel Kernel::of(Block &body) {
  Kernel kernel;
  for (Operation &op : body.without_terminator())
    kernel.ops.insert(&op);
  kernel.roots = body.getTerminator()->getOperands();
  return kernel;
}

SmallVector<Operation *> Kernel::findProducers(ValueRange values) const {
  SetVector<Value> reached;
  reached.insert_range(values);
  SmallVector<Operation *> found;
  for (size_t i = 0; i < reached.size(); ++i)
    if (computes(reached[i]))
      reached.insert_range(
          found.emplace_back(reached[i].getDefiningOp())->getOperands());
  return found;
}

bool Kernel::reads(Value input, ValueRange values) const {
  return llvm::is_contained(values, input) ||
         llvm::any_of(findProducers(values), [&](Operation *op) {
           return llvm::is_contained(op->getOperands(), input);
         });
}

Value xopt::getDomain(Value root) {
  auto scatter = root.getDefiningOp<ScatterOp>();
  return scatter ? scatter.getUpdates() : root;
}

AffineExpr Trace::visitIndices(Operation *op, ValueRange indices,
                               ArrayRef<AffineExpr> bounds,
                               AffineExpr position) {
  for (Value index : indices)
    visit({index, position});
  return getAddressed(space, op, position, space.addDims(bounds));
}

void Trace::visit(Element element) {
  auto [tensor, position] = element;
  if (!positions[tensor].insert(position) || !kernel.computes(tensor))
    return;
  if (auto concat = tensor.getDefiningOp<tensor::ConcatOp>()) {
    for (const Piece &piece : getPieces(space, concat, position))
      visit(piece.element);
  } else if (auto gather = tensor.getDefiningOp<GatherOp>()) {
    visit({gather.getSource(), visitIndices(gather, gather.getIndices(),
                                            gather.getBounds(), position)});
  } else {
    for (Element read : getReads(space, element))
      visit(read);
  }
}

void Trace::visitRoot(Value root, AffineExpr position) {
  visit({getDomain(root), position});
  if (auto scatter = root.getDefiningOp<ScatterOp>())
    position = visitIndices(scatter, scatter.getIndices(), scatter.getBounds(),
                            position);
  stores.push_back({root, position});
}
