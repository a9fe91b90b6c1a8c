#include "Masks.h"
#include "Recognize/Matchers.h"
#include "Simplify.h"
#include "xopt/Analysis/Program.h"
#include "xopt/Passes.h"

namespace mlir::xopt {
#define GEN_PASS_DEF_NARROWATTENTION
#include "xopt/Passes.h.inc"

namespace {
/// Keeps one of each run of `count` kv heads, if those of a run are equal.
LogicalResult dropRepeats(AttentionOp op, int64_t count) {
  OpBuilder builder(op);
  IndexSpace space(op.getContext());
  AffineExpr copy = space.addDim(space.constant(count));
  struct Operand {
    Term term;
    Exprs dims, sizes;
  };
  SmallVector<Operand, 2> operands;
  for (Value tensor : {op.getKey(), op.getValue()}) {
    Exprs sizes = getSizes(tensor);
    sizes[1] = normalize(sizes[1].floorDiv(count));
    Exprs dims = space.addDims(sizes), at = dims;
    at[1] = at[1] * count + copy;
    operands.push_back({Term(space, tensor, at), dims, sizes});
    if (operands.back().term.variesWith(copy))
      return failure();
  }
  for (auto [use, operand] :
       llvm::zip(op->getOpOperands().slice(1, 2), operands))
    use.set(operand.term.materialize(builder, op.getLoc(), operand.dims,
                                     operand.sizes));
  return success();
}

void dropRepeatedHeads(AttentionOp op) {
  constexpr int64_t kMostRepeats = 256;
  AffineExpr heads = getSizes(op.getKey())[1];
  for (int64_t count = kMostRepeats; count > 1; --count)
    if (estimate(heads) % count == 0 && normalize(heads % count) == 0 &&
        succeeded(dropRepeats(op, count)))
      return;
}

struct NarrowAttention : impl::NarrowAttentionBase<NarrowAttention> {
  void runOnOperation() override {
    auto run = [&](func::FuncOp program) -> LogicalResult {
      auto ops = llvm::to_vector(program.getOps<AttentionOp>());
      for (AttentionOp op : ops) {
        dropRepeatedHeads(op);
        turnMaskIntoRanges(op);
      }
      // This is what lets layers share their ranges.
      if (!ops.empty())
        simplify(program);
      return success();
    };
    if (failed(forEachEntry(getOperation(), run)))
      signalPassFailure();
  }
};
} // namespace
} // namespace mlir::xopt
