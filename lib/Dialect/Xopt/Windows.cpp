#include "xopt/Dialect/Xopt/Windows.h"

#include "llvm/ADT/SetVector.h"

using namespace mlir;
using namespace mlir::xopt;

Window Window::whole(Value tensor) {
  return {{getNumElements(tensor)}, getAffineDimExpr(0, tensor.getContext())};
}

Window Window::of(ViewOp view) {
  return {getSizes(view.getType()), view.getPosition()};
}

Window Window::of(ScatterOp scatter) {
  Exprs extents = getSizes(scatter.getUpdates());
  llvm::append_range(extents, scatter.getBounds());
  return {extents, scatter.getPosition()};
}

Windows xopt::getReadWindows(OpOperand &use) {
  if (auto view = dyn_cast<ViewOp>(use.getOwner()))
    return {Window::of(view)};
  auto fusion = dyn_cast<FusionOp>(use.getOwner());
  if (!fusion || isOverwritten(use))
    return {Window::whole(use.get())};
  Windows windows;
  for (OpOperand &inner :
       fusion.getBody()->getArgument(use.getOperandNumber()).getUses())
    llvm::append_range(windows, getReadWindows(inner));
  return windows;
}

Windows xopt::getWrittenWindows(Value result) {
  unsigned index = cast<OpResult>(result).getResultNumber();
  Value root = result;
  if (auto fusion = result.getDefiningOp<FusionOp>())
    root = fusion.getBody()->getTerminator()->getOperand(index);
  if (auto scatter = root.getDefiningOp<ScatterOp>())
    return {Window::of(scatter)};

  Windows windows;
  if (auto call = result.getDefiningOp<CallOp>(); call && call.getWindows())
    for (auto window : call.getWindowsAttr().getAsRange<WindowAttr>())
      if (window.getResult() == index)
        windows.push_back({Exprs(window.getExtents()), window.getPosition()});
  return windows.empty() ? Windows{Window::whole(result)} : windows;
}

/// The window's position, over new dims of `space`.
static AffineExpr addTo(IndexSpace &space, const Window &window) {
  return space.substitute(window.position, space.addDims(window.extents));
}

/// How far the position moves at the first step along each dim.
static Exprs getSteps(const Window &window) {
  IndexSpace space(window.position.getContext());
  Exprs point(window.extents.size(), space.constant(0)), steps;
  AffineExpr origin = window.position.replaceDims(point);
  for (AffineExpr &coordinate : point) {
    coordinate = space.constant(1);
    steps.push_back(
        space.simplify(window.position.replaceDims(point) - origin));
    coordinate = space.constant(0);
  }
  return steps;
}

/// Two boxes are apart in some dimension. Their positions are then apart modulo
/// the stride of the dimension before it.
static bool areApart(const Window &a, const Window &b,
                     ArrayRef<AffineExpr> sizes) {
  IndexSpace space(a.position.getContext());
  AffineExpr first = addTo(space, a), second = addTo(space, b);
  auto isOrdered = [&](AffineExpr lhs, AffineExpr rhs) {
    return space.isLess(lhs, rhs) || space.isLess(rhs, lhs);
  };
  if (isOrdered(first, second))
    return true;
  llvm::SmallSetVector<AffineExpr, 8> periods;
  periods.insert_range(getRowMajorStrides(sizes));
  periods.insert_range(getSteps(a));
  return llvm::any_of(periods, [&](AffineExpr period) {
    return estimate(period) > 1 && isOrdered(first % period, second % period);
  });
}

bool xopt::areDisjoint(ArrayRef<Window> a, ArrayRef<Window> b,
                       ArrayRef<AffineExpr> sizes) {
  return llvm::all_of(a, [&](const Window &first) {
    return llvm::all_of(b, [&](const Window &second) {
      return areApart(first, second, sizes);
    });
  });
}

std::optional<Exprs> xopt::locate(const Window &inner, const Window &outer,
                                  bool coversAll) {
  IndexSpace space(inner.position.getContext());
  Exprs dims = space.addDims(inner.extents);
  AffineExpr position = space.simplify(inner.position);
  MLIRContext *context = position.getContext();
  // All of `outer` in its own order needs no proof of ranges.
  if (Exprs same = space.delinearize(space.linearize(dims, inner.extents),
                                     outer.extents);
      product(context, inner.extents) == product(context, outer.extents) &&
      space.substitute(outer.position, same) == position)
    return same;

  Exprs steps = getSteps(outer), coordinates(steps.size(), space.constant(0));
  auto order = llvm::to_vector(llvm::seq<size_t>(steps.size()));
  llvm::sort(order, [&](size_t a, size_t b) {
    return estimate(steps[a]) > estimate(steps[b]);
  });

  bool isPermutation = coversAll && space.getLinearBounds(addTo(space, outer));

  // The guess takes each dim's share in turn, and is then checked.
  AffineExpr rest = position - space.substitute(outer.position, coordinates);
  for (size_t dim : order) {
    if (outer.extents[dim] == 1)
      continue;
    if (estimate(steps[dim]) <= 0)
      return std::nullopt;
    coordinates[dim] = space.simplify(rest.floorDiv(steps[dim]));
    rest = rest % steps[dim];
    if (!isPermutation && (!space.isNonNegative(coordinates[dim]) ||
                           !space.isLess(coordinates[dim], outer.extents[dim])))
      return std::nullopt;
  }
  if (space.substitute(outer.position, coordinates) != position)
    return std::nullopt;
  return coordinates;
}

namespace {
/// The coordinates from `start` up to `end`.
struct Span {
  AffineExpr start, end;
};
} // namespace

/// The coordinates that windows take in one dimension; all of them, if in
/// doubt.
static Span getSpan(ArrayRef<Window> windows, ArrayRef<AffineExpr> sizes,
                    size_t dim) {
  IndexSpace space(sizes[dim].getContext());
  Span all{space.constant(0), sizes[dim]};
  std::optional<Span> span;
  for (const Window &window : windows) {
    AffineExpr coordinate = space.delinearize(addTo(space, window), sizes)[dim];
    // Only then are the bounds reached, and so known to lie in the tensor.
    auto bounds = space.getLinearBounds(coordinate);
    if (!bounds)
      return all;
    Span next{bounds->first, space.simplify(bounds->second + 1)};
    auto least = [&](AffineExpr a, AffineExpr b, int64_t sign,
                     AffineExpr otherwise) {
      return space.isNonNegative((b - a) * sign)   ? a
             : space.isNonNegative((a - b) * sign) ? b
                                                   : otherwise;
    };
    span = !span ? next
                 : Span{least(span->start, next.start, 1, all.start),
                        least(span->end, next.end, -1, all.end)};
  }
  return span.value_or(all);
}

Box Box::around(ArrayRef<Window> read, ArrayRef<Window> written,
                ArrayRef<AffineExpr> sizes) {
  Box box;
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    IndexSpace space(sizes[dim].getContext());
    Span span = getSpan(written, sizes, dim), other = getSpan(read, sizes, dim);
    auto isWithin = [&](AffineExpr bound) {
      return space.isNonNegative(bound - span.start) &&
             space.isNonNegative(span.end - bound);
    };
    if (span.start == 0 && span.end == sizes[dim])
      span = other;
    if (isWithin(other.start))
      span.start = other.start;
    if (isWithin(other.end))
      span.end = other.end;
    box.starts.push_back(span.start);
    box.sizes.push_back(space.simplify(span.end - span.start));
  }
  return box;
}

Value xopt::createSlice(OpBuilder &builder, Location loc, Value source,
                        const Box &box) {
  return createView(
      builder, loc, source, box.sizes, [&](ArrayRef<AffineExpr> within) {
        Exprs coordinates;
        for (auto [start, offset] : llvm::zip_equal(box.starts, within))
          coordinates.push_back(start + offset);
        return coordinates;
      });
}
