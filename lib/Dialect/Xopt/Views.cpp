#include "xopt/Dialect/Xopt/Views.h"

using namespace mlir;
using namespace mlir::xopt;

Element xopt::getElement(IndexSpace &space, Value tensor,
                         ArrayRef<AffineExpr> coordinates) {
  return {tensor, space.linearize(coordinates, getSizes(tensor))};
}

AffineExpr xopt::getSourcePosition(IndexSpace &space, ViewOp view,
                                   AffineExpr position) {
  if (isReshape(view))
    return position;
  return space.substitute(
      view.getPosition(),
      space.delinearize(position, getSizes(view.getType())));
}

Element xopt::lookThroughViews(IndexSpace &space, Element element) {
  while (auto view = element.tensor.getDefiningOp<ViewOp>())
    element = {view.getSource(),
               getSourcePosition(space, view, element.position)};
  return element;
}

Value xopt::lookThroughViews(Value tensor) {
  while (auto view = tensor.getDefiningOp<ViewOp>())
    tensor = view.getSource();
  return tensor;
}

Value xopt::getMemory(Value tensor) {
  while (isa_and_present<ViewOp, ReinterpretOp>(tensor.getDefiningOp()))
    tensor = tensor.getDefiningOp()->getOperand(0);
  return tensor;
}

bool xopt::isReshape(ViewOp view) {
  if (getNumElements(view) != getNumElements(view.getSource()))
    return false;
  IndexSpace space(view.getContext());
  Exprs coordinates = space.addDims(getSizes(view.getType()));
  return getElement(space, view, coordinates).position ==
         space.simplify(view.getPosition());
}

Value xopt::createView(OpBuilder &builder, Location loc, Value source,
                       ArrayRef<AffineExpr> sizes,
                       function_ref<Exprs(ArrayRef<AffineExpr>)> select) {
  IndexSpace space(builder.getContext());
  Element element = lookThroughViews(
      space, getElement(space, source, select(space.addDims(sizes))));
  return ViewOp::create(builder, loc,
                        getTensorType(sizes, getElementTypeOrSelf(source)),
                        element.tensor, element.position);
}

Value xopt::createReshape(OpBuilder &builder, Location loc, Value source,
                          ArrayRef<AffineExpr> sizes) {
  IndexSpace space(builder.getContext());
  return ViewOp::create(builder, loc,
                        getTensorType(sizes, getElementTypeOrSelf(source)),
                        source, space.linearize(space.addDims(sizes), sizes));
}
