#include "KernelBuilder.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "xopt/Analysis/Combine.h"

using namespace mlir;
using namespace mlir::xopt;

Type xopt::getScalarType(Type type) {
  type = getElementTypeOrSelf(type);
  if (!type.isUnsignedInteger())
    return type;
  return IntegerType::get(type.getContext(), type.getIntOrFloatBitWidth());
}

template <typename FloatOp, typename IntegerOp>
static Value createBinary(ImplicitLocOpBuilder &b, Value lhs, Value rhs) {
  if (isa<FloatType>(lhs.getType()))
    return FloatOp::create(b, lhs, rhs);
  return IntegerOp::create(b, lhs, rhs);
}

Value KernelBuilder::f32(double value) {
  return arith::ConstantOp::create(*this, getFloatAttr(getF32Type(), value));
}

Value KernelBuilder::zero(Type type) {
  return arith::ConstantOp::create(*this, getZeroAttr(type));
}

Value KernelBuilder::widen(Value value) {
  if (!value.getType().isF16() && !value.getType().isBF16())
    return value;
  if (auto rounding = value.getDefiningOp<arith::TruncFOp>()) {
    Value exact = rounding.getIn();
    if (wholeBytes.contains(exact))
      return exact;
    // A pair is rounded several times faster than one, and above a zero it is
    // already wide.
    if (value.getType().isBF16() && exact.getType().isF32()) {
      Value pair = LLVM::FPTruncOp::create(
          *this, VectorType::get(2, value.getType()), pack({f32(0), exact}));
      return LLVM::BitcastOp::create(*this, getF32Type(), pair);
    }
  }
  auto lane = value.getDefiningOp<LLVM::ExtractElementOp>();
  if (!lane || value.getType().isF16())
    return arith::ExtFOp::create(*this, getF32Type(), value);

  // Half of a packed pair takes one instruction this way, and two otherwise.
  int64_t index =
      lane.getPosition().getDefiningOp<arith::ConstantIntOp>().value();
  int64_t pairs = lane.getVector().getType().getNumElements() / 2;
  Value words = LLVM::BitcastOp::create(
      *this, VectorType::get(pairs, getI32Type()), lane.getVector());
  Value bits =
      LLVM::ExtractElementOp::create(*this, words, integer(index / 2, 32));
  if (index % 2 == 0)
    bits = arith::ShLIOp::create(*this, bits, integer(16, 32));
  else
    bits = arith::AndIOp::create(*this, bits, integer(-0x10000, 32));
  return arith::BitcastOp::create(*this, getF32Type(), bits);
}

Value KernelBuilder::convertByte(Value byte, bool isSigned) {
  // From 2^23 on, a float's last bits count ones.
  constexpr int64_t kBits = 0x4B000000, kValue = 1 << 23;
  int64_t bias = isSigned ? 128 : 0;
  Value bits = arith::ExtUIOp::create(*this, getI32Type(), byte);
  bits = arith::XOrIOp::create(*this, bits, integer(kBits + bias, 32));
  Value value = sub(arith::BitcastOp::create(*this, getF32Type(), bits),
                    f32(double(kValue + bias)));
  wholeBytes.insert(value);
  return value;
}

Value KernelBuilder::round(Value value, Type type) {
  type = getScalarType(type);
  if (value.getType() == type)
    return value;
  return arith::TruncFOp::create(*this, type, value);
}

Value KernelBuilder::add(Value lhs, Value rhs) {
  return createBinary<arith::AddFOp, arith::AddIOp>(*this, lhs, rhs);
}

Value KernelBuilder::sub(Value lhs, Value rhs) {
  return createBinary<arith::SubFOp, arith::SubIOp>(*this, lhs, rhs);
}

Value KernelBuilder::mul(Value lhs, Value rhs) {
  return createBinary<arith::MulFOp, arith::MulIOp>(*this, lhs, rhs);
}

Value KernelBuilder::div(Value lhs, Value rhs) {
  return arith::DivFOp::create(*this, lhs, rhs);
}

Value KernelBuilder::fma(Value lhs, Value rhs, Value addend) {
  return LLVM::FMAOp::create(*this, lhs, rhs, addend);
}

Value KernelBuilder::exp(Value value) {
  return math::ExpOp::create(*this, value);
}

Value KernelBuilder::fastExp2(Value value) {
  return LLVM::CallIntrinsicOp::create(
             *this, getF32Type(), getStringAttr("llvm.nvvm.ex2.approx.ftz"),
             value)
      .getResult(0);
}

Value KernelBuilder::tanh(Value value) {
  return math::TanhOp::create(*this, value);
}

Value KernelBuilder::rsqrt(Value value) {
  return math::RsqrtOp::create(*this, value);
}

Value KernelBuilder::isEqual(Value lhs, Value rhs) {
  if (isa<FloatType>(lhs.getType()))
    return arith::CmpFOp::create(*this, arith::CmpFPredicate::OEQ, lhs, rhs);
  return arith::CmpIOp::create(*this, arith::CmpIPredicate::eq, lhs, rhs);
}

Value KernelBuilder::isUnequal(Value lhs, Value rhs) {
  return negate(isEqual(lhs, rhs));
}

Value KernelBuilder::dot(ArrayRef<Value> lhs, ArrayRef<Value> rhs) {
  Value sum;
  for (auto [left, right] : llvm::zip_equal(lhs, rhs)) {
    Value a = widen(left), b = widen(right);
    sum = sum ? fma(a, b, sum) : mul(a, b);
  }
  return sum;
}

Value KernelBuilder::identity(ReduceKind kind, Type type) {
  return arith::getIdentityValue(getArithKind(kind, type), type, *this,
                                 getLoc());
}

Value KernelBuilder::combine(ReduceKind kind, Value lhs, Value rhs) {
  return arith::getReductionOp(getArithKind(kind, lhs.getType()), *this,
                               getLoc(), lhs, rhs);
}

Value KernelBuilder::pack(ArrayRef<Value> lanes) {
  if (lanes.size() == 1)
    return lanes.front();
  Value packed = LLVM::PoisonOp::create(
      *this,
      VectorType::get(static_cast<int64_t>(lanes.size()), lanes[0].getType()));
  for (auto [i, lane] : llvm::enumerate(lanes))
    packed = LLVM::InsertElementOp::create(
        *this, packed, lane, integer(static_cast<int64_t>(i), 32));
  return packed;
}

Lanes KernelBuilder::unpack(Value packed) {
  auto type = dyn_cast<VectorType>(packed.getType());
  if (!type)
    return {packed};
  Lanes lanes;
  for (int64_t i = 0; i < type.getNumElements(); ++i)
    lanes.push_back(
        LLVM::ExtractElementOp::create(*this, packed, integer(i, 32)));
  return lanes;
}
