// Which columns of products each root of a kernel needs.

#include "ScheduleDetail.h"

using namespace mlir;
using namespace mlir::xopt;

/// Each stream of an item takes its own accumulators.
constexpr size_t kMaxStreams = 4;
/// One block holds all sums of a group in its registers.
constexpr int64_t kMaxGroupSums = 8192;

/// The sizes of a root's domain, with 1 in each dimension that picks the
/// vector, or in each that does not.
static Exprs selectSizes(Value root, const llvm::SmallBitVector &vectorDims,
                         bool ofVectors) {
  Exprs sizes = getSizes(getDomain(root));
  for (auto [dim, size] : llvm::enumerate(sizes))
    if (vectorDims[dim] != ofVectors)
      size = getAffineConstantExpr(1, root.getContext());
  return sizes;
}

AffineExpr ProductSection::countVectors(size_t root) const {
  return product(roots[root].getContext(),
                 selectSizes(roots[root], vectorDims[root], true));
}

AffineExpr ProductSection::getColumn(IndexSpace &space, const Stream &stream,
                                     AffineExpr item) const {
  return space.simplify(space.substitute(stream.first, item.floorDiv(group)) +
                        item % group);
}

static AffineExpr getRowLength(Operation *op) {
  return getSizes(op->getOperand(0)).back();
}

/// Adds the trace's sums that are not yet known.
static void collectSums(IndexSpace &space, const Kernel &kernel,
                        const Trace &trace, size_t item,
                        SmallVectorImpl<EpilogueTrace::Sum> &sums) {
  for (const auto &[tensor, positions] : trace.positions) {
    if (!kernel.computes(tensor) || !tensor.getDefiningOp<MatmulOp>())
      continue;
    auto known = llvm::count_if(
        sums, [&](const auto &sum) { return sum.element.tensor == tensor; });
    for (AffineExpr position : llvm::drop_begin(positions, known)) {
      Exprs at = space.delinearize(position, getSizes(tensor));
      sums.push_back({{tensor, position}, at[0], at[1], item});
    }
  }
}

EpilogueTrace::EpilogueTrace(IndexSpace &space, const Kernel &kernel,
                             const ProductSection &section,
                             ArrayRef<AffineExpr> items,
                             function_ref<AffineExpr(AffineExpr)> addVector)
    : trace(kernel, space), positions(section.roots.size()) {
  llvm::SmallDenseMap<AffineExpr, AffineExpr> vectors;
  for (auto [index, root] : llvm::enumerate(section.roots)) {
    AffineExpr count = section.countVectors(index);
    AffineExpr &vector = vectors[count];
    if (!vector)
      vector = addVector ? addVector(count) : space.addDim(count);
    auto locate = [&](AffineExpr flat, bool ofVectors) {
      return space.linearize(
          space.delinearize(
              flat, selectSizes(root, section.vectorDims[index], ofVectors)),
          getSizes(getDomain(root)));
    };
    for (auto [number, item] :
         llvm::enumerate(section.isTotal ? items.take_front() : items)) {
      Exprs columns{section.isTotal ? space.constant(0) : item};
      if (int64_t distance = section.pairDistance)
        columns = {getPairStart(item, distance),
                   getPairStart(item, distance) + distance};
      for (AffineExpr column : columns) {
        positions[index].push_back(
            space.simplify(locate(vector, true) + locate(column, false)));
        trace.visitRoot(root, positions[index].back());
      }
      collectSums(space, kernel, trace, number, sums);
    }
  }

  for (Operation *op : getRowOps(kernel)) {
    Row row{op, {}, {}};
    for (AffineExpr position : trace.positions.lookup(op->getResult(0)))
      row.rows.insert(getRow(space, op, position));
    if (row.rows.empty())
      continue;
    AffineExpr length = getRowLength(op);
    for (auto [number, item] : llvm::enumerate(items)) {
      row.terms.push_back(space.simplify(row.rows[0] * length + item % length));
      trace.visit({op->getOperand(0), row.terms.back()});
      collectSums(space, kernel, trace, number, sums);
    }
    rows.insert(rows.begin(), row);
  }
}

namespace {
/// What a root's epilogue is made of, before it is divided into items.
struct Survey {
  llvm::SmallBitVector vectorDims;
  SmallVector<Operation *> rowOps;
  /// Sums reach the root only by way of the row ops.
  bool isReduced;
};
} // namespace

static std::optional<Survey> survey(const Kernel &kernel, Value root) {
  Value domain = getDomain(root);
  IndexSpace space(root.getContext());
  Exprs dims = space.addDims(getSizes(domain));
  Trace trace(kernel, space);
  trace.visitRoot(root, getElement(space, domain, dims).position);
  SmallVector<EpilogueTrace::Sum> sums;
  collectSums(space, kernel, trace, 0, sums);
  Survey found{llvm::SmallBitVector(dims.size()), {}, sums.empty()};
  for (Operation *op : getRowOps(kernel)) {
    auto positions = trace.positions.lookup(op->getResult(0));
    if (positions.empty())
      continue;
    // A row op on anything else would only make blocks wait for each other.
    if (llvm::none_of(kernel.findProducers(op->getOperand(0)),
                      llvm::IsaPred<MatmulOp>))
      return std::nullopt;
    AffineExpr length = getRowLength(op);
    trace.visit({op->getOperand(0),
                 space.simplify(getRow(space, op, positions[0]) * length +
                                space.addDim(length))});
    found.rowOps.push_back(op);
  }
  if (!repeatsLittle(kernel, trace))
    return std::nullopt;

  collectSums(space, kernel, trace, 0, sums);
  for (const auto &sum : sums)
    for (unsigned dim = 0; dim < dims.size(); ++dim)
      if (sum.vector.isFunctionOfDim(dim))
        found.vectorDims.set(dim);
  return found;
}

/// Sets a section's streams. Fails if an item needs what its group lacks.
static LogicalResult findStreams(const Kernel &kernel,
                                 ProductSection &section) {
  IndexSpace space(section.roots[0].getContext());
  AffineExpr group =
      space.addDim(space.constant(section.items / section.group));
  AffineExpr member = space.addDim(space.constant(section.group));
  Exprs vectors;
  EpilogueTrace epilogue(space, kernel, section,
                         space.simplify(group * section.group + member),
                         [&](AffineExpr count) {
                           return vectors.emplace_back(space.addDim(count));
                         });
  // This also rules out the values of indices.
  auto usesOnly = [](AffineExpr expr, ArrayRef<AffineExpr> dims) {
    bool isKnown = true;
    expr.walk([&](AffineExpr part) {
      isKnown &= !isa<AffineDimExpr>(part) || llvm::is_contained(dims, part);
    });
    return isKnown;
  };

  section.streams.clear();
  for (const auto &sum : epilogue.sums) {
    ProductSection::Stream stream{
        sum.element.tensor.getDefiningOp<MatmulOp>(),
        space.simplify(sum.column.floorDiv(section.group) * section.group)};
    if (!usesOnly(sum.vector, vectors) || !usesOnly(stream.first, group) ||
        stream.product.getType().getDimSize(1) % section.group != 0)
      return failure();
    if (!llvm::is_contained(section.streams, stream))
      section.streams.push_back(stream);
  }
  Exprs ofGroup = vectors;
  ofGroup.push_back(group);
  for (const auto &row : epilogue.rows)
    if (row.rows.size() != 1 || !usesOnly(row.rows[0], ofGroup) ||
        getRowLength(row.op) !=
            (section.isTotal ? section.items : section.group))
      return failure();
  return success(!section.streams.empty() &&
                 section.streams.size() <= kMaxStreams);
}

/// The ways to divide a root's `width` columns into items, simplest first.
static SmallVector<ProductSection> listDivisions(const Kernel &kernel,
                                                 Value root,
                                                 const Survey &found,
                                                 int64_t width) {
  SmallVector<ProductSection> divisions;
  auto add = [&](int64_t items) -> ProductSection & {
    return divisions.emplace_back(
        ProductSection{{root}, {found.vectorDims}, {}, items});
  };
  if (found.rowOps.empty()) {
    add(width);
    llvm::SmallSetVector<int64_t, 4> distances;
    distances.insert(1);
    for (Operation *op : kernel.ops)
      if (auto rotary = dyn_cast<RotaryEmbeddingOp>(op))
        distances.insert(getPairDistance(rotary));
    for (int64_t distance : distances)
      if (width % (2 * distance) == 0)
        add(width / 2).pairDistance = distance;
  }

  Exprs sizes = getSizes(
      getDomain(found.rowOps.empty() ? root : found.rowOps[0]->getOperand(0)));
  int64_t length = sizes.empty() ? 0 : asConstant(sizes.back()).value_or(0);
  if (length > 1 && width % length == 0)
    add(width).group = length;
  auto isPlainReduction = [&](Operation *op) {
    return isa<ReduceOp>(op) &&
           llvm::none_of(kernel.findRowOps(op->getOperand(0)),
                         [&](Operation *x) {
                           return llvm::is_contained(found.rowOps, x);
                         });
  };
  if (length > 1 && width == 1 && found.isReduced && !found.rowOps.empty() &&
      llvm::all_of(found.rowOps, isPlainReduction))
    add(length).isTotal = true;
  return divisions;
}

/// The section for one root that computes the fewest columns.
static std::optional<ProductSection> findSection(const Kernel &kernel,
                                                 Value root, MatmulOp some) {
  std::optional<Survey> found = survey(kernel, root);
  if (!found)
    return std::nullopt;
  auto count = [&](bool ofVectors) {
    return product(root.getContext(),
                   selectSizes(root, found->vectorDims, ofVectors));
  };
  int64_t width = asConstant(count(false)).value_or(0),
          vectors = getMostRows(some).value_or(0);
  if (width == 0 || (count(true) != getRows(some) &&
                     asConstant(count(true)).value_or(vectors + 1) > vectors))
    return std::nullopt;

  std::optional<ProductSection> best;
  for (ProductSection &section : listDivisions(kernel, root, *found, width))
    if (section.group * int64_t(llvm::PowerOf2Ceil(vectors)) <= kMaxGroupSums &&
        succeeded(findStreams(kernel, section)) &&
        (!best || section.items * section.streams.size() <
                      best->items * best->streams.size()))
      best = section;
  return best;
}

std::optional<SmallVector<ProductSection, 3>>
xopt::findSections(const Kernel &kernel, MatmulOp product) {
  SmallVector<ProductSection, 3> sections;
  auto describe = [](const ProductSection &x) {
    return std::tie(x.streams, x.items, x.pairDistance, x.group, x.isTotal);
  };
  for (Value root : kernel.roots) {
    std::optional<ProductSection> section = findSection(kernel, root, product);
    if (!section)
      return std::nullopt;
    auto *same = llvm::find_if(sections, [&](const ProductSection &other) {
      return describe(other) == describe(*section);
    });
    if (same == sections.end()) {
      sections.push_back(*section);
      continue;
    }
    same->roots.push_back(root);
    same->vectorDims.push_back(section->vectorDims[0]);
    if (failed(findStreams(kernel, *same)))
      return std::nullopt;
  }
  return sections;
}
