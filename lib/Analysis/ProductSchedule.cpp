#include "ScheduleDetail.h"

using namespace mlir;
using namespace mlir::xopt;

/// Leaves room for reductions within the 48 KB that any block may have.
constexpr int64_t kMaxStagedBytes = int64_t{40} << 10;
/// Each block reads all vectors once more for a norm. Past this many bytes, a
/// launch of its own takes less time.
constexpr int64_t kMaxNormedBytes = int64_t{256} << 10;

std::optional<Weights> xopt::getWeights(const Kernel &kernel,
                                        MatmulOp product) {
  Value rhs = product.getRhs();
  auto type = cast<RankedTensorType>(rhs.getType());
  if (type.getRank() != 2 || !type.hasStaticShape() ||
      type.getNumElements() == 0)
    return std::nullopt;
  IndexSpace space(rhs.getContext());
  Trace trace(kernel, space);
  trace.visit(getElement(space, rhs, space.addDims(getSizes(rhs))));

  // Any smaller tensor, such as a scale for each column, is loaded as needed.
  SmallVector<Element> large;
  bool isConverted = false;
  for (const auto &[tensor, positions] : trace.positions) {
    if (kernel.computes(tensor)) {
      Operation *op = tensor.getDefiningOp();
      if (!isFree(op) && !isElementwise(op))
        return std::nullopt;
      isConverted |= !isFree(op);
      continue;
    }
    for (AffineExpr position : positions) {
      Element element = lookThroughViews(space, {tensor, position});
      Operation *producer = element.tensor.getDefiningOp();
      if (estimate(getNumElements(element.tensor)) >= type.getNumElements() &&
          !(producer && isFree(producer)) &&
          !llvm::is_contained(large, element))
        large.push_back(element);
    }
  }
  if (large.size() != 1 || kernel.computes(large[0].tensor))
    return std::nullopt;
  std::optional<StridedView> view = getStridedView(space, large[0], type);
  if (!view)
    return std::nullopt;

  Weights weights{*view, isConverted};
  const Layout &layout = weights.layout;
  size_t inner = weights.isAcross(), outer = 1 - inner;
  int64_t bytes = weights.getBytes();
  bool isInRuns =
      layout.aligned && layout.strides[inner] == 1 &&
      space.isMultiple(layout.sizes[inner] * bytes, kAccessBytes) &&
      (layout.sizes[outer] == 1 ||
       space.isMultiple(layout.strides[outer] * bytes, kAccessBytes));
  if (!isInRuns || bytes > 4 || getElementTypeOrSelf(weights.base).isInteger(1))
    return std::nullopt;
  return weights;
}

/// Traces the prologue, and returns whether the family can run it.
static std::optional<RowSchedule> tracePrologue(const Kernel &kernel,
                                                IndexSpace &space, Trace &trace,
                                                Value vectors) {
  Exprs sizes = getSizes(vectors), dims = space.addDims(sizes);
  RowSchedule schedule{sizes[0], sizes[1], {}};
  trace.visit(getElement(space, vectors, dims));
  if (llvm::any_of(kernel.findProducers(vectors), llvm::IsaPred<MatmulOp>) ||
      failed(traceRowOps(kernel, space, trace, schedule, dims[0], dims[1])) ||
      !repeatsLittle(kernel, trace))
    return std::nullopt;
  return schedule;
}

/// Whether each aligned run of `length` items has such a run of columns.
static bool keepsRuns(const ProductSection &section, int64_t length) {
  if (section.items % length != 0 ||
      (section.group > 1 && section.group % length != 0))
    return false;
  IndexSpace space(section.roots[0].getContext());
  AffineExpr first =
      space.addDim(space.constant(section.items / length)) * length;
  AffineExpr member = space.addDim(space.constant(length));
  return llvm::all_of(section.streams, [&](const auto &stream) {
    AffineExpr start = section.getColumn(space, stream, first);
    return space.isMultiple(start, length) &&
           section.getColumn(space, stream, first + member) ==
               space.simplify(start + member);
  });
}

static bool canRunPrologue(const ProductSchedule &schedule) {
  int64_t bytes = schedule.mostVectors * schedule.depth *
                  getElementBytes(schedule.vectors.getType());
  if (!schedule.usesTensorCores())
    return !schedule.hasPrologue || bytes <= kMaxStagedBytes;
  return schedule.prologue.rowOps.empty() || bytes <= kMaxNormedBytes;
}

std::optional<ProductSchedule>
xopt::getProductSchedule(const Kernel &kernel, ArrayRef<MatmulOp> products) {
  MatmulOp first = products.front();
  ProductSchedule schedule;
  schedule.vectors = first.getLhs();
  schedule.mostVectors = getMostRows(first).value_or(0);
  if (schedule.mostVectors < 1 || schedule.mostVectors > kMaxVectors)
    return std::nullopt;
  for (MatmulOp product : products) {
    std::optional<Weights> weights = getWeights(kernel, product);
    if (product.getLhs() != schedule.vectors || !weights)
      return std::nullopt;
    schedule.weights.try_emplace(product, *weights);
    if (weights->getBytes() != schedule.getWeightBytes() ||
        weights->isAcross() != schedule.isAcross())
      return std::nullopt;
  }
  schedule.depth = first.getLhs().getType().getDimSize(1);

  IndexSpace space(first.getContext());
  Trace trace(kernel, space);
  std::optional<RowSchedule> prologue =
      tracePrologue(kernel, space, trace, schedule.vectors);
  if (!prologue || schedule.depth *
                           getElementBytes(schedule.vectors.getType()) %
                           kAccessBytes !=
                       0)
    return std::nullopt;
  schedule.prologue = *prologue;
  schedule.hasPrologue =
      !llvm::all_of(kernel.findProducers(schedule.vectors), isFree);
  std::optional<SmallVector<ProductSection, 3>> sections;
  if (!canRunPrologue(schedule) || !(sections = findSections(kernel, first)))
    return std::nullopt;
  schedule.sections = *sections;

  for (const ProductSection &section : schedule.sections) {
    if ((schedule.usesTensorCores() &&
         !llvm::isPowerOf2_64(section.streams.size())) ||
        (schedule.isAcross() &&
         !keepsRuns(section, kAccessBytes / schedule.getWeightBytes())))
      return std::nullopt;
    // An epilogue is not worth reading any weight twice.
    for (ProductSection::Stream stream : section.streams)
      if ((schedule.columnsComputed[stream.product] += section.items) >
          stream.product.getType().getDimSize(1))
        return std::nullopt;
  }
  return schedule;
}

bool xopt::canOverwrite(const Kernel &kernel, const ProductSchedule &schedule,
                        Value input, Value root) {
  // Every block reads the vectors, and none can know when the others are done.
  for (Operation *product : schedule.weights.keys())
    if (kernel.reads(input, product->getOperands()))
      return false;
  return llvm::all_of(schedule.sections, [&](const ProductSection &section) {
    IndexSpace space(root.getContext());
    EpilogueTrace epilogue(space, kernel, section,
                           space.addDim(space.constant(section.items)));
    return section.isTotal ? !epilogue.trace.positions.contains(input)
                           : readsOnlyStored(epilogue.trace, input, root);
  });
}
