#ifndef XOPT_LIB_KERNELS_INT_H
#define XOPT_LIB_KERNELS_INT_H

#include "KernelBuilder.h"

namespace mlir::xopt {

/// A run-time i32 or i64, for the arithmetic on data that an index expression
/// cannot hold. An operation has the width of its wider operand.
class Int {
public:
  Int() = default;
  /// A constant, which takes the other operand's width.
  Int(int64_t constant) : constant(constant) {}
  Int(KernelBuilder &b, Value value) : b(&b), value(value) {}
  /// An index that is known to fit 32 bits.
  Int(KernelBuilder &b, AffineExpr expr);

  /// A constant gives an i32.
  Value get(KernelBuilder &builder) const;
  Int widen() const;
  Int narrow() const;
  /// As `KernelBuilder::bind`.
  AffineExpr below(AffineExpr extent) const;
  AffineExpr below(int64_t extent) const {
    return below(b->space.constant(extent));
  }

  friend Int operator+(Int lhs, Int rhs);
  friend Int operator-(Int lhs, Int rhs);
  friend Int operator*(Int lhs, Int rhs);
  /// These two take operands that are not negative.
  friend Int operator/(Int lhs, Int rhs);
  friend Int operator%(Int lhs, Int rhs);
  friend Int min(Int lhs, Int rhs);
  friend Int max(Int lhs, Int rhs);
  friend Int select(Value condition, Int ifTrue, Int ifFalse);
  friend Value operator<(Int lhs, Int rhs);
  friend Value operator<=(Int lhs, Int rhs);
  /// Whether `0 <= index < count`, where `count` is not negative.
  friend Value isBelow(Int index, Int count);

private:
  /// At least one operand is no constant.
  template <typename Op, typename... Leading>
  static Int apply(Int lhs, Int rhs, Leading... leading);

  KernelBuilder *b = nullptr;
  Value value;
  int64_t constant = 0;
};

inline Int ceilDiv(Int lhs, Int rhs) { return (lhs + rhs - 1) / rhs; }
inline Int clamp(Int value, Int low, Int high) {
  return min(max(value, low), high);
}

/// To and from the lanes that control flow carries.
Lanes toLanes(KernelBuilder &b, ArrayRef<Int> values);
template <size_t Count>
std::array<Int, Count> toInts(KernelBuilder &b, const Lanes &lanes) {
  std::array<Int, Count> values;
  for (auto [value, lane] : llvm::zip_equal(values, lanes))
    value = Int(b, lane);
  return values;
}

} // namespace mlir::xopt

#endif // XOPT_LIB_KERNELS_INT_H
