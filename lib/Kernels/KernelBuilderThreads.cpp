// How threads and blocks meet.

#include "KernelBuilder.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace mlir::xopt;

void KernelBuilder::awaitEarlier() {
  Region *here = getInsertionBlock()->getParent();
  auto precedes = [&](Block *block) {
    return block->getParent()->isAncestor(here);
  };
  if (!overlap.isAllowed || llvm::any_of(waits, precedes))
    return;
  // LLVM's intrinsic for this would let loads move above it.
  ptx("griddepcontrol.wait;", "~{memory}", {});
  waits.push_back(getInsertionBlock());
}

void KernelBuilder::barrier() { gpu::BarrierOp::create(*this); }

void KernelBuilder::syncWarp() {
  NVVM::SyncWarpOp::create(*this, integer(-1, 32));
}

Value KernelBuilder::exchange(Value value, int64_t mask) {
  if (value.getType().isInteger(64) || value.getType().isF64()) {
    Lanes halves = unpack(LLVM::BitcastOp::create(
        *this, VectorType::get(2, getI32Type()), value));
    for (Value &half : halves)
      half = exchange(half, mask);
    return LLVM::BitcastOp::create(*this, value.getType(), pack(halves));
  }
  return gpu::ShuffleOp::create(*this, value, static_cast<int32_t>(mask),
                                kWarpThreads, gpu::ShuffleMode::XOR)
      .getShuffleResult();
}

Value KernelBuilder::arriveLast(const Memory &counters, AffineExpr counter,
                                Value count) {
  Memory verdict = allocateShared(getI1Type(), 1);
  AffineExpr origin = space.constant(0);
  // The barriers extend the first thread's ordering to the whole block.
  barrier();
  when(less(thread, space.constant(1)), [&] {
    Value last = sub(count, integer(1, 32));
    // The last arrival wraps the counter back to zero. LLVM would order this
    // with two full fences.
    Value before =
        ptx("atom.acq_rel.gpu.global.inc.u32 $0, [$1], $2;", "=r,l,r,~{memory}",
            {address(counters, counter), last}, getI32Type())
            .front();
    store(verdict, origin, isEqual(before, last));
  });
  barrier();
  return load(verdict, origin).front();
}
