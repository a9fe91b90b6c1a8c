#include "mlir/Pass/PassManager.h"
#include "xopt/Passes.h"

using namespace mlir;

void xopt::buildPipeline(OpPassManager &passes) {
  passes.addPass(createRecognize());
  passes.addPass(createDecompose());
  passes.addPass(createFuse());
  passes.addPass(createEliminateCopies());
  passes.addPass(createPlanMemory());
  passes.addPass(createGenerateKernels());
}
