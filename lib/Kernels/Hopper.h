// What sm_90a adds: mbarriers, TMA and wgmma. `nvvm`'s wgmma cannot take an
// operand from registers, so these are inline PTX.

#ifndef XOPT_LIB_KERNELS_HOPPER_H
#define XOPT_LIB_KERNELS_HOPPER_H

#include "Int.h"
#include "TensorCores.h"

namespace mlir::xopt {

/// mbarriers in shared memory.
class Barriers {
public:
  /// The block must `fenceAsyncProxy` and meet before it uses them.
  Barriers(KernelBuilder &b, int64_t count, int64_t arrivals);

  Value address(AffineExpr index) { return b.address(memory, index); }
  void arrive(AffineExpr index);
  /// Arrives, and has the phase also wait for so many bytes of copies.
  void expect(AffineExpr index, Int bytes);
  /// Waits until a barrier has completed its phase number `phase`.
  void await(AffineExpr index, Int phase);

private:
  KernelBuilder &b;
  Memory memory;
};

/// Orders this thread's stores to shared memory before TMA's and wgmma's use.
void fenceAsyncProxy(KernelBuilder &b);

/// A matrix of 16-bit elements as TMA writes it and wgmma reads it: one panel
/// of all rows after another, with each row of a panel swizzled.
struct SwizzledMatrix {
  static constexpr int64_t kPanelColumns = 64, kAlignment = 1024;

  /// Where a panel's row starts.
  AffineExpr getOffset(AffineExpr row, int64_t panel) const {
    return (row + panel * rows) * kPanelColumns;
  }

  Memory memory;
  int64_t rows, columns;
};

/// Starts to copy the box of `map` at `coordinates`, which are outermost first.
void copyTensor(KernelBuilder &b, Value shared, Value map,
                ArrayRef<AffineExpr> coordinates, Value barrier);

/// A product of four warps that runs while they do other work.
class AsyncProduct {
public:
  /// Starts `sums + lhs * rhs`, or `lhs * rhs` if not `adds`. `lhs` has the
  /// operands of one instruction after another.
  AsyncProduct(KernelBuilder &b, Fragments sums, bool adds, Lanes lhs,
               const SwizzledMatrix &rhs, bool transposesRhs);

  /// `later` is how many products have started since.
  Fragments await(int64_t later);

private:
  KernelBuilder &b;
  Fragments sums;
};

/// The same values, computed by now. LLVM would delay each until its use.
Lanes pin(KernelBuilder &b, const Lanes &values);

} // namespace mlir::xopt

#endif // XOPT_LIB_KERNELS_HOPPER_H
