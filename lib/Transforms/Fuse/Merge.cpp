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

static std::optional<Kernel> tryMerge(const Cluster &first,
                                      const Cluster &second) {
  const Kernel &early = first.kernel, &late = second.kernel;
  // Every root is held in registers until all are computed.
  constexpr size_t kMaxRoots = 4, kMaxScalarRoots = 128;
  // A kernel has 4 KB of parameters, and a root that updates takes two
  // pointers.
  constexpr size_t kMaxPointers = 400;
  Kernel merged = early;
  merged.ops.insert_range(late.ops);
  llvm::append_range(merged.roots, late.roots);
  bool isScalar = llvm::all_of(merged.roots, [](Value root) {
    return getNumElements(getDomain(root)) == 1;
  });
  auto isReported = [](Operation *op) {
    return isa<CopyOp>(op) && cast<CopyOp>(op).getReason();
  };
  // A product must not absorb an unrelated kernel as its prologue.
  auto hasProduct = [](const Kernel &kernel) {
    return llvm::any_of(kernel.ops, llvm::IsaPred<MatmulOp>);
  };
  if (merged.roots.size() > (isScalar ? kMaxScalarRoots : kMaxRoots) ||
      first.getInputs().size() + second.getInputs().size() +
              2 * merged.roots.size() >
          kMaxPointers ||
      hasProduct(early) != hasProduct(late) ||
      llvm::any_of(merged.ops, isReported) || !getSchedule(merged))
    return std::nullopt;
  // Saving a launch is not worth a copy.
  for (Value root : late.roots)
    for (Value memory : getOverwritten(root))
      if (first.getInputs().contains(memory) &&
          !canOverwrite(merged, memory, root))
        return std::nullopt;
  return merged;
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
        std::optional<Kernel> merged = tryMerge(*movable[i], *next);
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
}
