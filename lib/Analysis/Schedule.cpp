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

bool xopt::hasLongRows(Operation *op) {
  // A block passes over so many columns in the time that a few launches take.
  constexpr int64_t kFewRows = 64, kManyColumns = 1 << 15;
  AffineExpr columns = getSizes(op->getOperand(0)).back();
  std::optional<int64_t> rows = getMostRows(op);
  return rows && *rows <= kFewRows &&
         (estimate(columns) > kManyColumns ||
          (getRows(op) == 1 && !asConstant(columns)));
}

bool xopt::repeatsLittle(const Kernel &kernel, const Trace &trace) {
  return llvm::none_of(trace.positions, [&](const auto &entry) {
    return kernel.computes(entry.first) &&
           !isFree(entry.first.getDefiningOp()) &&
           entry.second.size() > kMaxPositions;
  });
}

LogicalResult xopt::traceRowOps(const Kernel &kernel, IndexSpace &space,
                                Trace &trace, RowSchedule &schedule,
                                AffineExpr row, AffineExpr column) {
  auto rowOps = llvm::filter_to_vector(kernel.ops, isRowOp);
  llvm::sort(rowOps,
             [](Operation *a, Operation *b) { return b->isBeforeInBlock(a); });
  for (Operation *op : rowOps) {
    auto positions = trace.positions.lookup(op->getResult(0));
    if (positions.empty())
      continue;
    Value input = op->getOperand(0);
    Exprs sizes = getSizes(input);
    if (sizes.pop_back_val() != schedule.columns ||
        product(op->getContext(), sizes) != schedule.rows)
      return failure();
    AffineExpr own = space.simplify(row * schedule.columns + column);
    for (AffineExpr position : positions)
      if (getRow(space, op, position) != space.simplify(row) ||
          (isa<ScanOp>(op) && (position != own || schedule.columns == 1)))
        return failure();
    // Scans run in the last pass, so only another scan can follow one.
    if (!isa<ScanOp>(op) &&
        llvm::any_of(kernel.findRowOps(input), llvm::IsaPred<ScanOp>))
      return failure();
    trace.visit({input, own});
    schedule.rowOps.insert(schedule.rowOps.begin(), op);
  }
  return success();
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

static std::optional<Schedule> traceRows(const Kernel &kernel,
                                         IndexSpace &space, Trace &trace,
                                         Operation *someRowOp) {
  Value input = someRowOp->getOperand(0);
  Exprs sizes = getSizes(input);
  AffineExpr columns = sizes.pop_back_val();
  RowSchedule schedule{product(input.getContext(), sizes), columns, {}};
  AffineExpr row = space.addDim(schedule.rows), column = space.addDim(columns);
  for (Value root : kernel.roots) {
    AffineExpr count = getNumElements(getDomain(root));
    if (count == schedule.rows)
      trace.visitRoot(root, space.simplify(row));
    else if (count == getNumElements(input))
      trace.visitRoot(root, space.simplify(row * columns + column));
    else
      return std::nullopt;
  }
  if (failed(traceRowOps(kernel, space, trace, schedule, row, column)))
    return std::nullopt;

  auto needsTotal = [&](Value value) {
    return !kernel.findRowOps(value).empty();
  };
  bool onlyReduces = llvm::all_of(schedule.rowOps, llvm::IsaPred<ReduceOp>);
  schedule.isOnePass =
      onlyReduces &&
      llvm::none_of(
          schedule.rowOps,
          [&](Operation *op) { return needsTotal(op->getOperand(0)); }) &&
      llvm::none_of(kernel.roots, [&](Value root) {
        return getNumElements(getDomain(root)) != schedule.rows &&
               needsTotal(root);
      });
  // Each pass over long rows is better off as a kernel that fills the chip.
  if (onlyReduces && !schedule.isOnePass &&
      llvm::any_of(schedule.rowOps, hasLongRows))
    return std::nullopt;
  return schedule;
}

static std::optional<Schedule> traceMapOrRows(const Kernel &kernel,
                                              IndexSpace &space, Trace &trace) {
  const auto *rowOp = llvm::find_if(kernel.ops, isRowOp);
  return rowOp == kernel.ops.end() ? traceMap(kernel, space, trace)
                                   : traceRows(kernel, space, trace, *rowOp);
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
    return getMatvecSchedule(kernel, products);

  IndexSpace space(kernel.roots.front().getContext());
  Trace trace(kernel, space);
  std::optional<Schedule> schedule = traceMapOrRows(kernel, space, trace);
  return repeatsLittle(kernel, trace) ? schedule : std::nullopt;
}

/// Whether the trace reads `input` only where it stores `root`.
static bool readsOnlyStored(const Trace &trace, Value input, Value root) {
  return llvm::all_of(trace.positions.lookup(input), [&](AffineExpr position) {
    return llvm::is_contained(trace.stores, Element{root, position});
  });
}

bool xopt::canOverwrite(const Kernel &kernel, Value input, Value root) {
  std::optional<Schedule> schedule = getSchedule(kernel);
  if (!schedule || std::holds_alternative<AttentionSchedule>(*schedule))
    return false;
  // Outside maps, spare threads repeat the last element's work and drop the
  // result. They must not check an index that is being overwritten.
  if (!std::holds_alternative<MapSchedule>(*schedule) &&
      isa<IntegerType>(getElementTypeOrSelf(input)))
    return false;

  IndexSpace space(root.getContext());
  Trace trace(kernel, space);
  if (auto *matvec = std::get_if<MatvecSchedule>(&*schedule)) {
    (void)tracePrologue(kernel, space, trace, matvec->vectors);
    if (trace.positions.contains(input))
      return false;
    for (MatmulOp product : getOps<MatmulOp>(kernel))
      if (lookThroughViews(product.getRhs()) == input)
        return false;
    return llvm::all_of(matvec->sections, [&](const MatvecSection &section) {
      Trace epilogue(kernel, space);
      for (auto [output, position] : getOutputs(
               space, section, space.addDim(space.constant(section.items))))
        epilogue.visitRoot(output, position);
      return readsOnlyStored(epilogue, input, root);
    });
  }
  // A whole team reads what belongs to a row, and one of its threads stores it.
  if (auto *rows = std::get_if<RowSchedule>(&*schedule);
      rows && getNumElements(getDomain(root)) == rows->rows)
    return false;
  (void)traceMapOrRows(kernel, space, trace);
  return readsOnlyStored(trace, input, root);
}
