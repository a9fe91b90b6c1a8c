// The one layer through which kernel generators emit IR. Indices are
// expressions, so that their ranges and alignment are known while generating;
// data are SSA scalars.

#ifndef XOPT_LIB_KERNELS_KERNELBUILDER_H
#define XOPT_LIB_KERNELS_KERNELBUILDER_H

#include "mlir/IR/Builders.h"
#include "xopt/Analysis/Traffic.h"
#include "xopt/Dialect/Plan/PlanOps.h"
#include "llvm/ADT/BitVector.h"

namespace mlir::xopt {

/// Scalars that one thread holds side by side.
using Lanes = SmallVector<Value, 8>;

constexpr int64_t kWarpThreads = 32;
/// The threads of a block, unless its family chooses fewer.
constexpr int64_t kBlockThreads = 256;

constexpr unsigned kGlobalSpace = 1, kSharedSpace = 3;

/// An array in global or shared memory.
struct Memory {
  Value pointer;
  Type elementType;
  bool aligned = true;
  /// No launch that may still be running writes it.
  bool isSettled = false;
};

/// How a kernel overlaps the launches before it.
struct Overlap {
  bool isAllowed = false;
  /// For each of its first buffers, whether that is settled.
  llvm::BitVector settled;
};

/// `floats` start with any contents. `counters` start at zero, and a kernel
/// must leave them so.
struct Scratch {
  Memory floats, counters;
};
struct ScratchSize {
  int64_t floats = 0, counters = 0;
};

class KernelBuilder : public ImplicitLocOpBuilder {
public:
  /// Starts a `gpu.func` at the end of `module`.
  KernelBuilder(Location loc, Operation *module, StringRef name,
                Overlap overlap);
  void finish(Traffic traffic);

  // Parameters and shared memory.

  Memory addBuffer(Type elementType, bool aligned);
  /// Adds room in the buffers through which blocks merge their results.
  Scratch addScratch(ScratchSize size);
  ScratchSize getScratchSize() const { return scratchSize; }
  /// Returns the address of the map that the runtime makes.
  Value addTensorMap(plan::TensorMapAttr map);

  Memory allocateShared(Type elementType, int64_t count,
                        int64_t alignment = 16);
  /// What `body` allocates is free again afterwards.
  void withSharedScope(function_ref<void()> body);

  // Indices.

  IndexSpace space;

  /// Sets the number of blocks, and returns the index of this one.
  AffineExpr setBlocks(AffineExpr count);
  /// The blocks that `body` sets follow those of earlier parts, and are the
  /// only ones to run the rest of it.
  void addPart(function_ref<void()> body);
  /// Sets the threads of a block, before anything uses their number.
  void setThreads(int64_t count);
  /// Limits the registers, so that a multiprocessor holds so many blocks.
  void setResidentBlocks(int64_t count);
  int64_t getThreads() const { return threads; }
  AffineExpr getThread() const { return thread; }
  AffineExpr getWarp() { return space.simplify(thread.floorDiv(kWarpThreads)); }
  AffineExpr getLane() { return space.simplify(thread % kWarpThreads); }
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
  Value negate(Value condition);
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
  Lanes loop(Value count, const Lanes &initial,
             function_ref<Lanes(Value, const Lanes &)> body);
  /// Whether a value emitted earlier can be used here.
  bool isVisible(Value value);

  // Arithmetic. `widen` makes a float an f32; `round` is the way back.

  Value integer(int64_t value, unsigned bits = 64);
  Value f32(double value);
  Value zero(Type type);
  Value widen(Value value);
  Value round(Value value, Type type);
  /// An i8 as an f32. The GPU's own conversion is slower than its memory.
  Value convertByte(Value byte, bool isSigned);
  Value add(Value lhs, Value rhs);
  Value sub(Value lhs, Value rhs);
  Value mul(Value lhs, Value rhs);
  Value div(Value lhs, Value rhs);
  Value fma(Value lhs, Value rhs, Value addend);
  Value exp(Value value);
  /// One instruction, good to two units in the last place.
  Value fastExp2(Value value);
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

  Value address(const Memory &memory, AffineExpr offset);
  /// The memory from `offset` on, which must keep its alignment.
  Memory advance(const Memory &memory, AffineExpr offset);
  Lanes load(const Memory &memory, ArrayRef<AffineExpr> offsets);
  void store(const Memory &memory, ArrayRef<AffineExpr> offsets,
             ArrayRef<Value> values);
  /// Loads 16 aligned bytes that are read once, past the L1
  /// cache. The result is packed: nothing waits for it until it is unpacked.
  Value stream(const Memory &memory, AffineExpr offset);

  /// Starts to copy 16 aligned bytes to shared memory, or zeros if not
  /// `isRead`.
  void copyAsync(Value shared, Value global, Value isRead);
  /// Closes a group of such copies.
  void commitCopies();
  /// Waits for all but this thread's latest `pending` groups.
  void awaitCopies(int64_t pending);

  /// Starts to bring the line at `offset` into the L2 cache, which is right
  /// whoever is still writing it.
  void prefetch(const Memory &memory, AffineExpr offset);

  // Threads.

  /// Waits until the launches before this one are done. The first access to
  /// memory that is not settled does so by itself.
  void awaitEarlier();
  /// Whether the code so far has no such wait, and so may run early.
  bool isEarly() const { return overlap.isAllowed && waits.empty(); }

  void barrier();
  /// Costs a converged warp nothing, and ptxas delays no load past it.
  void syncWarp();
  /// The value of the warp's thread whose index differs by the bits of `mask`.
  Value exchange(Value value, int64_t mask);

  /// Counts this block at a counter that `count` blocks share, and returns
  /// whether it is the last. That one then sees what the others stored.
  Value arriveLast(const Memory &counters, AffineExpr counter, Value count);

  /// Inline PTX, with LLVM's constraints. It keeps its order with other PTX.
  Lanes ptx(const Twine &text, const Twine &constraints, ValueRange operands,
            ArrayRef<Type> results = {});
  /// The members of an LLVM struct.
  Lanes getMembers(Value aggregate);

private:
  size_t getRunLength(const Memory &memory, ArrayRef<AffineExpr> offsets);
  Value divide(AffineBinaryOpExpr expr);
  Value offsetPointer(const Memory &memory, AffineExpr offset);

  Operation *function;
  Block *entry;
  Overlap overlap;
  /// The blocks that have waited for earlier launches.
  SmallVector<Block *> waits;
  AffineExpr thread;
  DenseMap<AffineExpr, Value> indices;
  int64_t threads = 0;
  unsigned numBuffers = 0;
  SmallVector<Attribute> tensorMaps;
  Exprs scalars;
  /// The f32 values that any float type holds exactly.
  DenseSet<Value> wholeBytes;
  Scratch scratch;
  ScratchSize scratchSize;
  /// While a part is emitted, the blocks of those before it.
  AffineExpr earlierBlocks;
  int64_t sharedInUse = 0, sharedBytes = 0;
};

/// The type of an element in a register.
Type getScalarType(Type type);

} // namespace mlir::xopt

#endif // XOPT_LIB_KERNELS_KERNELBUILDER_H
