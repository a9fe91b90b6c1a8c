#include "Simplify.h"

#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "xopt/Analysis/Layout.h"
#include "xopt/Analysis/Program.h"
#include "xopt/Analysis/Reads.h"
#include "xopt/Dialect/Xopt/Views.h"
#include "xopt/Passes.h"

namespace mlir::xopt {
#define GEN_PASS_DEF_SIMPLIFY
#include "xopt/Passes.h.inc"

namespace {
/// No kernel has to handle a tensor that can have no elements.
struct ReplaceEmptyResult : RewritePattern {
  explicit ReplaceEmptyResult(MLIRContext *context)
      : RewritePattern(MatchAnyOpTypeTag(), /*benefit=*/2, context) {}

  LogicalResult matchAndRewrite(Operation *op,
                                PatternRewriter &rewriter) const override {
    if (op->getNumResults() != 1 || isa<EmptyOp, CallOp, FusionOp>(op))
      return failure();
    if (auto scatter = dyn_cast<ScatterOp>(op);
        scatter && getNumElements(scatter.getUpdates()) == 0) {
      rewriter.replaceOp(op, scatter.getDest());
      return success();
    }
    if (getNumElements(op->getResult(0)) != 0)
      return failure();
    rewriter.replaceOpWithNewOp<EmptyOp>(op, op->getResult(0).getType());
    return success();
  }
};

/// A reshape that is only returned goes last. Earlier, it would hold the kernel
/// of its source in place, and keep that from merging with later ones.
void sinkReturnedReshapes(func::FuncOp program) {
  Operation *end = program.front().getTerminator();
  for (OpOperand &use : end->getOpOperands()) {
    auto view = use.get().getDefiningOp<ViewOp>();
    Operation *source = view ? view.getSource().getDefiningOp() : nullptr;
    if (source && (isElementwise(source) || isRowOp(source)) &&
        view->hasOneUse() && !getUpdatedArgument(use) && isReshape(view) &&
        getRequiredLayout(use)->isRowMajor())
      view->moveBefore(end);
  }
}

struct Simplify : impl::SimplifyBase<Simplify> {
  void runOnOperation() override {
    auto run = [&](func::FuncOp program) -> LogicalResult {
      simplify(program);
      return success();
    };
    if (failed(forEachEntry(getOperation(), run)))
      signalPassFailure();
  }
};
} // namespace

void simplify(func::FuncOp program) {
  simplify(program, RewritePatternSet(program.getContext()));
}

void simplify(func::FuncOp program, RewritePatternSet patterns) {
  MLIRContext *context = program.getContext();
  for (Operation &op : program.front())
    op.removeAttr(kLayoutsAttr);
  patterns.add<ReplaceEmptyResult>(context);
  ViewOp::getCanonicalizationPatterns(patterns, context);
  populateUpdatePatterns(patterns);
  ScanOp::getCanonicalizationPatterns(patterns, context);
  MatmulOp::getCanonicalizationPatterns(patterns, context);
  // Stopping short of a fixed point leaves a program that is still right.
  (void)applyPatternsGreedily(
      program, std::move(patterns),
      GreedyRewriteConfig().enableFolding(false).setUseTopDownTraversal());

  IRRewriter rewriter(context);
  DominanceInfo dominance;
  eliminateCommonSubExpressions(rewriter, dominance, program);
  sinkReturnedReshapes(program);
}
} // namespace mlir::xopt
