#include "../Simplify.h"
#include "Matchers.h"
#include "xopt/Analysis/Program.h"
#include "xopt/Passes.h"

namespace mlir::xopt {
#define GEN_PASS_DEF_RECOGNIZE
#include "xopt/Passes.h.inc"

namespace {
struct Recognize : impl::RecognizeBase<Recognize> {
  void runOnOperation() override {
    auto run = [&](func::FuncOp program) -> LogicalResult {
      // Equal values have to be one value before patterns can compare them.
      simplify(program);
      RewritePatternSet patterns(&getContext());
      populateNormPatterns(patterns);
      populateRotaryPatterns(patterns);
      populateActivationPatterns(patterns);
      populateAttentionPatterns(patterns);
      simplify(program, std::move(patterns));
      return success();
    };
    if (failed(forEachEntry(getOperation(), run)))
      signalPassFailure();
  }
};
} // namespace
} // namespace mlir::xopt
