// Functionalization spells an update of a view as a new value of the view,
// which it then scatters into the base. These patterns take those round trips
// out.

#include "Simplify.h"
#include "xopt/Analysis/Layout.h"
#include "xopt/Dialect/Xopt/Windows.h"

using namespace mlir;
using namespace mlir::xopt;

/// Whether `part` gives, for each update of `scatter`, the element of `whole`
/// that it replaces. `position` is where that update lies in `part`, or null
/// for its own.
static bool isWindowOf(Value part, Value whole, ScatterOp scatter,
                       AffineExpr position = nullptr) {
  if (!scatter.getIndices().empty())
    return false;
  IndexSpace space(scatter.getContext());
  Window window = Window::of(scatter);
  Exprs dims = space.addDims(window.extents);
  Element wanted = lookThroughViews(
      space, {part, position ? space.simplify(position)
                             : space.linearize(dims, window.extents)});
  Element found =
      lookThroughViews(space, {whole, space.simplify(window.position)});
  // Other windows of the base may have been written back since.
  constexpr int kMaxSteps = 8;
  for (int step = 0; step < kMaxSteps && found.tensor != wanted.tensor;
       ++step) {
    auto earlier = found.tensor.getDefiningOp<ScatterOp>();
    if (!earlier || !areDisjoint(Window{window.extents, found.position},
                                 Window::of(earlier), getSizes(found.tensor)))
      return false;
    found = lookThroughViews(space, {earlier.getDest(), found.position});
  }
  return found == wanted;
}

static Value skipReshape(Value value) {
  auto view = value.getDefiningOp<ViewOp>();
  return view && isReshape(view) ? view.getSource() : value;
}

static void replaceWithReshape(PatternRewriter &rewriter, Operation *op,
                               Value value) {
  rewriter.replaceOp(op, createReshape(rewriter, op->getLoc(), value,
                                       getSizes(op->getResult(0))));
}

/// An update of part of a slice, written back with all of the slice.
static LogicalResult mergeNested(ScatterOp op, PatternRewriter &rewriter) {
  auto inner = lookThroughViews(op.getUpdates()).getDefiningOp<ScatterOp>();
  if (!inner || !op.getIndices().empty())
    return failure();
  // The slice may have been reshaped or transposed on its way back.
  IndexSpace slice(op.getContext());
  Exprs extents = getSizes(op.getUpdates());
  Element back = lookThroughViews(
      slice, getElement(slice, op.getUpdates(), slice.addDims(extents)));
  if (getNumElements(inner) != getNumElements(op.getUpdates()) ||
      !isWindowOf(inner.getDest(), op.getDest(), op, back.position))
    return failure();
  Window written = Window::of(inner);
  IndexSpace space(op.getContext());
  space.addDims(written.extents);
  std::optional<Exprs> coordinates =
      space.delinearize(written.position, extents);
  if (skipReshape(op.getUpdates()) != inner)
    coordinates = locate(written, {extents, back.position}, /*coversAll=*/true);
  if (!coordinates)
    return failure();
  AffineExpr position = space.substitute(op.getPosition(), *coordinates);

  // Whoever else reads the updated slice can read it in the base, if the base
  // is updated by then.
  Operation *base = op.getDest().getDefiningOp();
  bool replacesSlice = !inner->hasOneUse() &&
                       skipReshape(op.getUpdates()) == inner &&
                       (!base || base->isBeforeInBlock(inner));
  if (replacesSlice)
    rewriter.setInsertionPoint(inner);
  Value merged = ScatterOp::create(
      rewriter, op.getLoc(), op.getType(), inner.getUpdates(), op.getDest(),
      inner.getIndices(), inner.getBounds(), position, inner.getSkipNegative());
  if (replacesSlice)
    replaceWithReshape(rewriter, inner,
                       ViewOp::create(rewriter, op.getLoc(),
                                      op.getUpdates().getType(), merged,
                                      op.getPosition()));
  rewriter.replaceOp(op, merged);
  return success();
}

/// A scatter that changes nothing, or everything.
static LogicalResult removeTrivial(ScatterOp op, PatternRewriter &rewriter) {
  if (isWindowOf(op.getUpdates(), op.getDest(), op)) {
    rewriter.replaceOp(op, op.getDest());
    return success();
  }
  if (!op.getIndices().empty() ||
      getNumElements(op.getUpdates()) != getNumElements(op))
    return failure();
  IndexSpace space(op.getContext());
  Exprs dims = space.addDims(getSizes(op.getUpdates()));
  if (getElement(space, op.getUpdates(), dims).position !=
      space.simplify(op.getPosition()))
    return failure();
  replaceWithReshape(rewriter, op, op.getUpdates());
  return success();
}

/// Scatters that bring back all that some updates of a base wrote give what
/// those updates already gave.
static LogicalResult removeWriteBack(ScatterOp op, PatternRewriter &rewriter) {
  Value updated = lookThroughViews(op.getUpdates());
  if (!getTiedOperand(updated) || getNumElements(updated) != getNumElements(op))
    return failure();
  Windows returned;
  Value old = op;
  for (ScatterOp scatter = op;
       scatter && isWindowOf(scatter.getUpdates(), updated, scatter);
       scatter = old.getDefiningOp<ScatterOp>()) {
    returned.push_back(Window::of(scatter));
    old = skipReshape(scatter.getDest());
  }
  auto isReturned = [&](const Window &written) {
    return llvm::any_of(returned, [&](const Window &window) {
      return locate(written, window);
    });
  };
  for (Value value = updated; value != old;) {
    OpOperand *tied = getTiedOperand(value);
    if (!tied || !isOverwritten(*tied) ||
        !llvm::all_of(getWrittenWindows(value), isReturned))
      return failure();
    value = skipReshape(tied->get());
  }
  replaceWithReshape(rewriter, op, updated);
  return success();
}

/// If each reader wants only new elements or only old ones, nobody needs them
/// side by side.
static LogicalResult forwardToReaders(ScatterOp op, PatternRewriter &rewriter) {
  if (!op.getIndices().empty() || op->use_empty() ||
      !llvm::all_of(op->getUsers(), llvm::IsaPred<ViewOp>))
    return failure();
  SmallVector<std::pair<ViewOp, Element>> sources;
  for (Operation *user : op->getUsers()) {
    auto view = cast<ViewOp>(user);
    if (std::optional<Exprs> within = locate(Window::of(view), Window::of(op)))
      sources.push_back({view,
                         {op.getUpdates(),
                          IndexSpace(op.getContext())
                              .linearize(*within, getSizes(op.getUpdates()))}});
    else if (areDisjoint(Window::of(view), Window::of(op),
                         getSizes(op.getType())))
      sources.push_back({view, {op.getDest(), view.getPosition()}});
    else
      return failure();
  }
  for (auto [view, source] : sources)
    rewriter.replaceOpWithNewOp<ViewOp>(view, view.getType(), source.tensor,
                                        source.position);
  rewriter.eraseOp(op);
  return success();
}

/// A window of `base`, in terms of `base` reinterpreted. `part` has the
/// window's bytes, as elements of the new type.
static std::optional<Element> reinterpret(PatternRewriter &rewriter,
                                          Location loc, Value base,
                                          const Window &window, Value part) {
  int64_t from = getElementBytes(base.getType()),
          to = getElementBytes(part.getType());
  Exprs sizes = getSizes(base);
  if (sizes.empty() || !getLayout(base).reinterpret(from, to))
    return std::nullopt;
  IndexSpace space(base.getContext());
  AffineExpr element =
      getElement(space, part, space.addDims(getSizes(part))).position;
  auto getByte = [&](AffineExpr within) {
    AffineExpr byte = element * to + within;
    Exprs coordinates = space.delinearize(byte.floorDiv(from), window.extents);
    return space.simplify(
        space.substitute(window.position, coordinates) * from + byte % from);
  };
  AffineExpr position = space.simplify(getByte(space.constant(0)).floorDiv(to));
  AffineExpr within = space.addDim(space.constant(to));
  if (getByte(within) != space.simplify(position * to + within))
    return std::nullopt;
  sizes.back() = (sizes.back() * from).floorDiv(to);
  return Element{ReinterpretOp::create(
                     rewriter, loc,
                     getTensorType(sizes, getElementTypeOrSelf(part)), base),
                 position};
}

/// Reinterprets whole tensors and not views, so that no view has to be stored.
static LogicalResult hoistReinterpret(ReinterpretOp op,
                                      PatternRewriter &rewriter) {
  Value source = op.getSource();
  if (auto inner = source.getDefiningOp<ReinterpretOp>()) {
    rewriter.replaceOpWithNewOp<ReinterpretOp>(op, op.getType(),
                                               inner.getSource());
    return success();
  }
  if (getElementTypeOrSelf(source) == op.getType().getElementType()) {
    replaceWithReshape(rewriter, op, source);
    return success();
  }
  auto view = source.getDefiningOp<ViewOp>();
  std::optional<Element> element =
      view ? reinterpret(rewriter, op.getLoc(), view.getSource(),
                         Window::of(view), op)
           : std::nullopt;
  if (!element)
    return failure();
  rewriter.replaceOpWithNewOp<ViewOp>(op, op.getType(), element->tensor,
                                      element->position);
  return success();
}

/// Writes an updated slice back in the type that it was updated in.
static LogicalResult sinkReinterpret(ScatterOp op, PatternRewriter &rewriter) {
  auto updates = op.getUpdates().getDefiningOp<ReinterpretOp>();
  if (!updates || !op.getIndices().empty() ||
      !updates.getSource().getDefiningOp<ScatterOp>())
    return failure();
  std::optional<Element> dest = reinterpret(
      rewriter, op.getLoc(), op.getDest(), Window::of(op), updates.getSource());
  if (!dest)
    return failure();
  Value updated =
      ScatterOp::create(rewriter, op.getLoc(), dest->tensor.getType(),
                        updates.getSource(), dest->tensor, ValueRange(),
                        ArrayRef<AffineExpr>(), dest->position, false);
  rewriter.replaceOpWithNewOp<ReinterpretOp>(op, op.getType(), updated);
  return success();
}

void xopt::populateUpdatePatterns(RewritePatternSet &patterns) {
  patterns.add(removeTrivial).add(removeWriteBack).add(mergeNested);
  patterns.add(forwardToReaders).add(hoistReinterpret).add(sinkReinterpret);
}
