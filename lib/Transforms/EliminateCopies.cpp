#include "xopt/Analysis/Layout.h"
#include "xopt/Analysis/Program.h"
#include "xopt/Analysis/Schedule.h"
#include "xopt/Passes.h"

namespace mlir::xopt {
#define GEN_PASS_DEF_ELIMINATECOPIES
#include "xopt/Passes.h.inc"

namespace {
/// Names an op for the user: by the source line, where there is one.
std::string describe(Operation *op) {
  if (isa<func::ReturnOp>(op))
    return "the caller";
  std::string text = isa<CallOp>(op) ? cast<CallOp>(op).getCallee().str()
                                     : std::string("the op");
  if (auto loc = op->getLoc()->findInstanceOf<FileLineColLoc>())
    text += (" at " + loc.getFilename().strref() + ":" + Twine(loc.getLine()))
                .str();
  return text;
}

/// Adds the uses of `tensor` and of its views.
void collectUses(Value tensor, SmallVectorImpl<OpOperand *> &uses) {
  for (OpOperand &use : tensor.getUses()) {
    if (auto view = dyn_cast<ViewOp>(use.getOwner()))
      collectUses(view, uses);
    else
      uses.push_back(&use);
  }
}

/// Makes `use` read a copy of its value, in `dest` if one is given.
void insertCopy(OpOperand &use, const Twine &reason, Value dest = nullptr) {
  Value source = use.get();
  OpBuilder builder(use.getOwner());
  Location loc = isa<func::ReturnOp>(use.getOwner()) ? source.getLoc()
                                                     : use.getOwner()->getLoc();
  // A kernel reads a tensor's memory, and applies any view itself.
  Value stored = lookThroughViews(source);
  SmallVector<Value> inputs{stored};
  if (dest)
    inputs.push_back(dest);
  auto fusion =
      FusionOp::create(builder, loc, source.getType(), inputs,
                       dest ? builder.getDenseI64ArrayAttr(1) : nullptr);
  Block *body = builder.createBlock(&fusion.getRegion(), {},
                                    ValueRange(inputs).getTypes(),
                                    SmallVector<Location>(inputs.size(), loc));
  Value value = body->getArgument(0);
  if (stored != source)
    value = createReshape(builder, loc, value, getSizes(source));
  Layout layout = getLayout(source);
  value = CopyOp::create(builder, loc, source.getType(), value,
                         dest || layout.isRowMajor()
                             ? nullptr
                             : builder.getAttr<ExprsAttr>(layout.strides),
                         builder.getStringAttr(reason));
  YieldOp::create(builder, loc, value);
  use.set(fusion.getResult(0));
}

class CopyEliminator {
public:
  explicit CopyEliminator(func::FuncOp program)
      : body(program.front()), ret(body.getTerminator()) {
    for (OpOperand &use : ret->getOpOperands())
      if (BlockArgument argument = getUpdatedArgument(use))
        updated.insert(argument);
  }

  void run() {
    for (Operation &op : body)
      for (Value result : op.getResults())
        if (OpOperand *tied = getTiedOperand(result))
          resolveTie(*tied, result);
    for (OpOperand &use : ret->getOpOperands())
      if (BlockArgument argument = getUpdatedArgument(use))
        tryComputingInto(use, argument);
    separateResults();
    for (OpOperand &use : ret->getOpOperands())
      if (BlockArgument argument = getUpdatedArgument(use);
          argument && getOwner(use.get()) != argument)
        insertCopy(use, "the new value could not be computed in its argument",
                   argument);
  }

private:
  /// The first value to occupy the memory that `tensor` is in.
  Value getOwner(Value tensor) {
    tensor = lookThroughViews(tensor);
    return owners.lookup_or(tensor, tensor);
  }

  /// The uses of every value that has occupied `owner`'s memory.
  SmallVector<OpOperand *> getUsesOfMemory(Value owner) {
    SmallVector<OpOperand *> uses;
    collectUses(owner, uses);
    for (Value occupant : occupants.lookup(owner))
      collectUses(occupant, uses);
    return uses;
  }

  void occupy(Value owner, Value tensor) {
    owners[tensor] = owner;
    occupants[owner].push_back(tensor);
  }

  /// Whether `read` stops its op, or an earlier one, from storing `result`
  /// over what it reads.
  static bool conflicts(OpOperand &read, OpResult result) {
    Operation *writer = result.getOwner();
    if (read.getOwner() != writer)
      return writer->isBeforeInBlock(read.getOwner());
    auto fusion = dyn_cast<FusionOp>(writer);
    if (!fusion ||
        llvm::is_contained(fusion.getTies().value_or(ArrayRef<int64_t>()),
                           read.getOperandNumber()))
      return true;
    Kernel kernel = Kernel::of(*fusion.getBody());
    return !canOverwrite(kernel,
                         fusion.getBody()->getArgument(read.getOperandNumber()),
                         kernel.roots[result.getResultNumber()]);
  }

  void resolveTie(OpOperand &tied, Value result) {
    SmallVector<OpOperand *> uses;
    collectUses(lookThroughViews(tied.get()), uses);
    auto *reader = llvm::find_if(uses, [&](OpOperand *use) {
      return use != &tied && conflicts(*use, cast<OpResult>(result));
    });
    Value owner = getOwner(tied.get());
    if (reader != uses.end())
      insertCopy(tied,
                 describe((*reader)->getOwner()) + " needs the old value");
    else if (isa<BlockArgument>(owner) && !updated.contains(owner))
      insertCopy(tied, "the caller needs the old value");
    occupy(getOwner(tied.get()), result);
  }

  /// Has the kernel that starts the new value of `argument` store it there.
  void tryComputingInto(OpOperand &update, BlockArgument argument) {
    Value first = getOwner(update.get());
    auto fusion = first.getDefiningOp<FusionOp>();
    if (!fusion || first.getType() != argument.getType())
      return;
    // Whatever else uses the value was compiled for the layout it has now.
    SmallVector<OpOperand *> uses = getUsesOfMemory(first);
    if ((uses.size() > 1 || first != update.get()) &&
        getLayout(first) != getLayout(argument))
      return;
    if (llvm::any_of(uses, [&](OpOperand *use) {
          return use != &update && use->getOwner() == ret;
        }))
      return;
    auto result = cast<OpResult>(first);
    for (OpOperand *use : getUsesOfMemory(argument))
      if (conflicts(*use, result))
        return;

    SmallVector<int64_t> ties(fusion.getTies().value_or(ArrayRef<int64_t>()));
    ties.resize(fusion.getNumResults(), -1);
    ties[result.getResultNumber()] = fusion.getNumOperands();
    fusion.setTies(ties);
    fusion.getInputsMutable().append(argument);
    fusion.getBody()->addArgument(argument.getType(), argument.getLoc());
    for (Value occupant : occupants.lookup(first))
      occupy(argument, occupant);
    occupy(argument, first);
  }

  /// Results belong to the caller, so none shares memory with another or with
  /// an argument. Nor may storing one update overwrite the source of another.
  void separateResults() {
    DenseSet<Value> returned;
    for (OpOperand &use : ret->getOpOperands()) {
      if (!isa<TensorType>(use.get().getType()))
        continue;
      Value owner = getOwner(use.get());
      if (BlockArgument argument = getUpdatedArgument(use)) {
        if (owner != argument && updated.contains(owner))
          insertCopy(use, "the new value lies in another updated argument");
      } else if (isa<BlockArgument>(owner) || !returned.insert(owner).second) {
        insertCopy(use, "the caller needs the result in memory of its own");
      }
    }
  }

  Block &body;
  Operation *ret;
  DenseSet<Value> updated;
  DenseMap<Value, Value> owners;
  DenseMap<Value, SmallVector<Value>> occupants;
};

struct EliminateCopies : impl::EliminateCopiesBase<EliminateCopies> {
  void runOnOperation() override {
    FailureOr<func::FuncOp> program = getFusedProgram(getOperation());
    if (failed(program))
      return signalPassFailure();
    if (!(*program)->hasAttr(kInPlaceAttr))
      CopyEliminator(*program).run();
    (*program)->setAttr(kInPlaceAttr, UnitAttr::get(&getContext()));
  }
};
} // namespace
} // namespace mlir::xopt
