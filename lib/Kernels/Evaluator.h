#ifndef XOPT_LIB_KERNELS_EVALUATOR_H
#define XOPT_LIB_KERNELS_EVALUATOR_H

#include "KernelBuilder.h"
#include "xopt/Analysis/Layout.h"
#include "xopt/Analysis/Reads.h"

namespace mlir::xopt {

/// Emits any element of any tensor of a fused function, by following its ops
/// back to the arguments. This is how every kernel family gets its prologue
/// and epilogue; a family supplies only sums, through `define` and `defineRow`.
/// No element is emitted twice.
class Evaluator {
public:
  /// Adds the function's arguments, and then its results, as parameters.
  Evaluator(KernelBuilder &b, func::FuncOp function);
  /// For some of another's roots.
  Evaluator(const Evaluator &whole, const Kernel &part);

  const Kernel &getKernel() const { return kernel; }
  const Memory &getMemory(BlockArgument argument) const {
    return inputs[argument.getArgNumber()];
  }
  const Layout &getFirstOutputLayout() const { return outputs[0].layout; }
  /// How many elements a thread should take to make 16-byte accesses.
  int64_t getVectorWidth() const;

  /// The offsets at which a trace reads arguments and stores roots.
  Exprs getOffsets(IndexSpace &space, const Trace &trace) const;

  Lanes evaluate(Value tensor, ArrayRef<AffineExpr> positions);

  /// Loads now what computing these elements, or storing those of roots, will
  /// read from arguments, so that the wait overlaps other work. While the
  /// kernel may be early, that is only what is settled.
  void prefetch(ArrayRef<Element> wanted);

  void define(Element element, Value value);
  /// For a row op: what each element adds to its row's total, and that total.
  Lanes getRowTerms(Operation *op, ArrayRef<AffineExpr> positions);
  static ReduceKind getRowKind(Operation *op);
  static Type getRowType(Operation *op);
  void defineRow(Operation *op, AffineExpr row, Value total);

  /// Elements of a root's domain to store, if `condition` holds.
  struct Store {
    Value root;
    Exprs positions;
    Value condition = nullptr;
  };
  /// Evaluates everything before it stores anything, so that a root may replace
  /// an argument that the same thread reads.
  void store(ArrayRef<Store> stores);

private:
  struct Output {
    Memory memory;
    Layout layout;
  };

  const Output &getOutput(Value root) const;
  Lanes compute(Value tensor, ArrayRef<AffineExpr> positions);
  Lanes computeConcat(tensor::ConcatOp op, ArrayRef<AffineExpr> positions);
  Lanes computeGather(GatherOp op, ArrayRef<AffineExpr> positions);
  Value computeElement(Operation *op, AffineExpr position, ValueRange reads);
  SmallVector<Lanes> evaluateIndices(ValueRange indices,
                                     ArrayRef<AffineExpr> positions);
  Exprs checkIndices(ValueRange indices, ArrayRef<AffineExpr> bounds);
  void write(const Output &output, ArrayRef<AffineExpr> positions,
             ArrayRef<Value> values);
  void scatter(ScatterOp op, const Output &output,
               ArrayRef<AffineExpr> positions, ArrayRef<Value> values);

  KernelBuilder &b;
  Kernel kernel;
  SmallVector<Memory> inputs;
  SmallVector<Output> outputs;
  DenseMap<std::pair<Value, AffineExpr>, Value> elements;
  DenseMap<Operation *, Value> normScales;
  /// The dim of each index that passed its check, and the check.
  DenseMap<std::pair<Value, AffineExpr>, std::pair<AffineExpr, Value>> checked;
};

/// Applies an elementwise op to scalars. 16-bit floats are computed in f32 and
/// rounded, as eager PyTorch does.
Value applyElementwise(KernelBuilder &b, Operation *op, ValueRange operands);

} // namespace mlir::xopt

#endif // XOPT_LIB_KERNELS_EVALUATOR_H
