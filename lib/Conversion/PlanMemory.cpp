#include "Outliner.h"
#include "xopt/Analysis/Layout.h"
#include "xopt/Analysis/Program.h"
#include "xopt/Dialect/Plan/PlanOps.h"
#include "xopt/Passes.h"
#include "llvm/ADT/MapVector.h"

namespace mlir::xopt {
#define GEN_PASS_DEF_PLANMEMORY
#include "xopt/Passes.h.inc"

namespace {
/// Slots of one allocation. Sizes may be symbolic, so a slot is reused whole,
/// by a tensor that is known to fit.
class Arena {
public:
  explicit Arena(MLIRContext *context)
      : space(context), size(space.constant(0)) {}

  /// Returns the offset of a slot of at least `bytes`.
  AffineExpr acquire(AffineExpr bytes) {
    // cuBLAS picks its fastest kernels only for operands aligned this much.
    constexpr int64_t kAlignment = 256;
    Slot *best = nullptr;
    for (Slot &slot : slots)
      if (slot.isFree && space.isNonNegative(slot.bytes - bytes) &&
          (!best || estimate(slot.bytes) < estimate(best->bytes)))
        best = &slot;
    if (!best) {
      best = &slots.emplace_back(Slot{size, bytes});
      size = space.simplify(size + bytes.ceilDiv(kAlignment) * kAlignment);
    }
    best->isFree = false;
    return best->offset;
  }

  void release(AffineExpr offset) {
    for (Slot &slot : slots)
      slot.isFree |= slot.offset == offset;
  }

  AffineExpr getSize() const { return size; }

private:
  struct Slot {
    AffineExpr offset, bytes;
    bool isFree = false;
  };

  IndexSpace space;
  AffineExpr size;
  SmallVector<Slot> slots;
};

/// A piece of memory, which ties and views pass from value to value.
struct Storage {
  Operation *lastUser = nullptr;
  /// The result of the function that it becomes, if any.
  Value returned;
  bool isSeenByHost = false;
  Value buffer;
  AffineExpr arenaOffset;
};

plan::BufferType getBufferType(Type tensor, const Layout &layout) {
  return plan::BufferType::get(tensor.getContext(),
                               getElementTypeOrSelf(tensor), layout.sizes,
                               layout.strides);
}

Type getPlanType(Value value) {
  return isa<TensorType>(value.getType())
             ? getBufferType(value.getType(), getLayout(value))
             : value.getType();
}

/// Whether `op` is a call that makes its own results, and may keep its
/// operands.
bool isPlainCall(Operation *op) {
  auto call = dyn_cast<CallOp>(op);
  return call && !call.getCapturable();
}

class Planner {
public:
  Planner(func::FuncOp program, Outliner &outliner)
      : program(program), b(program.getLoc(), program.getContext()),
        outliner(outliner), arena(program.getContext()) {}

  LogicalResult run() {
    findStorages();
    b.setInsertionPoint(program);
    auto entry =
        func::FuncOp::create(b, program.getName(), b.getFunctionType({}, {}));
    for (StringRef name : {kBucketSymbolsAttr, kBucketsAttr})
      if (Attribute value = program->getAttr(name))
        entry->setAttr(name, value);
    b.setInsertionPointToEnd(entry.addEntryBlock());
    for (BlockArgument argument : program.getArguments())
      storages[argument].buffer =
          entry.front().addArgument(getPlanType(argument), argument.getLoc());
    arenaBuffer = plan::AllocOp::create(b, getArenaType(), /*internal=*/true);

    for (Operation &op : program.front())
      if (failed(convert(&op)))
        return failure();

    arenaBuffer.setType(getArenaType());
    if (arenaBuffer.use_empty())
      arenaBuffer.getDefiningOp()->erase();
    entry.setFunctionType(
        b.getFunctionType(entry.front().getArgumentTypes(),
                          entry.front().back().getOperandTypes()));
    DenseSet<Value> updated = getUpdatedArguments(program);
    SmallVector<DictionaryAttr> argumentAttrs;
    for (BlockArgument argument : program.getArguments()) {
      NamedAttrList attrs(program.getArgAttrDict(argument.getArgNumber()));
      attrs.erase(kStridesAttr);
      attrs.erase(kBucketedAttr);
      if (updated.contains(argument))
        attrs.set(plan::kWrittenAttr, b.getUnitAttr());
      argumentAttrs.push_back(attrs.getDictionary(b.getContext()));
    }
    entry.setAllArgAttrs(argumentAttrs);
    program.erase();
    return success();
  }

private:
  Value getOwner(Value value) const { return owners.lookup_or(value, value); }

  void findStorages() {
    for (Operation &op : program.front()) {
      for (Value result : op.getResults()) {
        if (OpOperand *tied = getTiedOperand(result))
          owners[result] = getOwner(tied->get());
        else
          owners[result] = getOwner(getMemory(result));
        storages[getOwner(result)].lastUser = &op;
      }
      for (Value operand : op.getOperands()) {
        Storage &storage = storages[getOwner(operand)];
        storage.lastUser = &op;
        storage.isSeenByHost |= isPlainCall(&op) || isa<func::ReturnOp>(op);
        if (isa<func::ReturnOp>(op))
          storage.returned = operand;
      }
    }
    for (auto &[owner, storage] : storages)
      if (!isa<BlockArgument>(owner) && !storage.returned)
        dying[storage.lastUser].push_back(owner);
  }

  plan::BufferType getArenaType() {
    return b.getType<plan::BufferType>(b.getI8Type(), ArrayRef(arena.getSize()),
                                       ArrayRef(b.getAffineConstantExpr(1)));
  }

  void allocate(Value owner) {
    Storage &storage = storages[owner];
    if (storage.isSeenByHost) {
      storage.buffer = plan::AllocOp::create(
          b, getPlanType(storage.returned ? storage.returned : owner));
      return;
    }
    Layout layout = getLayout(owner);
    AffineExpr span = b.getAffineConstantExpr(1);
    for (auto [size, stride] : llvm::zip(layout.sizes, layout.strides))
      span = span + (size - 1) * stride;
    // Even an empty tensor gets a slot, so that offsets tell slots apart.
    storage.arenaOffset = arena.acquire(normalize(
        getNumElements(owner) == 0 ? b.getAffineConstantExpr(1)
                                   : span * getElementBytes(owner.getType())));
    storage.buffer = plan::ViewOp::create(b, getPlanType(owner), arenaBuffer,
                                          storage.arenaOffset);
  }

  Value getBuffer(Value value) {
    Value buffer = storages[getOwner(value)].buffer;
    if (!isa<TensorType>(value.getType()))
      return buffer;
    StridedView view{value, b.getAffineConstantExpr(0), getLayout(value)};
    if (value.getDefiningOp<ViewOp>() && !isAlias(value))
      view = getStridedView(value).value_or(view);
    Type type = getBufferType(value.getType(), view.layout);
    if (type == buffer.getType() && view.offset == 0)
      return buffer;
    return plan::ViewOp::create(
        b, type, buffer,
        normalize(view.offset * getElementBytes(value.getType())));
  }

  SmallVector<Value> getBuffers(ValueRange values) {
    SmallVector<Value> buffers;
    for (Value value : values)
      buffers.push_back(getBuffer(value));
    return buffers;
  }

  void convertCall(CallOp call) {
    auto fresh = llvm::filter_to_vector(call.getResults(), [](Value result) {
      return !getTiedOperand(result);
    });
    SmallVector<Value> inputs = getBuffers(call.getInputs());
    if (call.getCapturable()) {
      for (Value result : fresh)
        inputs.push_back(getBuffer(result));
      fresh.clear();
    }
    auto step =
        plan::CallOp::create(b, llvm::map_to_vector(fresh, getPlanType),
                             call.getCalleeAttr(), call.getIdAttr(), inputs,
                             call.getReasonAttr(), call.getCapturableAttr());
    for (auto [result, buffer] : llvm::zip(fresh, step.getResults()))
      storages[result].buffer = buffer;
  }

  LogicalResult convertFusion(FusionOp fusion) {
    FailureOr<func::FuncOp> kernel = outliner.outline(fusion);
    if (failed(kernel))
      return failure();
    StringAttr reason;
    fusion.walk([&](CopyOp copy) { reason = copy.getReasonAttr(); });
    SmallVector<Value> inputs = getBuffers(fusion.getInputs());
    SmallVector<Value> outputs = getBuffers(fusion.getResults());
    plan::LaunchOp::create(b, SymbolRefAttr::get(*kernel), inputs, outputs,
                           reason);
    return success();
  }

  LogicalResult convert(Operation *op) {
    b.setLoc(op->getLoc());
    if (!isPlainCall(op))
      for (Value result : op->getResults())
        if (getOwner(result) == result)
          allocate(result);

    if (auto call = dyn_cast<CallOp>(op)) {
      convertCall(call);
    } else if (auto fusion = dyn_cast<FusionOp>(op)) {
      if (failed(convertFusion(fusion)))
        return failure();
    } else if (auto product = dyn_cast<MatmulOp>(op)) {
      SmallVector<Value> buffers =
          getBuffers({product.getLhs(), product.getRhs(), product});
      plan::MatmulOp::create(b, buffers[0], buffers[1], buffers[2]);
    } else if (isa<func::ReturnOp>(op)) {
      SmallVector<Value> results;
      for (OpOperand &use : op->getOpOperands())
        if (!getUpdatedArgument(use))
          results.push_back(getBuffer(use.get()));
      func::ReturnOp::create(b, results);
    }

    for (Value owner : dying.lookup(op)) {
      const Storage &storage = storages[owner];
      if (storage.arenaOffset)
        arena.release(storage.arenaOffset);
      else
        plan::FreeOp::create(b, storage.buffer);
    }
    return success();
  }

  func::FuncOp program;
  ImplicitLocOpBuilder b;
  Outliner &outliner;
  Arena arena;
  Value arenaBuffer;
  DenseMap<Value, Value> owners;
  llvm::MapVector<Value, Storage> storages;
  DenseMap<Operation *, SmallVector<Value>> dying;
};

struct PlanMemory : impl::PlanMemoryBase<PlanMemory> {
  void runOnOperation() override {
    Outliner outliner(getOperation());
    auto run = [&](func::FuncOp program) -> LogicalResult {
      if (!program->hasAttr(kInPlaceAttr))
        return program.emitOpError(
            "may need copies; run xopt-eliminate-copies first");
      return Planner(program, outliner).run();
    };
    if (failed(forEachFusedEntry(getOperation(), run)))
      signalPassFailure();
  }
};
} // namespace
} // namespace mlir::xopt
