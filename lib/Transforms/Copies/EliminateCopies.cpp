// One walk in program order. At each op that overwrites memory, every use by an
// op that has not been visited is a later read, so the pass needs no positions,
// and its time is linear.

#include "Conflicts.h"
#include "Copies.h"
#include "xopt/Analysis/Layout.h"
#include "xopt/Analysis/Program.h"
#include "xopt/Passes.h"

namespace mlir::xopt {
#define GEN_PASS_DEF_ELIMINATECOPIES
#include "xopt/Passes.h.inc"

namespace {
using Uses = SmallVector<OpOperand *>;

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

void replaceWithCopy(OpOperand &use, const Twine &reason,
                     Value dest = nullptr) {
  use.set(createCopy(use.getOwner(), use.get(), reason, dest));
}

class CopyEliminator {
public:
  CopyEliminator(func::FuncOp program, bool keepCopies)
      : body(program.front()), ret(body.getTerminator()),
        keepCopies(keepCopies),
        calls(llvm::to_vector(
            llvm::map_range(body.getOps<CallOp>(),
                            [](CallOp call) { return call.getOperation(); }))),
        updated(getUpdatedArguments(program)) {
    for (OpOperand &use : ret->getOpOperands()) {
      if (!getUpdatedArgument(use))
        continue;
      Value value = getMemory(use.get());
      while (getTiedOperand(value) && becomesArgument.insert(value).second)
        value = getMemory(getTiedOperand(value)->get());
      if (!getTiedOperand(value))
        startsArgument.try_emplace(value, &use);
    }
  }

  void run() {
    for (Operation &op : body.without_terminator())
      visit(&op);
    separateResults();
    for (OpOperand &use : ret->getOpOperands()) {
      BlockArgument argument = getUpdatedArgument(use);
      if (!argument || getOwner(use.get()) == argument)
        continue;
      Operation *reader = obstacles.lookup(argument);
      replaceWithCopy(
          use,
          reader ? describe(reader) + " needs the old value"
                 : "the new value could not be computed in its argument",
          argument);
    }
  }

private:
  void visit(Operation *op) {
    started.insert(op);
    for (OpResult result : op->getResults()) {
      if (getTiedOperand(result))
        resolveTie(result);
      else if (OpOperand *update = startsArgument.lookup(result);
               update && !keepCopies)
        tryComputingInto(result, *update);
    }
    finished.insert(op);
    numCallsVisited += isa<CallOp>(op);
  }

  /// The first value to occupy the memory that `tensor` is in.
  Value getOwner(Value tensor) const {
    tensor = getMemory(tensor);
    return owners.lookup_or(tensor, tensor);
  }

  void collectReads(Value tensor, Uses &reads) const {
    for (OpOperand &use : tensor.getUses()) {
      if (isa<ViewOp, ReinterpretOp>(use.getOwner()))
        collectReads(use.getOwner()->getResult(0), reads);
      else if (!finished.contains(use.getOwner()))
        reads.push_back(&use);
    }
  }

  /// The values in `owner`'s memory that may still be read. An older one is
  /// intact wherever it is.
  SmallVector<Value> &getOccupants(Value owner) {
    return occupants.try_emplace(owner, SmallVector<Value>{owner})
        .first->second;
  }

  Uses findConflicts(Value owner, OpResult result) {
    Uses reads;
    llvm::erase_if(getOccupants(owner), [&](Value occupant) {
      size_t before = reads.size();
      collectReads(occupant, reads);
      return reads.size() == before;
    });
    llvm::erase_if(reads, [&](OpOperand *read) {
      return read == getTiedOperand(result) ||
             !conflicts.contains(*read, result);
    });
    return reads;
  }

  void occupy(Value owner, Value tensor) {
    owners[tensor] = owner;
    getOccupants(owner).push_back(tensor);
  }

  /// Adds `op`, after what it needs, to the ops that can run now. Calls keep
  /// their order, and an op stays if moving it could cost a copy.
  bool collectMovable(Operation *op, SetVector<Operation *> &moved,
                      size_t &budget) const {
    if (!op || finished.contains(op) || moved.contains(op))
      return true;
    if (op == ret || started.contains(op) || budget == 0)
      return false;
    --budget;
    for (OpOperand &use : op->getOpOperands()) {
      if (isOverwritten(use) &&
          (!use.get().hasOneUse() || getMemory(use.get()) != use.get()))
        return false;
      if (!collectMovable(use.get().getDefiningOp(), moved, budget))
        return false;
    }
    size_t nextCall =
        numCallsVisited + llvm::count_if(moved, llvm::IsaPred<CallOp>);
    if (isa<CallOp>(op) && calls[nextCall] != op)
      return false;
    return moved.insert(op);
  }

  bool tryRunningBefore(Operation *op, Operation *writer) {
    SetVector<Operation *> moved;
    // The bound keeps the pass linear.
    size_t budget = 64;
    if (!collectMovable(op, moved, budget))
      return false;
    for (Operation *next : moved) {
      if (finished.contains(next))
        continue;
      next->moveBefore(writer);
      visit(next);
    }
    return true;
  }

  /// Moves readers before the writer, and returns the conflicts that remain.
  Uses reorderReaders(function_ref<Value()> getTarget, OpResult result) {
    Uses reads = findConflicts(getOwner(getTarget()), result);
    bool hasMoved = false;
    for (Operation *reader : llvm::map_to_vector(
             reads, [](OpOperand *read) { return read->getOwner(); }))
      hasMoved |= tryRunningBefore(reader, result.getOwner());
    return hasMoved ? findConflicts(getOwner(getTarget()), result) : reads;
  }

  void copyDestination(OpResult result, const Twine &reason) {
    OpOperand &tied = *getTiedOperand(result);
    replaceWithCopy(tied, reason);
    finished.insert(tied.get().getDefiningOp());
  }

  /// Gives each reader what it needs of the old value.
  void preserve(OpResult result, const Uses &reads) {
    Operation *writer = result.getOwner();
    // Saving adds operands, which moves the others.
    auto places = llvm::map_to_vector(reads, [](OpOperand *read) {
      return std::pair(read->getOwner(), read->getOperandNumber());
    });
    DenseMap<Value, Value> copies;
    for (auto [reader, index] : places) {
      OpOperand &read = reader->getOpOperand(index);
      Value old = read.get();
      std::string reason = describe(reader) + " needs the old value";
      tryRunningBefore(old.getDefiningOp(), writer);
      Value &copy = copies[old];
      if (copy || !haveEqualWidth(old, result) ||
          failed(saveOverwritten(read, writer, getWrittenWindows(result),
                                 reason))) {
        // Unless the result is needed in this memory, the writer can move out.
        if (!becomesArgument.contains(result))
          return copyDestination(result, reason);
        read.set(copy = copy ? copy : createCopy(writer, old, reason));
      }
      finished.insert(writer->getPrevNode());
    }
  }

  void resolveTie(OpResult result) {
    auto getTarget = [&] { return getTiedOperand(result)->get(); };
    if (Value owner = getOwner(getTarget());
        isa<BlockArgument>(owner) && !updated.contains(owner))
      copyDestination(result, "the caller needs the old value");
    else if (keepCopies)
      copyDestination(result, "every copy is kept");
    else
      preserve(result, reorderReaders(getTarget, result));
    occupy(getOwner(getTarget()), result);
  }

  /// Has the kernel that starts an argument's new value store it there.
  void tryComputingInto(OpResult result, OpOperand &update) {
    BlockArgument argument = getUpdatedArgument(update);
    auto fusion = dyn_cast<FusionOp>(result.getOwner());
    if (!fusion || result.getType() != argument.getType())
      return;
    // Whatever else uses the value was compiled for the layout it has now.
    if ((!result.hasOneUse() || result != update.get()) &&
        getLayout(result) != getLayout(argument))
      return;
    if (Uses reads = reorderReaders([&] { return argument; }, result);
        !reads.empty()) {
      obstacles[argument] = reads.front()->getOwner();
      return;
    }
    SmallVector<int64_t> ties(fusion.getTies().value_or(ArrayRef<int64_t>()));
    ties.resize(fusion.getNumResults(), -1);
    ties[result.getResultNumber()] = fusion.getNumOperands();
    fusion.setTies(ties);
    fusion.getInputsMutable().append(argument);
    fusion.getBody()->addArgument(argument.getType(), argument.getLoc());
    occupy(argument, result);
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
          replaceWithCopy(use,
                          "the new value lies in another updated argument");
      } else if (isa<BlockArgument>(owner) || !returned.insert(owner).second) {
        replaceWithCopy(use,
                        "the caller needs the result in memory of its own");
      }
    }
  }

  Block &body;
  Operation *ret;
  bool keepCopies;
  Conflicts conflicts;
  SmallVector<Operation *> calls;
  size_t numCallsVisited = 0;
  DenseSet<Operation *> started, finished;
  DenseSet<Value> updated;
  /// Tied results that end up as an argument's new value, and where such a
  /// chain starts.
  DenseSet<Value> becomesArgument;
  DenseMap<Value, OpOperand *> startsArgument;
  /// The reader that kept an argument from being computed in place.
  DenseMap<Value, Operation *> obstacles;
  DenseMap<Value, Value> owners;
  DenseMap<Value, SmallVector<Value>> occupants;
};

struct EliminateCopies : impl::EliminateCopiesBase<EliminateCopies> {
  using Base::Base;

  void runOnOperation() override {
    auto run = [&](func::FuncOp program) -> LogicalResult {
      if (!program->hasAttr(kInPlaceAttr))
        CopyEliminator(program, keepCopies).run();
      program->setAttr(kInPlaceAttr, UnitAttr::get(&getContext()));
      return success();
    };
    if (failed(forEachFusedEntry(getOperation(), run)))
      signalPassFailure();
  }
};
} // namespace
} // namespace mlir::xopt
