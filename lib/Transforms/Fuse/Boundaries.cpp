#include "Clusters.h"

using namespace mlir;
using namespace mlir::xopt;

static void insertCopy(OpOperand &use, const Layout &layout,
                       StringRef reason = {}) {
  OpBuilder builder(use.getOwner());
  Value source = use.get();
  Location loc = isa<func::ReturnOp>(use.getOwner()) ? source.getLoc()
                                                     : use.getOwner()->getLoc();
  builder.setInsertionPointAfterValue(source);
  if (!isa<func::ReturnOp>(use.getOwner()))
    builder.setInsertionPoint(use.getOwner());
  use.set(CopyOp::create(
      builder, loc, source.getType(), source,
      layout.isRowMajor() ? nullptr
                          : builder.getAttr<ExprsAttr>(layout.strides),
      reason.empty() ? nullptr : builder.getStringAttr(reason)));
}

/// Whether `tensor` is in memory however the program is fused.
static bool isStored(Value tensor) {
  Operation *op = tensor.getDefiningOp();
  return !op || isa<ScatterOp, CallOp, FusionOp, ReinterpretOp>(op);
}

/// `updated` has the arguments that the program updates.
static void prepareOverwritten(OpOperand &use, const DenseSet<Value> &updated) {
  Value old = use.get();
  Operation *producer = old.getDefiningOp();
  if (isa_and_present<SplatOp, IotaOp, EmptyOp>(producer)) {
    // Making the value again is cheaper than preserving it.
    use.set(OpBuilder(use.getOwner()).clone(*producer)->getResult(0));
  } else if (isa_and_present<ViewOp>(producer)) {
    if (!isAlias(old) && isStored(lookThroughViews(old)))
      insertCopy(use, Layout::get(old.getType()),
                 "the updated tensor is a view of another");
  } else if (isa<ScatterOp>(use.getOwner()) &&
             isa<BlockArgument>(getMemory(old)) &&
             !updated.contains(getMemory(old)) &&
             !getLayout(old).isRowMajor()) {
    // A copy that kept the strides could overlap itself.
    insertCopy(use, Layout::get(old.getType()),
               "the caller needs the old value");
  }
}

static void prepare(OpOperand &use, const DenseSet<Value> &updated) {
  Value value = use.get();
  if (std::optional<Layout> required = getRequiredLayout(use);
      required && required->strides != getLayout(value).strides) {
    insertCopy(use, *required,
               isStored(value) && isOverwritten(use)
                   ? "the call needs other strides"
                   : "");
  } else if (isOverwritten(use)) {
    prepareOverwritten(use, updated);
  } else if (auto reinterpret = dyn_cast<ReinterpretOp>(use.getOwner())) {
    if (!getReinterpretedLayout(reinterpret))
      insertCopy(use, Layout::get(value.getType()),
                 "these strides do not hold the other type");
  } else if (BlockArgument argument = getUpdatedArgument(use);
             argument && isa<BlockArgument>(value) && value != argument) {
    insertCopy(use, Layout::get(value.getType()));
  }
}

void xopt::prepareBoundaries(func::FuncOp program) {
  DenseSet<Value> updated = getUpdatedArguments(program);
  for (Operation &op : program.front()) {
    // These replace every element, so they do not depend on the old ones.
    if (isa<RmsNormOp, SiluAndMulOp>(op)) {
      OpBuilder builder(&op);
      Value result = op.getResult(0);
      getTiedOperand(result)->set(
          EmptyOp::create(builder, op.getLoc(), result.getType()));
    }
    for (OpOperand &use : op.getOpOperands())
      prepare(use, updated);
    if (isa<ScatterOp, CallOp>(op) &&
        llvm::any_of(op.getOpOperands(), isOverwritten))
      recordLayouts(&op);
  }
}
