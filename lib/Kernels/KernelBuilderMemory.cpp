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

Value KernelBuilder::address(const Memory &memory, AffineExpr offset) {
  return LLVM::GEPOp::create(*this, memory.pointer.getType(),
                             getStoredType(memory), memory.pointer,
                             ValueRange{index(space.simplify(offset))});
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

Value KernelBuilder::stream(const Memory &memory, AffineExpr offset) {
  constexpr int64_t kWords = kAccessBytes / 4;
  Type words = LLVM::LLVMStructType::getLiteral(
      getContext(), SmallVector<Type>(kWords, getI32Type()));
  // Side effects keep LLVM from sinking each load to its use. With `.nc`, ptxas
  // would sink it past any fence.
  auto load = LLVM::InlineAsmOp::create(
      *this, words, address(memory, offset),
      "ld.global.L1::no_allocate.v4.b32 {$0, $1, $2, $3}, [$4];",
      "=r,=r,=r,=r,l", /*has_side_effects=*/true, /*is_align_stack=*/false,
      LLVM::TailCallKind::None, nullptr, nullptr);
  Lanes parts;
  for (int64_t i = 0; i < kWords; ++i)
    parts.push_back(LLVM::ExtractValueOp::create(*this, load.getRes(), i));
  int64_t count = kAccessBytes / getElementBytes(memory.elementType);
  return LLVM::BitcastOp::create(
      *this, VectorType::get(count, memory.elementType), pack(parts));
}

void KernelBuilder::pinLoads() {
  // A converged warp passes this barrier for free, and no load moves across it.
  NVVM::SyncWarpOp::create(*this, integer(-1, 32));
}
