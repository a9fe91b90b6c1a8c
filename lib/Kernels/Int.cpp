#include "Int.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

namespace mlir::xopt {

template <typename Op>
static Value resize(KernelBuilder &b, Value value, unsigned bits) {
  if (value.getType().isInteger(bits))
    return value;
  return Op::create(b, b.getIntegerType(bits), value);
}

Int::Int(KernelBuilder &b, AffineExpr expr)
    : Int(Int(b, b.index(b.space.simplify(expr))).narrow()) {}

Value Int::get(KernelBuilder &builder) const {
  return value ? value : builder.integer(constant, 32);
}

Int Int::widen() const { return {*b, resize<arith::ExtSIOp>(*b, value, 64)}; }

Int Int::narrow() const { return {*b, resize<arith::TruncIOp>(*b, value, 32)}; }

AffineExpr Int::below(AffineExpr extent) const {
  return b->bind(resize<arith::ExtUIOp>(*b, value, 64), extent);
}

template <typename Op, typename... Leading>
Int Int::apply(Int lhs, Int rhs, Leading... leading) {
  KernelBuilder &b = lhs.value ? *lhs.b : *rhs.b;
  bool isWide = llvm::any_of(std::array{lhs.value, rhs.value}, [](Value value) {
    return value && value.getType().isInteger(64);
  });
  auto get = [&](Int operand) {
    if (!operand.value)
      return b.integer(operand.constant, isWide ? 64 : 32);
    return isWide ? operand.widen().value : operand.value;
  };
  Value left = get(lhs), right = get(rhs);
  return {b, Op::create(b, leading..., left, right)};
}

using Predicate = arith::CmpIPredicate;

Int operator+(Int lhs, Int rhs) { return Int::apply<arith::AddIOp>(lhs, rhs); }
Int operator-(Int lhs, Int rhs) { return Int::apply<arith::SubIOp>(lhs, rhs); }
Int operator*(Int lhs, Int rhs) { return Int::apply<arith::MulIOp>(lhs, rhs); }
Int operator/(Int lhs, Int rhs) { return Int::apply<arith::DivUIOp>(lhs, rhs); }
Int operator%(Int lhs, Int rhs) { return Int::apply<arith::RemUIOp>(lhs, rhs); }
Int min(Int lhs, Int rhs) { return Int::apply<arith::MinSIOp>(lhs, rhs); }
Int max(Int lhs, Int rhs) { return Int::apply<arith::MaxSIOp>(lhs, rhs); }

Int select(Value condition, Int ifTrue, Int ifFalse) {
  return Int::apply<arith::SelectOp>(ifTrue, ifFalse, condition);
}

Value operator<(Int lhs, Int rhs) {
  return Int::apply<arith::CmpIOp>(lhs, rhs, Predicate::slt).value;
}

Value operator<=(Int lhs, Int rhs) {
  return Int::apply<arith::CmpIOp>(lhs, rhs, Predicate::sle).value;
}

Value isBelow(Int index, Int count) {
  return Int::apply<arith::CmpIOp>(index, count, Predicate::ult).value;
}

Lanes toLanes(KernelBuilder &b, ArrayRef<Int> values) {
  Lanes lanes;
  for (const Int &value : values)
    lanes.push_back(value.get(b));
  return lanes;
}

} // namespace mlir::xopt
