#include "KernelBuilder.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "xopt/Analysis/Layout.h"

using namespace mlir;
using namespace mlir::xopt;

/// A bool is stored as a byte.
static Type getStoredType(const Memory &memory) {
  Type type = memory.elementType;
  return type.isInteger(1) ? IntegerType::get(type.getContext(), 8) : type;
}

Value KernelBuilder::offsetPointer(const Memory &memory, AffineExpr offset) {
  return LLVM::GEPOp::create(*this, memory.pointer.getType(),
                             getStoredType(memory), memory.pointer,
                             ValueRange{index(space.simplify(offset))});
}

Value KernelBuilder::address(const Memory &memory, AffineExpr offset) {
  Value pointer = offsetPointer(memory, offset);
  if (!memory.isSettled &&
      cast<LLVM::LLVMPointerType>(pointer.getType()).getAddressSpace() ==
          kGlobalSpace)
    awaitEarlier();
  return pointer;
}

Memory KernelBuilder::advance(const Memory &memory, AffineExpr offset) {
  Memory rest = memory;
  rest.pointer = offsetPointer(memory, offset);
  return rest;
}

size_t KernelBuilder::getRunLength(const Memory &memory,
                                   ArrayRef<AffineExpr> offsets) {
  int64_t length =
      memory.aligned ? kAccessBytes / getElementBytes(memory.elementType) : 1;
  while (length > 1 && (std::ssize(offsets) < length ||
                        offsets.take_front(length) !=
                            ArrayRef(consecutive(offsets[0], length)) ||
                        !space.isMultiple(offsets[0], length)))
    length /= 2;
  return length;
}

Lanes KernelBuilder::load(const Memory &memory, ArrayRef<AffineExpr> offsets) {
  Type stored = getStoredType(memory);
  Lanes values;
  while (!offsets.empty()) {
    auto length = static_cast<int64_t>(getRunLength(memory, offsets));
    Value run = LLVM::LoadOp::create(
        *this, length == 1 ? stored : VectorType::get(length, stored),
        address(memory, offsets[0]), length * getElementBytes(stored));
    for (Value value : unpack(run))
      values.push_back(stored == memory.elementType
                           ? value
                           : isUnequal(value, zero(stored)));
    offsets = offsets.drop_front(length);
  }
  return values;
}

void KernelBuilder::store(const Memory &memory, ArrayRef<AffineExpr> offsets,
                          ArrayRef<Value> values) {
  Type stored = getStoredType(memory);
  while (!offsets.empty()) {
    size_t length = getRunLength(memory, offsets);
    Lanes run(values.take_front(length));
    if (stored != memory.elementType)
      for (Value &value : run)
        value = arith::ExtUIOp::create(*this, stored, value);
    Value packed = pack(run);
    LLVM::StoreOp::create(*this, packed, address(memory, offsets[0]),
                          length * getElementBytes(stored));
    offsets = offsets.drop_front(length);
    values = values.drop_front(length);
  }
}

Lanes KernelBuilder::getMembers(Value aggregate) {
  Lanes members;
  auto type = cast<LLVM::LLVMStructType>(aggregate.getType());
  for (int64_t i = 0; i < std::ssize(type.getBody()); ++i)
    members.push_back(LLVM::ExtractValueOp::create(*this, aggregate, i));
  return members;
}

Lanes KernelBuilder::ptx(const Twine &text, const Twine &constraints,
                         ValueRange operands, ArrayRef<Type> results) {
  Type type = results.empty() ? nullptr : results.front();
  if (results.size() > 1)
    type = LLVM::LLVMStructType::getLiteral(getContext(), results);
  auto op = LLVM::InlineAsmOp::create(
      *this, type, operands, text.str(), constraints.str(),
      /*has_side_effects=*/true, /*is_align_stack=*/false,
      LLVM::TailCallKind::None, nullptr, nullptr);
  return results.size() > 1 ? getMembers(op.getRes()) : Lanes(op->getResults());
}

Value KernelBuilder::stream(const Memory &memory, AffineExpr offset) {
  // As PTX, each load stays where it is. With `.nc`, ptxas would sink it past
  // any fence.
  Lanes words = ptx("ld.global.L1::no_allocate.v4.b32 {$0, $1, $2, $3}, [$4];",
                    "=r,=r,=r,=r,l", address(memory, offset),
                    SmallVector<Type>(4, getI32Type()));
  int64_t count = kAccessBytes / getElementBytes(memory.elementType);
  return LLVM::BitcastOp::create(
      *this, VectorType::get(count, memory.elementType), pack(words));
}

void KernelBuilder::prefetch(const Memory &memory, AffineExpr offset) {
  ptx("prefetch.global.L2 [$0];", "l", offsetPointer(memory, offset));
}

void KernelBuilder::copyAsync(Value shared, Value global, Value isRead) {
  Value all = integer(kAccessBytes, 32);
  NVVM::CpAsyncOp::create(*this, shared, global, kAccessBytes,
                          NVVM::LoadCacheModifierKind::CG,
                          select(isRead, all, integer(0, 32)));
}

void KernelBuilder::commitCopies() {
  NVVM::CpAsyncCommitGroupOp::create(*this);
}

void KernelBuilder::awaitCopies(int64_t pending) {
  NVVM::CpAsyncWaitGroupOp::create(*this, pending);
}
