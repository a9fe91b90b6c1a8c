#include "xopt/Analysis/Program.h"
#include "xopt/Passes.h"

namespace mlir::xopt {
#define GEN_PASS_DEF_VERIFYPROGRAM
#include "xopt/Passes.h.inc"

namespace {
struct VerifyProgram : impl::VerifyProgramBase<VerifyProgram> {
  void runOnOperation() override {
    if (failed(forEachEntry(getOperation(),
                            [](func::FuncOp) { return success(); })))
      signalPassFailure();
  }
};
} // namespace
} // namespace mlir::xopt
