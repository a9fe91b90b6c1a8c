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
    FailureOr<func::FuncOp> program = getProgram(getOperation());
    if (failed(program))
      return signalPassFailure();
    // Equal values have to be one value before patterns can compare them.
    simplify(*program);
    RewritePatternSet patterns(&getContext());
    populateNormPatterns(patterns);
    populateRotaryPatterns(patterns);
    populateActivationPatterns(patterns);
    populateAttentionPatterns(patterns);
    simplify(*program, std::move(patterns));
  }
};
} // namespace
} // namespace mlir::xopt
