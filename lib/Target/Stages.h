// The stages that `emit` strings together.

#ifndef XOPT_LIB_TARGET_STAGES_H
#define XOPT_LIB_TARGET_STAGES_H

#include "mlir/IR/BuiltinOps.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/JSON.h"

namespace mlir::xopt {

/// The plan as the runtime reads it. Reports a failure itself.
FailureOr<llvm::json::Object> exportPlan(ModuleOp module);

/// Both rewrite `kernels`, and return PTX and an object file respectively.
llvm::Expected<std::string> compileForGpu(llvm::Module &kernels,
                                          StringRef arch);
llvm::Expected<std::string> compileForEmulator(llvm::Module &kernels);

} // namespace mlir::xopt

#endif // XOPT_LIB_TARGET_STAGES_H
