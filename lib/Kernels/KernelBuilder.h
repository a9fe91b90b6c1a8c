// The one layer through which kernel generators emit IR. Indices are
// expressions, so that their ranges and alignment are known while generating;
// data are SSA scalars.

#ifndef XOPT_LIB_KERNELS_KERNELBUILDER_H
#define XOPT_LIB_KERNELS_KERNELBUILDER_H

#include "mlir/IR/Builders.h"
#include "xopt/Dialect/Plan/PlanOps.h"

namespace mlir::xopt {

/// Scalars that one thread holds side by side.
using Lanes = SmallVector<Value, 8>;

constexpr int64_t kWarpThreads = 32;
using plan::kBlockThreads;

/// An array in global or shared memory.
struct Memory {
  Value pointer;
  Type elementType;
  bool aligned = true;
};

class KernelBuilder : public ImplicitLocOpBuilder {
public:
  /// Starts a `gpu.func` at the end of `module`.
  KernelBuilder(Location loc, Operation *module, StringRef name);
  void finish();

  /// Buffers are added before anything is emitted.
  Memory addBuffer(Type elementType, bool aligned);
  Memory allocateShared(Type elementType, int64_t count);

  // Indices.

  IndexSpace space;

  /// Sets the number of blocks, and returns the index of this one.
  AffineExpr setBlocks(AffineExpr count);
  AffineExpr getThread() const { return thread; }
  /// The value of an expression, as an i64.
  Value index(AffineExpr expr);
  /// A new dim for a value that lies in `[0, extent)` wherever the dim is used.
  AffineExpr bind(Value value, AffineExpr extent);
  /// A new dim for `min(expr, extent - 1)`.
  AffineExpr clamp(AffineExpr expr, AffineExpr extent);
  /// `first`, `first + 1`, and so on.
  Exprs consecutive(AffineExpr first, int64_t count);

  // Conditions. A null condition is one that always holds.

  Value less(AffineExpr lhs, AffineExpr rhs);
  Value both(Value lhs, Value rhs);
  Value select(Value condition, Value ifTrue, Value ifFalse);
  void check(Value condition, StringRef message);

  // Control flow.

  void when(Value condition, function_ref<void()> body);
  /// Runs `body` if `expr < extent`, passing a dim that is known to be so.
  void whenBelow(AffineExpr expr, AffineExpr extent,
                 function_ref<void(AffineExpr)> body);
  Lanes choose(Value condition, function_ref<Lanes()> ifTrue,
               function_ref<Lanes()> ifFalse);
  Lanes loop(AffineExpr count, const Lanes &initial,
             function_ref<Lanes(AffineExpr, const Lanes &)> body);
  /// Whether a value emitted earlier can be used here.
  bool isVisible(Value value);

  // Arithmetic. `widen` makes a float an f32; `round` is the way back.

  Value f32(double value);
  Value zero(Type type);
  Value widen(Value value);
  Value round(Value value, Type type);
  Value add(Value lhs, Value rhs);
  Value sub(Value lhs, Value rhs);
  Value mul(Value lhs, Value rhs);
  Value div(Value lhs, Value rhs);
  Value fma(Value lhs, Value rhs, Value addend);
  Value exp(Value value);
  Value tanh(Value value);
  Value rsqrt(Value value);
  Value isEqual(Value lhs, Value rhs);
  Value isUnequal(Value lhs, Value rhs);
  /// The sum of products, in f32.
  Value dot(ArrayRef<Value> lhs, ArrayRef<Value> rhs);
  Value identity(ReduceKind kind, Type type);
  Value combine(ReduceKind kind, Value lhs, Value rhs);

  /// Lanes as one value, which keeps 16-bit ones two to a register.
  Value pack(ArrayRef<Value> lanes);
  Lanes unpack(Value packed);

  // Memory. Offsets count elements. Runs of consecutive, aligned offsets become
  // accesses of up to 16 bytes.

  Lanes load(const Memory &memory, ArrayRef<AffineExpr> offsets);
  void store(const Memory &memory, ArrayRef<AffineExpr> offsets,
             ArrayRef<Value> values);
  /// Loads 16 aligned bytes that are read once, past the L1
  /// cache. The result is packed: nothing waits for it until it is unpacked.
  Value stream(const Memory &memory, AffineExpr offset);

  /// Issues the loads so far here; ptxas would delay each to save registers.
  /// All threads of the warp must get here.
  void pinLoads();

  // Threads.

  void barrier();
  /// The value of the warp's thread whose index differs by the bits of `mask`.
  Value exchange(Value value, int64_t mask);

private:
  Value address(const Memory &memory, AffineExpr offset);
  size_t getRunLength(const Memory &memory, ArrayRef<AffineExpr> offsets);
  Value divide(AffineBinaryOpExpr expr);
  Value integer(int64_t value, unsigned bits = 64);

  Operation *function;
  Block *entry;
  AffineExpr thread;
  DenseMap<AffineExpr, Value> indices;
  Exprs scalars;
  int64_t sharedBytes = 0;
};

/// The type of an element in a register.
Type getScalarType(Type type);

} // namespace mlir::xopt

#endif // XOPT_LIB_KERNELS_KERNELBUILDER_H
