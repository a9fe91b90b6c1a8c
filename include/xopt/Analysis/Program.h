#ifndef XOPT_ANALYSIS_PROGRAM_H
#define XOPT_ANALYSIS_PROGRAM_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/AffineExpr.h"
#include "mlir/IR/BuiltinOps.h"
#include "llvm/ADT/SetVector.h"

namespace mlir::xopt {

/// Returns the module's one function, having checked what
/// `xopt-verify-program` describes. Reports a failure itself.
FailureOr<func::FuncOp> getProgram(ModuleOp module);

/// The same, for a program that `xopt-fuse` has divided into steps.
FailureOr<func::FuncOp> getFusedProgram(ModuleOp module);

/// The checks of ops and types, for any function on tensors.
LogicalResult verifyTensorFunction(func::FuncOp function);

/// The symbols in the types and attributes of `op` and of what it holds.
SetVector<AffineExpr> getSymbols(Operation *op);

} // namespace mlir::xopt

#endif // XOPT_ANALYSIS_PROGRAM_H
