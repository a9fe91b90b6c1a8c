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

DictionaryAttr Layout::toAttr(MLIRContext *context) const {
  NamedAttrList attrs;
  if (!isRowMajor())
    attrs.set(kStridesAttr, ExprsAttr::get(context, strides));
  if (!aligned)
    attrs.set(kUnalignedAttr, UnitAttr::get(context));
  return attrs.getDictionary(context);
}

std::optional<Layout> Layout::reinterpret(int64_t from, int64_t to) const {
  Layout scaled = *this;
  if (from == to)
    return scaled;
  bool isWhole = strides.back() == 1;
  auto scale = [&](AffineExpr &count) {
    isWhole &= normalize(count * from % to) == 0;
    count = normalize((count * from).floorDiv(to));
  };
  scale(scaled.sizes.back());
  llvm::for_each(MutableArrayRef(scaled.strides).drop_back(), scale);
  return isWhole ? std::optional(scaled) : std::nullopt;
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

static Layout getLayout(Type type, Attribute strides, bool aligned) {
  auto list = cast_if_present<ExprsAttr>(strides);
  return Layout::get(type, list ? list.getValues() : ArrayRef<AffineExpr>(),
                     aligned);
}

static Layout getLayout(Type type, DictionaryAttr attrs) {
  return attrs ? getLayout(type, attrs.get(kStridesAttr),
                           !attrs.get(kUnalignedAttr))
               : Layout::get(type);
}

/// The tensor whose layout `tensor` takes over, or null.
static Value getLayoutSource(Value tensor) {
  if (auto argument = dyn_cast<BlockArgument>(tensor)) {
    auto fusion = dyn_cast<FusionOp>(argument.getOwner()->getParentOp());
    return fusion ? fusion.getOperand(argument.getArgNumber()) : nullptr;
  }
  Operation *op = tensor.getDefiningOp();
  OpOperand *tied = getTiedOperand(tensor);
  if (auto fusion = dyn_cast<FusionOp>(op)) {
    Value root = fusion.getBody()->getTerminator()->getOperand(
        cast<OpResult>(tensor).getResultNumber());
    Operation *producer = root.getDefiningOp();
    if (tied ? isa_and_present<ScatterOp>(producer)
             : isa_and_present<CopyOp, AttentionOp>(producer))
      return root;
  }
  return tied && isOverwritten(*tied) && !op->hasAttr(kLayoutsAttr)
             ? tied->get()
             : nullptr;
}

Layout xopt::getLayout(Value tensor) {
  while (Value source = getLayoutSource(tensor))
    tensor = source;
  Type type = tensor.getType();
  if (auto argument = dyn_cast<BlockArgument>(tensor))
    return ::getLayout(type,
                       cast<func::FuncOp>(argument.getOwner()->getParentOp())
                           .getArgAttrDict(argument.getArgNumber()));

  Operation *op = tensor.getDefiningOp();
  unsigned index = cast<OpResult>(tensor).getResultNumber();
  if (auto layouts = op->getAttrOfType<ArrayAttr>(kLayoutsAttr);
      layouts && getTiedOperand(tensor))
    return ::getLayout(type, cast<DictionaryAttr>(layouts[index]));
  if (auto call = dyn_cast<CallOp>(op); call && call.getResultStrides())
    return ::getLayout(type, call.getResultStridesAttr()[index], true);
  if (auto view = dyn_cast<ViewOp>(op))
    return Layout::get(type, {}, getLayout(view.getSource()).aligned);
  if (auto reinterpret = dyn_cast<ReinterpretOp>(op))
    if (std::optional<Layout> layout = getReinterpretedLayout(reinterpret))
      return Layout::get(type, layout->strides, layout->aligned);
  if (isa<AttentionOp>(op)) {
    // The product that follows reads a query's heads side by side.
    Exprs sizes = getSizes(type);
    std::swap(sizes[1], sizes[2]);
    Exprs strides = getRowMajorStrides(sizes);
    std::swap(strides[1], strides[2]);
    return Layout::get(type, strides);
  }
  auto copy = dyn_cast<CopyOp>(op);
  return ::getLayout(type, copy ? copy.getStridesAttr() : nullptr, true);
}

std::optional<Layout> xopt::getReinterpretedLayout(ReinterpretOp op) {
  return getLayout(op.getSource())
      .reinterpret(getElementBytes(op.getSource().getType()),
                   getElementBytes(op.getType()));
}

/// For each tied result, its operand's layout.
static SmallVector<Attribute> describeLayouts(Operation *op) {
  SmallVector<Attribute> layouts;
  for (Value result : op->getResults()) {
    OpOperand *tied = getTiedOperand(result);
    layouts.push_back(tied ? getLayout(tied->get()).toAttr(op->getContext())
                           : DictionaryAttr::get(op->getContext()));
  }
  return layouts;
}

void xopt::recordLayouts(Operation *op) {
  op->setAttr(kLayoutsAttr,
              ArrayAttr::get(op->getContext(), describeLayouts(op)));
}

LogicalResult xopt::verifyRecordedLayouts(Operation *op) {
  Attribute recorded = op->getAttr(kLayoutsAttr);
  if (!recorded)
    return success();
  // A copy may since have aligned what was not.
  auto follows = [](Attribute claimed, Attribute actual) {
    auto claims = dyn_cast<DictionaryAttr>(claimed);
    auto facts = cast<DictionaryAttr>(actual);
    return claims && claims.get(kStridesAttr) == facts.get(kStridesAttr) &&
           (claims.contains(kUnalignedAttr) || !facts.contains(kUnalignedAttr));
  };
  auto list = dyn_cast<ArrayAttr>(recorded);
  if (!list || !isa<ScatterOp, CallOp>(op) ||
      !llvm::equal(list, describeLayouts(op), follows))
    return op->emitOpError()
           << "has '" << kLayoutsAttr << "' that its operands do not give";
  return success();
}

Layout xopt::getResultLayout(func::FuncOp function, unsigned index) {
  return ::getLayout(function.getResultTypes()[index],
                     function.getResultAttrDict(index));
}

std::optional<Layout> xopt::getRequiredLayout(OpOperand &use) {
  Type type = use.get().getType();
  if (!isa<TensorType>(type))
    return std::nullopt;
  if (auto call = dyn_cast<CallOp>(use.getOwner())) {
    ArrayAttr list = call.getOperandStridesAttr();
    return ::getLayout(type, list ? list[use.getOperandNumber()] : nullptr,
                       true);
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

DenseSet<Value> xopt::getUpdatedArguments(func::FuncOp function) {
  DenseSet<Value> updated;
  for (OpOperand &use : function.front().getTerminator()->getOpOperands())
    if (BlockArgument argument = getUpdatedArgument(use))
      updated.insert(argument);
  return updated;
}

std::optional<StridedView> xopt::getStridedView(Value tensor) {
  IndexSpace space(tensor.getContext());
  Exprs dims = space.addDims(getSizes(tensor));
  return getStridedView(
      space, lookThroughViews(space, getElement(space, tensor, dims)),
      tensor.getType());
}

std::optional<StridedView> xopt::getStridedView(IndexSpace &space,
                                                Element element, Type shape) {
  Exprs dims;
  for (unsigned dim = 0; dim < space.getNumDims(); ++dim)
    dims.push_back(getAffineDimExpr(dim, shape.getContext()));
  Layout base = getLayout(element.tensor);
  AffineExpr address = base.getOffset(space, element.position);

  Exprs point(dims.size(), space.constant(0)), strides;
  AffineExpr offset = space.substitute(address, point);
  for (AffineExpr &coordinate : point) {
    coordinate = space.constant(1);
    strides.push_back(space.simplify(address.replaceDims(point) - offset));
    coordinate = space.constant(0);
    // A product of sizes is not negative either, whatever its expression.
    if (!space.isNonNegative(strides.back()) &&
        !llvm::is_contained(getRowMajorStrides(base.sizes), strides.back()))
      return std::nullopt;
  }
  if (space.simplify(space.dot(dims, strides) + offset) != address)
    return std::nullopt;
  bool aligned =
      base.aligned &&
      space.isMultiple(offset * getElementBytes(element.tensor.getType()),
                       kAccessBytes);
  return StridedView{element.tensor, offset,
                     Layout::get(shape, strides, aligned)};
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
