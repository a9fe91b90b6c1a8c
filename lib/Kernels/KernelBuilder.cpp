// The function, indices and control flow.

#include "KernelBuilder.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::xopt;

KernelBuilder::KernelBuilder(Location loc, Operation *module, StringRef name,
                             Overlap overlap)
    : ImplicitLocOpBuilder(loc, loc.getContext()), space(loc.getContext()),
      overlap(std::move(overlap)) {
  setInsertionPointToEnd(cast<gpu::GPUModuleOp>(module).getBody());
  auto kernel = gpu::GPUFuncOp::create(*this, name, getFunctionType({}, {}));
  kernel->setAttr(gpu::GPUDialect::getKernelFuncAttrName(), getUnitAttr());
  function = kernel;
  entry = &kernel.front();
  setInsertionPointToEnd(entry);
  setThreads(kBlockThreads);
  // The next launch can do no harm before its own wait, so it may start now.
  if (this->overlap.isAllowed) {
    kernel->setAttr(plan::kOverlapsAttr, getUnitAttr());
    ptx("griddepcontrol.launch_dependents;", "", {});
  }
}

void KernelBuilder::finish(Traffic traffic) {
  // A later launch that waits for this one then waits for all before it.
  awaitEarlier();
  gpu::ReturnOp::create(*this);
  auto kernel = cast<gpu::GPUFuncOp>(function);
  kernel.setFunctionType(getFunctionType(entry->getArgumentTypes(), {}));
  kernel.setKnownBlockSize(
      ArrayRef<int32_t>{static_cast<int32_t>(threads), 1, 1});
  kernel->setAttr(plan::kTrafficAttr,
                  getAttr<ExprsAttr>(ArrayRef{traffic.read, traffic.written}));
  kernel->setAttr(plan::kThreadsAttr, getI64IntegerAttr(threads));
  kernel->setAttr(plan::kTensorMapsAttr, getArrayAttr(tensorMaps));
  kernel->setAttr(plan::kScalarsAttr, getAttr<ExprsAttr>(scalars));
  kernel->setAttr(plan::kSharedBytesAttr, getI64IntegerAttr(sharedBytes));
}

Memory KernelBuilder::addBuffer(Type elementType, bool aligned) {
  Type pointer = LLVM::LLVMPointerType::get(getContext(), kGlobalSpace);
  bool isSettled =
      numBuffers < overlap.settled.size() && overlap.settled[numBuffers];
  return {entry->insertArgument(numBuffers++, pointer, getLoc()),
          getScalarType(elementType), aligned, isSettled};
}

Scratch KernelBuilder::addScratch(ScratchSize size) {
  if (!scratch.floats.pointer)
    scratch = {addBuffer(getF32Type(), true), addBuffer(getI32Type(), true)};
  auto start = int64_t(llvm::alignTo<4>(scratchSize.floats));
  Scratch added{
      advance(scratch.floats, space.constant(start)),
      advance(scratch.counters, space.constant(scratchSize.counters))};
  scratchSize = {start + size.floats, scratchSize.counters + size.counters};
  return added;
}

Value KernelBuilder::addTensorMap(plan::TensorMapAttr map) {
  awaitEarlier();
  unsigned index = numBuffers + tensorMaps.size();
  tensorMaps.push_back(map);
  return entry->insertArgument(index, LLVM::LLVMPointerType::get(getContext()),
                               getLoc());
}

Memory KernelBuilder::allocateShared(Type elementType, int64_t count,
                                     int64_t alignment) {
  constexpr int64_t kMostAlignment = 1024;
  Operation *module = function->getParentOp();
  if (!SymbolTable::lookupSymbolIn(module, plan::kSharedMemory)) {
    InsertionGuard guard(*this);
    setInsertionPointToStart(&module->getRegion(0).front());
    LLVM::GlobalOp::create(*this, LLVM::LLVMArrayType::get(getI8Type(), 0),
                           /*isConstant=*/false, LLVM::Linkage::External,
                           plan::kSharedMemory, Attribute(), kMostAlignment,
                           kSharedSpace);
  }
  Memory bytes{LLVM::AddressOfOp::create(
                   *this,
                   LLVM::LLVMPointerType::get(getContext(), kSharedSpace),
                   plan::kSharedMemory),
               getI8Type()};
  auto start = static_cast<int64_t>(llvm::alignTo(sharedInUse, alignment));
  sharedInUse = start + count * getElementBytes(elementType);
  sharedBytes = std::max(sharedBytes, sharedInUse);
  return {address(bytes, space.constant(start)), getScalarType(elementType)};
}

void KernelBuilder::withSharedScope(function_ref<void()> body) {
  llvm::SaveAndRestore inUse(sharedInUse);
  body();
}

void KernelBuilder::setThreads(int64_t count) {
  threads = count;
  Value id = gpu::ThreadIdOp::create(*this, gpu::Dimension::x);
  thread = bind(arith::IndexCastUIOp::create(*this, getI64Type(), id),
                space.constant(count));
}

void KernelBuilder::setResidentBlocks(int64_t count) {
  function->setAttr(NVVM::NVVMDialect::getMinctasmAttrName(),
                    getI32IntegerAttr(static_cast<int32_t>(count)));
}

AffineExpr KernelBuilder::setBlocks(AffineExpr count) {
  count = space.simplify(count);
  function->setAttr(
      plan::kBlocksAttr,
      getAttr<ExprAttr>(earlierBlocks ? space.simplify(earlierBlocks + count)
                                      : count));
  Value id = gpu::BlockIdOp::create(*this, gpu::Dimension::x);
  Value block = arith::IndexCastUIOp::create(*this, getI64Type(), id);
  if (earlierBlocks) {
    block = sub(block, index(earlierBlocks));
    Value isOwn = arith::CmpIOp::create(*this, arith::CmpIPredicate::ult, block,
                                        index(count));
    setInsertionPoint(
        scf::IfOp::create(*this, isOwn, /*withElseRegion=*/false).thenYield());
  }
  return bind(block, count);
}

void KernelBuilder::addPart(function_ref<void()> body) {
  auto earlier = function->getAttrOfType<ExprAttr>(plan::kBlocksAttr);
  llvm::SaveAndRestore inPart(earlierBlocks,
                              earlier ? earlier.getValue() : space.constant(0));
  llvm::SaveAndRestore othersWaits(waits);
  InsertionGuard guard(*this);
  withSharedScope(body);
}

Value KernelBuilder::integer(int64_t value, unsigned bits) {
  return arith::ConstantIntOp::create(*this, value, bits);
}

AffineExpr KernelBuilder::bind(Value value, AffineExpr extent) {
  AffineExpr dim = space.addDim(extent);
  indices[dim] = value;
  return space.simplify(dim);
}

AffineExpr KernelBuilder::clamp(AffineExpr expr, AffineExpr extent) {
  Value value = index(expr);
  if (!space.isLess(expr, extent))
    value = arith::MinSIOp::create(*this, value, index(extent - 1));
  return bind(value, extent);
}

Exprs KernelBuilder::consecutive(AffineExpr first, int64_t count) {
  Exprs run;
  for (int64_t i = 0; i < count; ++i)
    run.push_back(space.simplify(first + i));
  return run;
}

bool KernelBuilder::isVisible(Value value) {
  return value &&
         value.getParentRegion()->isAncestor(getInsertionBlock()->getParent());
}

Value KernelBuilder::divide(AffineBinaryOpExpr expr) {
  bool isMod = expr.getKind() == AffineExprKind::Mod;
  Value lhs = index(expr.getLHS()), rhs = index(expr.getRHS());
  if (!space.isNonNegative(expr.getLHS())) {
    Value rest = arith::RemSIOp::create(*this, lhs, rhs);
    Value negative = arith::CmpIOp::create(*this, arith::CmpIPredicate::slt,
                                           rest, integer(0));
    rest = select(negative, add(rest, rhs), rest);
    return isMod ? rest : arith::DivSIOp::create(*this, sub(lhs, rest), rhs);
  }
  // The GPU has no 64-bit divider, so use 32 bits where they suffice.
  AffineExpr limit = space.constant(std::numeric_limits<int32_t>::max());
  bool narrow =
      space.isLess(expr.getLHS(), limit) && space.isLess(expr.getRHS(), limit);
  if (narrow) {
    lhs = arith::TruncIOp::create(*this, getI32Type(), lhs);
    rhs = arith::TruncIOp::create(*this, getI32Type(), rhs);
  }
  Value result = isMod ? Value(arith::RemUIOp::create(*this, lhs, rhs))
                       : Value(arith::DivUIOp::create(*this, lhs, rhs));
  return narrow ? arith::ExtUIOp::create(*this, getI64Type(), result) : result;
}

Value KernelBuilder::index(AffineExpr expr) {
  if (Value known = indices.lookup(expr); isVisible(known))
    return known;
  Value value;
  if (std::optional<int64_t> constant = asConstant(expr)) {
    value = integer(*constant);
  } else if (auto binary = dyn_cast<AffineBinaryOpExpr>(expr)) {
    if (expr.getKind() == AffineExprKind::CeilDiv)
      return index(space.simplify(expr));
    bool isAdd = expr.getKind() == AffineExprKind::Add;
    if (isAdd || expr.getKind() == AffineExprKind::Mul) {
      Value lhs = index(binary.getLHS()), rhs = index(binary.getRHS());
      value = isAdd ? add(lhs, rhs) : mul(lhs, rhs);
    } else {
      value = divide(binary);
    }
  } else if (isa<AffineSymbolExpr>(expr)) {
    scalars.push_back(expr);
    value = entry->addArgument(getI64Type(), getLoc());
  } else {
    llvm::report_fatal_error("a dim is used outside its scope");
  }
  return indices[expr] = value;
}

Value KernelBuilder::less(AffineExpr lhs, AffineExpr rhs) {
  if (space.isLess(lhs, rhs))
    return nullptr;
  Value left = index(space.simplify(lhs)), right = index(space.simplify(rhs));
  return arith::CmpIOp::create(*this, arith::CmpIPredicate::slt, left, right);
}

Value KernelBuilder::both(Value lhs, Value rhs) {
  if (!lhs || !rhs)
    return lhs ? lhs : rhs;
  return arith::AndIOp::create(*this, lhs, rhs);
}

Value KernelBuilder::negate(Value condition) {
  if (!condition)
    return integer(0, 1);
  return arith::XOrIOp::create(*this, condition, integer(-1, 1));
}

Value KernelBuilder::select(Value condition, Value ifTrue, Value ifFalse) {
  if (!condition)
    return ifTrue;
  return arith::SelectOp::create(*this, condition, ifTrue, ifFalse);
}

void KernelBuilder::check(Value condition, StringRef message) {
  if (condition)
    cf::AssertOp::create(*this, condition, message);
}

void KernelBuilder::when(Value condition, function_ref<void()> body) {
  if (!condition)
    return body();
  auto branch = scf::IfOp::create(*this, condition, /*withElseRegion=*/false);
  InsertionGuard guard(*this);
  setInsertionPoint(branch.thenYield());
  body();
}

void KernelBuilder::whenBelow(AffineExpr expr, AffineExpr extent,
                              function_ref<void(AffineExpr)> body) {
  if (extent != 0)
    when(less(expr, extent), [&] { body(bind(index(expr), extent)); });
}

Lanes KernelBuilder::choose(Value condition, function_ref<Lanes()> ifTrue,
                            function_ref<Lanes()> ifFalse) {
  if (!condition)
    return ifTrue();
  // The result types are known only once a branch has been emitted.
  auto draft = scf::IfOp::create(*this, TypeRange(), condition,
                                 /*addThenBlock=*/true, /*addElseBlock=*/true);
  setInsertionPointToEnd(draft.thenBlock());
  auto yield = scf::YieldOp::create(*this, ifTrue());
  setInsertionPointToEnd(draft.elseBlock());
  scf::YieldOp::create(*this, ifFalse());
  setInsertionPointAfter(draft);
  auto branch =
      scf::IfOp::create(*this, yield.getOperandTypes(), condition,
                        /*addThenBlock=*/false, /*addElseBlock=*/false);
  branch.getThenRegion().takeBody(draft.getThenRegion());
  branch.getElseRegion().takeBody(draft.getElseRegion());
  draft.erase();
  return Lanes(branch.getResults());
}

Lanes KernelBuilder::loop(AffineExpr count, const Lanes &initial,
                          function_ref<Lanes(AffineExpr, const Lanes &)> body) {
  count = space.simplify(count);
  if (count == 0)
    return initial;
  if (count == 1)
    return body(space.constant(0), initial);
  return loop(index(count), initial, [&](Value iteration, const Lanes &state) {
    return body(bind(iteration, count), state);
  });
}

Lanes KernelBuilder::loop(Value count, const Lanes &initial,
                          function_ref<Lanes(Value, const Lanes &)> body) {
  unsigned bits = count.getType().getIntOrFloatBitWidth();
  Value start = integer(0, bits), step = integer(1, bits);
  auto op = scf::ForOp::create(*this, start, count, step, initial,
                               [](OpBuilder &, Location, Value, ValueRange) {});
  InsertionGuard guard(*this);
  setInsertionPointToEnd(op.getBody());
  scf::YieldOp::create(
      *this, body(op.getInductionVar(), Lanes(op.getRegionIterArgs())));
  return Lanes(op.getResults());
}
