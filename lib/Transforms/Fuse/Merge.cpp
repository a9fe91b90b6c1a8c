#include "Clusters.h"

using namespace mlir;
using namespace mlir::xopt;

/// How many earlier kernels are tried, which keeps the pass linear.
constexpr size_t kWindow = 16;

SetVector<Value> Cluster::getInputs() const {
  SetVector<Value> inputs;
  for (Operation *op : kernel.ops)
    for (OpOperand &use : op->getOpOperands())
      if (!kernel.computes(use.get()) || isOverwritten(use))
        inputs.insert(use.get());
  return inputs;
}

/// The memory that a root overwrites, or hopes to.
static SmallVector<Value> getOverwritten(Value root) {
  SmallVector<Value> overwritten;
  if (auto scatter = root.getDefiningOp<ScatterOp>())
    overwritten.push_back(lookThroughViews(scatter.getDest()));
  for (OpOperand &use : root.getUses())
    if (BlockArgument argument = getUpdatedArgument(use))
      overwritten.push_back(argument);
  return overwritten;
}

/// An update of an argument that nothing waits for goes last, when every reader
/// of the old value has run. Counters then update in place, and together.
static bool belongsLast(const Cluster &cluster) {
  Value root = cluster.kernel.roots.front();
  return root.hasOneUse() && getUpdatedArgument(*root.use_begin()) &&
         llvm::all_of(cluster.getInputs(), [](Value input) {
           return isa<BlockArgument>(input) &&
                  llvm::none_of(input.getUses(), isOverwritten);
         });
}

static bool hasProduct(const Kernel &kernel) {
  return llvm::any_of(kernel.ops, llvm::IsaPred<MatmulOp>);
}

/// Whether the roots of `writer` stay in place beside the reads of `reader`.
/// Saving a launch is not worth a copy.
static bool needsNoCopy(const Kernel &merged, const Cluster &writer,
                        const Cluster &reader) {
  for (Value root : writer.kernel.roots)
    for (Value memory : getOverwritten(root))
      if (reader.getInputs().contains(memory) &&
          !canOverwrite(merged, memory, root))
        return false;
  return true;
}

/// With `inParts`, the two keep their own blocks. Otherwise they share threads.
static std::optional<Kernel> tryMerge(const Cluster &first,
                                      const Cluster &second, bool inParts) {
  // Every root is held in registers until all are computed, though a product's
  // are in different blocks.
  constexpr size_t kMaxRoots = 4, kMaxProductRoots = 8, kMaxScalarRoots = 128;
  // A kernel has 4 KB of parameters, and a root that updates takes two
  // pointers.
  constexpr size_t kMaxPointers = 400;
  Kernel merged = first.kernel;
  merged.ops.insert_range(second.kernel.ops);
  llvm::append_range(merged.roots, second.kernel.roots);
  auto fitsRegisters = [](const Kernel &kernel) {
    bool isScalar = llvm::all_of(kernel.roots, [](Value root) {
      return getNumElements(getDomain(root)) == 1;
    });
    return kernel.roots.size() <= (hasProduct(kernel) ? kMaxProductRoots
                                   : isScalar         ? kMaxScalarRoots
                                                      : kMaxRoots);
  };
  auto isReported = [](Operation *op) {
    return isa<CopyOp>(op) && cast<CopyOp>(op).getReason();
  };
  // A product must not absorb an unrelated kernel as its prologue.
  if ((!inParts && !fitsRegisters(merged)) ||
      first.getInputs().size() + second.getInputs().size() +
              2 * merged.roots.size() >
          kMaxPointers ||
      hasProduct(first.kernel) != hasProduct(second.kernel) ||
      llvm::any_of(merged.ops, isReported))
    return std::nullopt;
  std::optional<Schedule> schedule = getSchedule(merged);
  auto *parts = schedule ? std::get_if<PartsSchedule>(&*schedule) : nullptr;
  if (!schedule || inParts != (parts != nullptr) ||
      !needsNoCopy(merged, second, first) ||
      (parts && !(llvm::all_of(parts->parts, fitsRegisters) &&
                  needsNoCopy(merged, first, second))))
    return std::nullopt;
  return merged;
}

/// Only neighbours are joined, so that no tensor lives longer for it.
static void joinNeighbours(func::FuncOp program, Clustering &clustering) {
  std::list<Cluster> &clusters = clustering.clusters;
  auto next = clusters.begin();
  bool hasNeighbour = false;
  auto readsPrevious = [&](ValueRange values) {
    return llvm::any_of(std::prev(next)->kernel.roots, [&](Value root) {
      return llvm::is_contained(values, root);
    });
  };
  for (Operation &op : program.front()) {
    for (; next != clusters.end() && next->anchor == &op; ++next) {
      if (!std::exchange(hasNeighbour, true) ||
          readsPrevious(next->getInputs().getArrayRef()))
        continue;
      if (std::optional<Kernel> merged =
              tryMerge(*std::prev(next), *next, /*inParts=*/true)) {
        next->kernel = *merged;
        clusters.erase(std::prev(next));
      }
    }
    if (hasNeighbour && clustering.kept.contains(&op))
      hasNeighbour = isFree(&op) && !readsPrevious(op.getOperands());
  }
}

void xopt::mergeClusters(func::FuncOp program, Clustering &clustering) {
  std::list<Cluster> &clusters = clustering.clusters;
  for (Cluster &cluster : clusters)
    if (belongsLast(cluster))
      cluster.anchor = program.front().getTerminator();
  clusters.sort([](const Cluster &a, const Cluster &b) {
    return a.anchor != b.anchor && a.anchor->isBeforeInBlock(b.anchor);
  });

  // The clusters that could still run later than they do.
  SmallVector<std::list<Cluster>::iterator> movable;
  auto pin = [&](ValueRange read, ValueRange overwritten) {
    llvm::erase_if(movable, [&](auto cluster) {
      auto isIn = [](ValueRange values) {
        return [values](Value v) { return llvm::is_contained(values, v); };
      };
      return llvm::any_of(cluster->kernel.roots, isIn(read)) ||
             llvm::any_of(cluster->getInputs(), isIn(overwritten));
    });
  };

  auto next = clusters.begin();
  for (Operation &op : program.front()) {
    for (; next != clusters.end() && next->anchor == &op; ++next) {
      for (size_t i = movable.size(); i-- > 0;) {
        std::optional<Kernel> merged =
            tryMerge(*movable[i], *next, /*inParts=*/false);
        if (!merged)
          continue;
        next->kernel = *merged;
        clusters.erase(movable[i]);
        movable.erase(movable.begin() + i);
      }
      for (Value root : next->kernel.roots)
        pin({}, getOverwritten(root));
      pin(next->getInputs().getArrayRef(), {});
      if (movable.size() == kWindow)
        movable.erase(movable.begin());
      movable.push_back(next);
    }
    if (isa<CallOp, FusionOp>(op))
      movable.clear();
    else if (clustering.kept.contains(&op))
      pin(op.getOperands(), {});
  }
  joinNeighbours(program, clustering);
}
