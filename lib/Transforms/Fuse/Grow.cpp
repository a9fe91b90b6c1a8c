#include "Clusters.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "xopt/Dialect/Xopt/Windows.h"

using namespace mlir;
using namespace mlir::xopt;

namespace {

/// What it costs to compute a tensor again in another kernel.
struct Cost {
  /// Repeating it costs no more than loading it would.
  bool cheap = false;
  /// It needs no load for each element: broadcasts and coordinates make it.
  bool light = false;
  /// It is so large that computing it twice takes less time than storing it.
  bool bulky = false;
  /// It is a norm, or elementwise work on one.
  bool normalized = false;
  /// It is a product that xopt runs, or elementwise work on one.
  bool multiplied = false;
  /// The length of the chain of cheap ops that it ends.
  unsigned depth = 0;
};

class Grower {
public:
  Grower(func::FuncOp program, int64_t mostRows)
      : body(program.front()), mostRows(mostRows) {}

  Clustering run() && {
    for (Operation &op : body)
      if (op.getNumResults() == 1 && !isa<CallOp>(op))
        costs[op.getResult(0)] = computeCost(&op);
    for (Operation *op = &body.back(); op; op = op->getPrevNode())
      visit(op);
    return std::move(result);
  }

private:
  using Readers = llvm::SmallSetVector<Cluster *, 4>;

  bool isGenerated(MatmulOp product) const;
  Cost computeCost(Operation *op);
  void visit(Operation *op);
  void visitView(ViewOp view, const Readers &readers);
  void keepProduct(MatmulOp product);
  bool needsMemory(OpOperand &use);
  bool wouldReadStale(Operation *op, const Readers &readers);
  bool tryJoin(Operation *op, const Readers &readers);
  void join(Operation *op, const Readers &readers);
  void startCluster(Operation *op);

  Block &body;
  int64_t mostRows;
  Clustering result;
  DenseMap<Value, Cost> costs;
  DenseMap<Operation *, Readers> clustersOf;
  /// How many of an op's elements its readers compute, all told.
  DenseMap<Operation *, int64_t> demands;
};

} // namespace

static bool isExpensive(Operation *op) {
  return isa<math::MathDialect>(op->getDialect()) ||
         isa<SpecialOp, arith::DivFOp, arith::RemFOp, arith::DivSIOp,
             arith::RemSIOp, arith::FloorDivSIOp>(op);
}

bool Grower::isGenerated(MatmulOp product) const {
  Kernel alone{{}, {product}};
  alone.ops.insert(product);
  // So few and long columns would leave most of the chip idle.
  constexpr int64_t kFewColumns = 128, kManyTerms = 1 << 16;
  bool isThin = estimate(getSizes(product.getType()).back()) < kFewColumns &&
                estimate(getSizes(product.getLhs()).back()) > kManyTerms;
  return !isThin && getMostRows(product) <= mostRows && getSchedule(alone);
}

Cost Grower::computeCost(Operation *op) {
  // Longer chains are stored, so that code cannot grow quadratically.
  constexpr unsigned kMaxCheapDepth = 12;
  constexpr int64_t kBulkyElements = 1 << 21;
  Value value = op->getResult(0);
  if (auto view = dyn_cast<ViewOp>(op)) {
    Cost cost = costs.lookup(view.getSource());
    cost.light |= estimate(getNumElements(view.getSource())) <
                  estimate(getNumElements(view));
    return cost;
  }
  if (isFree(op))
    return {.cheap = true, .light = true};
  if (auto product = dyn_cast<MatmulOp>(op))
    return {.multiplied = isGenerated(product)};
  if (!isElementwise(op) && !isa<tensor::ConcatOp>(op))
    return {.normalized = isRowOp(op)};

  Cost cost{.cheap = true};
  llvm::SmallSetVector<Value, 2> loaded;
  for (Value operand : op->getOperands()) {
    Cost from = costs.lookup(operand);
    cost.normalized |= from.normalized;
    cost.multiplied |= from.multiplied;
    cost.depth = std::max(cost.depth, from.depth + 1);
    if (from.light)
      continue;
    Value source = lookThroughViews(operand);
    loaded.insert(source);
    // Better to store the end of a chain than the step before it.
    Operation *producer = source.getDefiningOp();
    if (producer && !isAttention(producer) &&
        !isa<CallOp, ScatterOp, ReinterpretOp>(producer) && !from.cheap &&
        source.hasOneUse() && operand.hasOneUse())
      cost.cheap = false;
  }
  // One element costs the same wherever it comes from.
  bool isScalar = getNumElements(value) == 1;
  cost.cheap &=
      (loaded.size() <= 1 || isScalar) && cost.depth <= kMaxCheapDepth;
  cost.bulky = cost.cheap && estimate(getNumElements(value)) >= kBulkyElements;
  cost.cheap &= !isExpensive(op);
  cost.light = cost.cheap && loaded.empty();
  if (!cost.cheap)
    cost.depth = 0;
  return cost;
}

bool Grower::needsMemory(OpOperand &use) {
  return result.kept.contains(use.getOwner()) || isOverwritten(use);
}

void Grower::join(Operation *op, const Readers &readers) {
  for (Cluster *reader : readers)
    reader->kernel.ops.insert(op);
  clustersOf[op].insert_range(readers);
}

void Grower::startCluster(Operation *op) {
  Cluster &cluster = result.clusters.emplace_front();
  cluster.kernel.ops.insert(op);
  cluster.kernel.roots.push_back(op->getResult(0));
  cluster.anchor = op;
  demands.try_emplace(op, estimate(getNumElements(op->getResult(0))));
  clustersOf[op].insert(&cluster);
}

/// Whether joining would move a read of a tensor past an update of it, which
/// would cost a copy.
bool Grower::wouldReadStale(Operation *op, const Readers &readers) {
  auto isBetween = [&](Operation *writer) {
    return op->isBeforeInBlock(writer) &&
           llvm::any_of(readers, [&](Cluster *reader) {
             return writer->isBeforeInBlock(reader->anchor);
           });
  };
  for (Value operand : op->getOperands()) {
    auto view = operand.getDefiningOp<ViewOp>();
    for (OpOperand &use : lookThroughViews(operand).getUses()) {
      if (!isOverwritten(use) || !isBetween(use.getOwner()))
        continue;
      auto scatter = dyn_cast<ScatterOp>(use.getOwner());
      if (!view || !scatter ||
          !areDisjoint(Window::of(view), Window::of(scatter),
                       getSizes(use.get())))
        return true;
    }
  }
  return false;
}

/// Whether `op` helps the kernel to compute one of `values`.
static bool feeds(Operation *op, const Kernel &kernel, ValueRange values) {
  return llvm::is_contained(kernel.findProducers(values), op);
}

bool Grower::tryJoin(Operation *op, const Readers &readers) {
  // Layers that run side by side may share a norm and differ in its weight.
  constexpr size_t kMaxPrologues = 2;
  if (readers.empty() || wouldReadStale(op, readers))
    return false;
  Value value = op->getResult(0);
  Cost cost = costs.lookup(value);
  // Products of the same vectors are merged later, and then share their
  // operands.
  llvm::SmallSetVector<Value, 2> sharedVectors, sharedWeights;
  size_t others = 0;
  int64_t columns = 0;
  for (Cluster *reader : readers) {
    Kernel joined = reader->kernel;
    joined.ops.insert(op);
    std::optional<Schedule> schedule = getSchedule(joined);
    if (!schedule)
      return false;
    // Several blocks evaluate each operand of attention, and every block of a
    // product evaluates the prologue.
    auto *attention = std::get_if<AttentionSchedule>(&*schedule);
    if (attention && !cost.cheap &&
        feeds(op, joined, attention->op->getOperands()))
      return false;
    auto *products = std::get_if<ProductSchedule>(&*schedule);
    if (!products) {
      ++others;
      continue;
    }
    columns += products->columnsComputed.lookup(value);
    auto weights =
        llvm::map_to_vector(products->weights.keys(), [](Operation *product) {
          return product->getOperand(1);
        });
    if (feeds(op, joined, products->vectors)) {
      if (!cost.cheap && !cost.normalized)
        return false;
      sharedVectors.insert(products->vectors);
    } else if (feeds(op, joined, weights)) {
      sharedWeights.insert_range(weights);
    } else {
      ++others;
    }
  }

  // Readers that take different parts of an op repeat nothing.
  int64_t count = estimate(getNumElements(value)), demand = 0;
  for (Operation *user :
       llvm::SmallPtrSet<Operation *, 4>(llvm::from_range, op->getUsers()))
    if (clustersOf.contains(user))
      demand += isa<ViewOp>(user) || isElementwise(user)
                    ? demands.lookup(user)
                    : count * std::ssize(clustersOf.lookup(user));
  demand = std::min(demand, count * std::ssize(readers));
  bool isDivided = cost.multiplied && demand <= count;
  size_t copies = others + sharedWeights.size() +
                  llvm::divideCeil(sharedVectors.size(), kMaxPrologues);
  if (isa<MatmulOp>(op)
          ? columns > estimate(getSizes(value).back())
          : !cost.cheap && !isDivided && copies > (cost.bulky ? 2 : 1))
    return false;
  join(op, readers);
  demands[op] = demand;
  return true;
}

void Grower::keepProduct(MatmulOp product) {
  result.kept.insert(product);
  OpBuilder builder(product);
  for (OpOperand &use : product->getOpOperands()) {
    if (isBlasCompatible(use.get()))
      continue;
    bool isArgument = isa<BlockArgument>(lookThroughViews(use.get()));
    use.set(CopyOp::create(
        builder, product.getLoc(), use.get().getType(), use.get(), nullptr,
        isArgument ? builder.getStringAttr("cuBLAS cannot read these strides")
                   : nullptr));
  }
}

void Grower::visitView(ViewOp view, const Readers &readers) {
  bool isKept = false, isStored = false;
  for (OpOperand &use : view->getUses()) {
    if (!needsMemory(use))
      continue;
    // A kernel can write an updated argument itself, but not through a view.
    bool shares =
        isa<MatmulOp>(use.getOwner()) ||
        (isAlias(view) && (!getUpdatedArgument(use) ||
                           isa_and_present<ScatterOp, CallOp, ReinterpretOp>(
                               view.getSource().getDefiningOp())));
    (shares ? isKept : isStored) = true;
  }
  // Attention reads from memory. Storing only its part of a product lets the
  // other parts have epilogues.
  int64_t count = estimate(getNumElements(view));
  auto attends = [](Cluster *reader) {
    return llvm::any_of(reader->kernel.ops, isAttention);
  };
  if (!isKept && costs.lookup(view).multiplied &&
      count < estimate(getNumElements(view.getSource())) &&
      llvm::any_of(readers, attends))
    isStored = true;
  else
    join(view, readers);
  demands[view] = count * (std::ssize(clustersOf.lookup(view)) + isStored);
  if (isStored)
    startCluster(view);
  else if (isKept)
    result.kept.insert(view);
}

void Grower::visit(Operation *op) {
  if (isa<CallOp, FusionOp, ReinterpretOp, func::ReturnOp>(op)) {
    result.kept.insert(op);
    return;
  }
  Value value = op->getResult(0);
  Readers readers;
  bool isStored = false;
  for (OpOperand &use : value.getUses()) {
    isStored |= needsMemory(use);
    if (!isOverwritten(use))
      readers.insert_range(clustersOf.lookup(use.getOwner()));
  }
  if (!isStored && readers.empty())
    return;

  if (auto view = dyn_cast<ViewOp>(op))
    return visitView(view, readers);
  if (isFree(op))
    join(op, readers);
  if (isa<EmptyOp>(op) && isStored)
    result.kept.insert(op);
  if (isFree(op) && (!isStored || isa<EmptyOp>(op)))
    return;

  if (auto product = dyn_cast<MatmulOp>(op);
      product && !costs.lookup(value).multiplied)
    return keepProduct(product);
  if (isStored || isa<ScatterOp>(op) || !tryJoin(op, readers))
    startCluster(op);
}

Clustering xopt::growClusters(func::FuncOp program, int64_t mostRows) {
  return Grower(program, mostRows).run();
}
