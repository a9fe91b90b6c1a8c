#include "ScheduleDetail.h"

using namespace mlir;
using namespace mlir::xopt;

/// These bound the size of a kernel's code, and the depth of recursion over it.
constexpr size_t kMaxOps = 160;
constexpr size_t kMaxPositions = 4;
constexpr size_t kMaxConcats = 4;

template <typename Op>
static SmallVector<Op> getOps(const Kernel &kernel) {
  SmallVector<Op> found;
  for (Operation *op : kernel.ops)
    if (auto typed = dyn_cast<Op>(op))
      found.push_back(typed);
  return found;
}

AffineExpr xopt::getRows(Operation *op) {
  if (!isa<MatmulOp>(op) && !isRowOp(op) && !isAttention(op))
    return nullptr;
  Exprs sizes = getSizes(op->getOperand(0));
  if (!isAttention(op))
    return product(op->getContext(), ArrayRef(sizes).drop_back());
  Exprs key = getSizes(op->getOperand(1));
  return normalize(isa<AttentionOp>(op)
                       ? sizes[1].floorDiv(key[1]) * sizes[2]
                       : sizes[1].floorDiv(key.end()[-2]) * sizes[0]);
}

std::optional<int64_t> xopt::getMostRows(Operation *op) {
  std::optional<int64_t> fixed = asConstant(getRows(op));
  auto bound = op->getAttrOfType<IntegerAttr>(kMostRowsAttr);
  if (fixed || !bound || !bound.getValue().isStrictlyPositive())
    return fixed;
  return bound.getValue().getLimitedValue(std::numeric_limits<int64_t>::max());
}

bool xopt::repeatsLittle(const Kernel &kernel, const Trace &trace) {
  return llvm::none_of(trace.positions, [&](const auto &entry) {
    return kernel.computes(entry.first) &&
           !isFree(entry.first.getDefiningOp()) &&
           entry.second.size() > kMaxPositions;
  });
}

/// The distance of a rotary embedding that is computed in step with the roots.
static int64_t findPairDistance(const Kernel &kernel, AffineExpr count) {
  SmallVector<RotaryEmbeddingOp> rotaries = getOps<RotaryEmbeddingOp>(kernel);
  if (rotaries.empty())
    return 0;
  IndexSpace space(count.getContext());
  Trace trace(kernel, space);
  AffineExpr position = space.addDim(count);
  for (Value root : kernel.roots)
    trace.visitRoot(root, position);
  for (RotaryEmbeddingOp rotary : rotaries)
    if (getNumElements(rotary) == count &&
        trace.positions.lookup(rotary).contains(position))
      return getPairDistance(rotary);
  return 0;
}

static std::optional<Schedule> traceMap(const Kernel &kernel, IndexSpace &space,
                                        Trace &trace) {
  AffineExpr count = getNumElements(getDomain(kernel.roots.front()));
  for (Value root : kernel.roots)
    if (getNumElements(getDomain(root)) != count)
      return std::nullopt;
  int64_t distance = findPairDistance(kernel, count);
  Exprs positions{space.addDim(distance ? count.floorDiv(2) : count)};
  if (distance) {
    AffineExpr first = getPairStart(positions[0], distance);
    positions = {first, first + distance};
  }
  for (Value root : kernel.roots)
    for (AffineExpr position : positions)
      trace.visitRoot(root, space.simplify(position));
  return MapSchedule{count, distance};
}

static std::optional<Schedule> traceMapOrRows(const Kernel &kernel,
                                              IndexSpace &space, Trace &trace) {
  if (llvm::none_of(kernel.ops, isRowOp))
    return traceMap(kernel, space, trace);
  return traceRows(kernel, space, trace);
}

static std::optional<Schedule> getMapOrRows(const Kernel &kernel) {
  IndexSpace space(kernel.roots.front().getContext());
  Trace trace(kernel, space);
  std::optional<Schedule> schedule = traceMapOrRows(kernel, space, trace);
  return repeatsLittle(kernel, trace) ? schedule : std::nullopt;
}

static std::optional<Schedule> getPartsSchedule(const Kernel &kernel) {
  // A longer row may want a block of another size.
  constexpr int64_t kMaxParts = 4, kMaxColumns = 4096;
  llvm::SmallMapVector<AffineExpr, Kernel, 2> parts;
  for (Value root : kernel.roots) {
    Kernel &part = parts[getNumElements(getDomain(root))];
    part.roots.push_back(root);
    part.ops.insert_range(kernel.findProducers(root));
  }
  if (parts.size() < 2 || parts.size() > kMaxParts)
    return std::nullopt;

  PartsSchedule schedule;
  DenseSet<Operation *> rowOps;
  for (const Kernel &part : parts.values()) {
    for (Value root : kernel.roots)
      if (part.computes(root) && !llvm::is_contained(part.roots, root))
        return std::nullopt;
    for (Operation *op : getRowOps(part))
      if (!rowOps.insert(op).second ||
          estimate(getSizes(op->getOperand(0)).back()) > kMaxColumns)
        return std::nullopt;
    if (!getMapOrRows(schedule.parts.emplace_back(part)))
      return std::nullopt;
  }
  return schedule;
}

/// A scatter writes straight to memory, so the kernel cannot use its result or
/// compute its destination.
static bool canRunScatter(const Kernel &kernel, ScatterOp scatter) {
  return llvm::none_of(
             scatter->getUsers(),
             [&](Operation *user) { return kernel.ops.contains(user); }) &&
         (!kernel.computes(scatter.getDest()) ||
          !llvm::is_contained(kernel.roots, scatter.getDest()));
}

/// Whether attention's tiles hold so few queries that each key is read once.
static bool readsKeysOnce(Operation *op) {
  std::optional<int64_t> rows = getMostRows(op);
  return rows && *rows <= kFragmentRows;
}

static std::optional<Schedule> getAttentionSchedule(const Kernel &kernel) {
  auto ops = llvm::filter_to_vector(kernel.ops, isAttention);
  if (ops.size() > 1 || kernel.roots.size() > 1 ||
      llvm::any_of(kernel.ops, isRowOp))
    return std::nullopt;
  Operation *op = ops.front();
  Value result = op->getResult(0), root = kernel.roots.front();
  if (getNumElements(getDomain(root)) != getNumElements(result))
    return std::nullopt;
  IndexSpace space(op->getContext());
  Trace trace(kernel, space);
  AffineExpr position = space.simplify(space.addDim(getNumElements(result)));
  trace.visitRoot(root, position);
  if (trace.positions.lookup(result).getArrayRef() != ArrayRef(position) ||
      !repeatsLittle(kernel, trace))
    return std::nullopt;
  for (Value keys : op->getOperands().slice(1, 2))
    if (kernel.computes(lookThroughViews(keys)) && !readsKeysOnce(op))
      return std::nullopt;
  return AttentionSchedule{op};
}

std::optional<Schedule> xopt::getSchedule(const Kernel &kernel) {
  if (kernel.roots.empty() ||
      llvm::SmallDenseSet<Value>(llvm::from_range, kernel.roots).size() !=
          kernel.roots.size() ||
      llvm::count_if(kernel.ops, std::not_fn(isFree)) > ptrdiff_t{kMaxOps} ||
      getOps<tensor::ConcatOp>(kernel).size() > kMaxConcats)
    return std::nullopt;
  if (llvm::any_of(
          kernel.ops,
          llvm::IsaPred<UnifiedAttentionOp, FusedAddRmsNormOp, ReinterpretOp>))
    return std::nullopt;
  for (ScatterOp scatter : getOps<ScatterOp>(kernel))
    if (!canRunScatter(kernel, scatter))
      return std::nullopt;

  SmallVector<MatmulOp> products = getOps<MatmulOp>(kernel);
  if (llvm::any_of(kernel.ops, isAttention))
    return products.empty() ? getAttentionSchedule(kernel) : std::nullopt;
  if (!products.empty() && !getOps<ScanOp>(kernel).empty())
    return std::nullopt;
  if (!products.empty())
    return getProductSchedule(kernel, products);

  std::optional<Schedule> schedule = getMapOrRows(kernel);
  return schedule ? schedule : getPartsSchedule(kernel);
}

bool xopt::readsOnlyStored(const Trace &trace, Value input, Value root) {
  return llvm::all_of(trace.positions.lookup(input), [&](AffineExpr position) {
    return llvm::is_contained(trace.stores, Element{root, position});
  });
}

bool xopt::canOverwrite(const Kernel &kernel, Value input, Value root) {
  std::optional<Schedule> schedule = getSchedule(kernel);
  if (!schedule || std::holds_alternative<AttentionSchedule>(*schedule))
    return false;
  if (auto *parts = std::get_if<PartsSchedule>(&*schedule))
    return llvm::all_of(parts->parts, [&](const Kernel &part) {
      return llvm::is_contained(part.roots, root)
                 ? canOverwrite(part, input, root)
                 : !part.reads(input, part.roots);
    });
  // Outside maps, spare threads repeat the last element's work and drop the
  // result. They must not check an index that is being overwritten.
  if (!std::holds_alternative<MapSchedule>(*schedule) &&
      isa<IntegerType>(getElementTypeOrSelf(input)))
    return false;

  if (auto *products = std::get_if<ProductSchedule>(&*schedule))
    return canOverwrite(kernel, *products, input, root);
  // A whole team reads what belongs to a row, and one of its threads stores it.
  if (auto *rows = std::get_if<RowSchedule>(&*schedule);
      rows && rows->isPerRow(root))
    return false;
  IndexSpace space(root.getContext());
  Trace trace(kernel, space);
  (void)traceMapOrRows(kernel, space, trace);
  return readsOnlyStored(trace, input, root);
}
