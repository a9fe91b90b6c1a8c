#include "ScheduleDetail.h"
#include "xopt/Analysis/Layout.h"

using namespace mlir;
using namespace mlir::xopt;

/// Each column of an item takes an accumulator for each vector.
constexpr size_t kMaxColumnsPerItem = 4;
/// Leaves room for reductions within the 48 KB that any block may have.
constexpr int64_t kMaxStagedBytes = int64_t{40} * 1024;

/// Whether each column's weights are a run of aligned 16-byte chunks in memory.
static bool hasStreamableWeights(const Kernel &kernel, MatmulOp product) {
  RankedTensorType type = product.getRhs().getType();
  if (type.getRank() != 2 || !type.hasStaticShape() ||
      type.getNumElements() == 0)
    return false;
  std::optional<StridedView> view = getStridedView(product.getRhs());
  if (!view || kernel.computes(view->base))
    return false;
  IndexSpace space(product.getContext());
  int64_t bytes = getElementBytes(type);
  const Layout &layout = view->layout;
  return layout.aligned && layout.strides[0] == 1 &&
         space.isMultiple(layout.sizes[0] * bytes, kAccessBytes) &&
         (layout.sizes[1] == 1 ||
          space.isMultiple(layout.strides[1] * bytes, kAccessBytes));
}

std::optional<RowSchedule> xopt::tracePrologue(const Kernel &kernel,
                                               IndexSpace &space, Trace &trace,
                                               Value vectors) {
  Exprs sizes = getSizes(vectors), dims = space.addDims(sizes);
  RowSchedule schedule{sizes[0], sizes[1], {}};
  trace.visit(getElement(space, vectors, dims));
  if (failed(traceRowOps(kernel, space, trace, schedule, dims[0], dims[1])) ||
      !getColumns(space, kernel, trace).empty() ||
      !repeatsLittle(kernel, trace))
    return std::nullopt;
  return schedule;
}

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

AffineExpr xopt::countVectors(const MatvecSection &section, Value root) {
  size_t index = llvm::find(section.roots, root) - section.roots.begin();
  return product(root.getContext(),
                 selectSizes(root, section.vectorDims[index], true));
}

SmallVector<Element>
xopt::getOutputs(IndexSpace &space, const MatvecSection &section,
                 AffineExpr item,
                 function_ref<AffineExpr(AffineExpr)> addVector) {
  Exprs columns{item};
  if (int64_t distance = section.pairDistance) {
    AffineExpr first = getPairStart(item, distance);
    columns = {first, first + distance};
  }

  SmallVector<Element> outputs;
  llvm::SmallDenseMap<AffineExpr, AffineExpr> vectors;
  for (auto [root, vectorDims] : llvm::zip(section.roots, section.vectorDims)) {
    AffineExpr count = countVectors(section, root);
    AffineExpr &vector = vectors[count];
    if (!vector)
      vector = addVector ? addVector(count) : space.addDim(count);
    auto locate = [&](AffineExpr index, bool ofVectors) {
      return space.linearize(
          space.delinearize(index, selectSizes(root, vectorDims, ofVectors)),
          getSizes(getDomain(root)));
    };
    for (AffineExpr column : columns)
      outputs.push_back(
          {root, space.simplify(locate(vector, true) + locate(column, false))});
  }
  return outputs;
}

SmallVector<Sum> xopt::getSums(IndexSpace &space, const Kernel &kernel,
                               const Trace &trace) {
  SmallVector<Sum> sums;
  for (const auto &[tensor, positions] : trace.positions) {
    if (!kernel.computes(tensor) || !tensor.getDefiningOp<MatmulOp>())
      continue;
    for (AffineExpr position : positions) {
      Exprs coordinates = space.delinearize(position, getSizes(tensor));
      sums.push_back({{tensor, position}, coordinates[0], coordinates[1]});
    }
  }
  return sums;
}

SmallVector<std::pair<MatmulOp, AffineExpr>>
xopt::getColumns(IndexSpace &space, const Kernel &kernel, const Trace &trace) {
  SmallVector<std::pair<MatmulOp, AffineExpr>> columns;
  for (const Sum &sum : getSums(space, kernel, trace)) {
    std::pair column(sum.element.tensor.getDefiningOp<MatmulOp>(), sum.column);
    if (!llvm::is_contained(columns, column))
      columns.push_back(column);
  }
  return columns;
}

/// Finds the dimensions of a root that pick the vector. Fails for an epilogue
/// that the family cannot run.
static std::optional<llvm::SmallBitVector> getVectorDims(const Kernel &kernel,
                                                         Value root) {
  Value domain = getDomain(root);
  IndexSpace space(root.getContext());
  Exprs dims = space.addDims(getSizes(domain));
  Trace trace(kernel, space);
  trace.visitRoot(root, getElement(space, domain, dims).position);
  for (Value tensor : trace.positions.keys())
    if (kernel.computes(tensor) && isRowOp(tensor.getDefiningOp()))
      return std::nullopt;

  llvm::SmallBitVector vectorDims(dims.size());
  bool legal = repeatsLittle(kernel, trace);
  for (const Sum &sum : getSums(space, kernel, trace)) {
    for (unsigned dim = 0; dim < dims.size(); ++dim)
      if (sum.vector.isFunctionOfDim(dim))
        vectorDims.set(dim);
    // Any further dim is the value of an index.
    sum.column.walk([&](AffineExpr part) {
      legal &= !isa<AffineDimExpr>(part) || llvm::is_contained(dims, part);
    });
  }
  return legal ? std::optional(vectorDims) : std::nullopt;
}

namespace {
struct Candidate {
  MatvecSection section;
  SmallVector<std::pair<MatmulOp, AffineExpr>> columns;

  size_t getCost() const { return section.items * columns.size(); }
};
} // namespace

/// The section for one root that computes the fewest columns.
static std::optional<Candidate> getCandidate(const Kernel &kernel, Value root,
                                             AffineExpr rows) {
  std::optional<llvm::SmallBitVector> vectorDims = getVectorDims(kernel, root);
  if (!vectorDims)
    return std::nullopt;
  auto count = [&](bool ofVectors) {
    return product(root.getContext(),
                   selectSizes(root, *vectorDims, ofVectors));
  };
  int64_t width = asConstant(count(false)).value_or(0);
  if (width == 0 ||
      (count(true) != rows &&
       asConstant(count(true)).value_or(kMaxVectors + 1) > kMaxVectors))
    return std::nullopt;

  llvm::SmallSetVector<int64_t, 4> distances;
  distances.insert(0);
  distances.insert(1);
  for (Operation *op : kernel.ops)
    if (auto rotary = dyn_cast<RotaryEmbeddingOp>(op))
      distances.insert(getPairDistance(rotary));

  std::optional<Candidate> best;
  for (int64_t distance : distances) {
    if (distance != 0 && width % (2 * distance) != 0)
      continue;
    MatvecSection section{
        {root}, {*vectorDims}, distance ? width / 2 : width, distance};
    IndexSpace space(root.getContext());
    Trace trace(kernel, space);
    for (Element output : getOutputs(
             space, section, space.addDim(space.constant(section.items))))
      trace.visitRoot(root, output.position);
    bool legal =
        llvm::all_of(getSums(space, kernel, trace), [](const Sum &sum) {
          // The item is the first dim, and the vector the second.
          return !sum.vector.isFunctionOfDim(0) &&
                 !sum.column.isFunctionOfDim(1);
        });
    Candidate candidate{section, getColumns(space, kernel, trace)};
    if (legal && !candidate.columns.empty() &&
        candidate.columns.size() <= kMaxColumnsPerItem &&
        (!best || candidate.getCost() < best->getCost()))
      best = candidate;
  }
  return best;
}

std::optional<MatvecSchedule>
xopt::getMatvecSchedule(const Kernel &kernel, ArrayRef<MatmulOp> products) {
  MatvecSchedule schedule;
  schedule.vectors = MatmulOp(products.front()).getLhs();
  auto type = cast<RankedTensorType>(schedule.vectors.getType());
  schedule.mostVectors =
      getMostRows(products.front()).value_or(kMaxVectors + 1);
  if (schedule.mostVectors > kMaxVectors)
    return std::nullopt;
  for (MatmulOp product : products)
    if (product.getLhs() != schedule.vectors ||
        !hasStreamableWeights(kernel, product))
      return std::nullopt;

  IndexSpace space(type.getContext());
  Trace trace(kernel, space);
  schedule.prologue = tracePrologue(kernel, space, trace, schedule.vectors);
  if (!schedule.prologue)
    return std::nullopt;
  if (llvm::none_of(trace.positions.keys(), [&](Value tensor) {
        return kernel.computes(tensor) && !isFree(tensor.getDefiningOp());
      }))
    schedule.prologue.reset();
  else if (schedule.mostVectors * type.getDimSize(1) * getElementBytes(type) >
           kMaxStagedBytes)
    return std::nullopt;

  SmallVector<Candidate> candidates;
  for (Value root : kernel.roots) {
    std::optional<Candidate> candidate =
        getCandidate(kernel, root, getRows(products.front()));
    if (!candidate)
      return std::nullopt;
    auto *same = llvm::find_if(candidates, [&](const Candidate &other) {
      return other.columns == candidate->columns &&
             other.section.items == candidate->section.items &&
             other.section.pairDistance == candidate->section.pairDistance;
    });
    if (same == candidates.end()) {
      candidates.push_back(*candidate);
    } else {
      same->section.roots.push_back(root);
      same->section.vectorDims.push_back(candidate->section.vectorDims[0]);
    }
  }

  // An epilogue is not worth reading any weight twice.
  for (const Candidate &candidate : candidates) {
    schedule.sections.push_back(candidate.section);
    for (MatmulOp product : llvm::make_first_range(candidate.columns))
      if ((schedule.columnsComputed[product] += candidate.section.items) >
          product.getType().getDimSize(1))
        return std::nullopt;
  }
  return schedule;
}
