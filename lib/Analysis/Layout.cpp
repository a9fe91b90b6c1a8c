#include "xopt/Analysis/Layout.h"

using namespace mlir;
using namespace mlir::xopt;

Layout Layout::get(Type type, ArrayRef<AffineExpr> strides, bool aligned) {
  Exprs sizes = getSizes(type);
  Layout layout{sizes, getRowMajorStrides(sizes), aligned};
  for (auto [dim, stride] : llvm::enumerate(strides))
    if (sizes[dim] != 1 && !llvm::is_contained(sizes, 0))
      layout.strides[dim] = stride;
  return layout;
}

AffineExpr Layout::getOffset(IndexSpace &space, AffineExpr position) const {
  if (isRowMajor())
    return position;
  return space.dot(space.delinearize(position, sizes), strides);
}

SmallVector<unsigned> Layout::getMemoryOrder() const {
  auto order = llvm::to_vector(llvm::seq<unsigned>(sizes.size()));
  llvm::sort(order, [&](unsigned a, unsigned b) {
    return std::pair(-estimate(strides[a]), a) <
           std::pair(-estimate(strides[b]), b);
  });
  return order;
}

static Layout getLayout(Type type, Attribute strides, bool aligned = true) {
  auto list = cast_if_present<ExprsAttr>(strides);
  return Layout::get(type, list ? list.getValues() : ArrayRef<AffineExpr>(),
                     aligned);
}

Layout xopt::getLayout(Value tensor) {
  Type type = tensor.getType();
  if (auto argument = dyn_cast<BlockArgument>(tensor)) {
    Operation *parent = argument.getOwner()->getParentOp();
    unsigned index = argument.getArgNumber();
    if (isa<FusionOp>(parent))
      return getLayout(parent->getOperand(index));
    auto function = cast<func::FuncOp>(parent);
    return ::getLayout(type, function.getArgAttr(index, kStridesAttr),
                       !function.getArgAttr(index, kUnalignedAttr));
  }

  Operation *op = tensor.getDefiningOp();
  unsigned index = cast<OpResult>(tensor).getResultNumber();
  if (OpOperand *tied = getTiedOperand(tensor);
      tied && isa<ScatterOp, CallOp, FusionOp>(op))
    return getLayout(tied->get());
  if (auto call = dyn_cast<CallOp>(op); call && call.getResultStrides())
    return ::getLayout(type, call.getResultStridesAttr()[index]);
  if (auto fusion = dyn_cast<FusionOp>(op))
    op = fusion.getBody()->getTerminator()->getOperand(index).getDefiningOp();
  else if (auto view = dyn_cast<ViewOp>(op))
    return Layout::get(type, {}, getLayout(view.getSource()).aligned);
  auto copy = dyn_cast_if_present<CopyOp>(op);
  return ::getLayout(type, copy ? copy.getStridesAttr() : nullptr);
}

Layout xopt::getResultLayout(func::FuncOp function, unsigned index) {
  return ::getLayout(function.getResultTypes()[index],
                     function.getResultAttr(index, kStridesAttr),
                     !function.getResultAttr(index, kUnalignedAttr));
}

std::optional<Layout> xopt::getRequiredLayout(OpOperand &use) {
  Type type = use.get().getType();
  if (!isa<TensorType>(type))
    return std::nullopt;
  if (auto call = dyn_cast<CallOp>(use.getOwner())) {
    ArrayAttr list = call.getOperandStridesAttr();
    return ::getLayout(type, list ? list[use.getOperandNumber()] : nullptr);
  }
  if (auto ret = dyn_cast<func::ReturnOp>(use.getOwner());
      ret && !getUpdatedArgument(use))
    return getResultLayout(ret.getParentOp(), use.getOperandNumber());
  return std::nullopt;
}

BlockArgument xopt::getUpdatedArgument(OpOperand &use) {
  auto ret = dyn_cast<func::ReturnOp>(use.getOwner());
  if (!ret)
    return nullptr;
  func::FuncOp function = ret.getParentOp();
  auto index = function.getResultAttrOfType<IntegerAttr>(use.getOperandNumber(),
                                                         kUpdatesAttr);
  return index ? function.getArgument(index.getValue().getZExtValue())
               : nullptr;
}

bool xopt::isUpdated(BlockArgument argument) {
  return llvm::any_of(
      argument.getOwner()->getTerminator()->getOpOperands(),
      [&](OpOperand &use) { return getUpdatedArgument(use) == argument; });
}

std::optional<StridedView> xopt::getStridedView(Value tensor) {
  IndexSpace space(tensor.getContext());
  Exprs dims = space.addDims(getSizes(tensor));
  Element element = lookThroughViews(space, getElement(space, tensor, dims));
  Layout base = getLayout(element.tensor);
  AffineExpr address = base.getOffset(space, element.position);

  Exprs point(dims.size(), space.constant(0)), strides;
  AffineExpr offset = space.substitute(address, point);
  for (AffineExpr &coordinate : point) {
    coordinate = space.constant(1);
    strides.push_back(space.simplify(address.replaceDims(point) - offset));
    coordinate = space.constant(0);
    if (!space.isNonNegative(strides.back()))
      return std::nullopt;
  }
  if (space.simplify(space.dot(dims, strides) + offset) != address)
    return std::nullopt;
  bool aligned = base.aligned &&
                 space.isMultiple(offset * getElementBytes(tensor.getType()),
                                  kAccessBytes);
  return StridedView{element.tensor, offset,
                     Layout::get(tensor.getType(), strides, aligned)};
}

bool xopt::isAlias(Value tensor) {
  auto view = tensor.getDefiningOp<ViewOp>();
  return view && isReshape(view) && getLayout(view.getSource()).isRowMajor();
}

bool xopt::isBlasCompatible(Value matrix) {
  std::optional<StridedView> view = getStridedView(matrix);
  if (!view)
    return false;
  IndexSpace space(matrix.getContext());
  const Layout &layout = view->layout;
  auto isPackedAlong = [&](size_t inner, size_t outer) {
    return (layout.sizes[inner] == 1 || layout.strides[inner] == 1) &&
           (layout.sizes[outer] == 1 ||
            space.isNonNegative(layout.strides[outer] - layout.sizes[inner]));
  };
  size_t last = layout.sizes.size() - 1;
  return isPackedAlong(last, last - 1) || isPackedAlong(last - 1, last);
}
