// A warp's matrix products, with `mma.sync`.

#ifndef XOPT_LIB_KERNELS_TENSORCORES_H
#define XOPT_LIB_KERNELS_TENSORCORES_H

#include "KernelBuilder.h"

namespace mlir::xopt {

/// An f32 matrix in a warp's registers, in the layout of a tensor core's sums.
/// A thread holds one row in eight and two adjacent columns in eight, and names
/// its own by numbering them from zero.
struct Fragments {
  Fragments(int64_t rows, int64_t columns, Value fill)
      : rows(rows), columns(columns),
        values(rows * columns / kWarpThreads, fill) {}

  int64_t getOwnRows() const { return rows / 8; }
  int64_t getOwnColumns() const { return columns / 4; }
  static AffineExpr getRow(KernelBuilder &b, int64_t own) {
    return b.getLane().floorDiv(4) + own * 8;
  }
  /// A column is the thread's first one plus an offset.
  static AffineExpr getFirstColumn(KernelBuilder &b) {
    return b.getLane() % 4 * 2;
  }
  static int64_t getColumnOffset(int64_t own) { return own / 2 * 8 + own % 2; }

  Value &at(int64_t row, int64_t column) {
    return getBlock(row / 2, column / 2)[row % 2 * 2 + column % 2];
  }
  /// The four registers of a block of 16 by 8.
  MutableArrayRef<Value> getBlock(int64_t row, int64_t column) {
    return MutableArrayRef(values).slice((row * columns / 8 + column) * 4, 4);
  }

  /// The threads that share a row are a team of this size.
  static constexpr int64_t kThreadsPerRow = 4;

  int64_t rows, columns;
  Lanes values;
};

/// A row-major matrix in shared memory.
struct SharedMatrix {
  /// The stride at which eight rows of `columns` lie in different banks.
  static int64_t getPaddedStride(Type type, int64_t columns);

  SharedMatrix fromRow(KernelBuilder &b, AffineExpr row) const {
    return {b.advance(memory, row * stride), stride};
  }

  Memory memory;
  int64_t stride;
};

/// How many terms one instruction sums.
int64_t getMmaDepth(Type type);

/// The left operand of one instruction: 16 rows, from `row` and `column` on.
Lanes loadLeftOperand(KernelBuilder &b, const SharedMatrix &matrix, int64_t row,
                      int64_t column);
/// The same from registers, rounded to a 16-bit `type`.
Lanes roundToLeftOperand(KernelBuilder &b, Fragments &matrix, Type type,
                         int64_t row, int64_t column);

/// Both add a product to `sums`. f32 operands keep about 22 bits, as the sum of
/// three TF32 products.
void multiplyByTransposed(KernelBuilder &b, Fragments &sums,
                          const SharedMatrix &lhs, const SharedMatrix &rhs,
                          int64_t depth);
/// The same for operands in registers. Of each of its rows of `lhs` and of the
/// transposed `rhs`, a thread has a run of 16 bytes. The four threads of a row
/// have different terms, and the same ones in every row.
void multiplyRuns(KernelBuilder &b, Fragments &sums, ArrayRef<Lanes> lhs,
                  ArrayRef<Lanes> rhs);
/// `lhs` is rounded to a 16-bit `rhs`'s type. If `isPrecise`, what that
/// rounding loses is multiplied too.
void multiply(KernelBuilder &b, Fragments &sums, Fragments lhs,
              const SharedMatrix &rhs, bool isPrecise);

} // namespace mlir::xopt

#endif // XOPT_LIB_KERNELS_TENSORCORES_H
