#ifndef XOPT_ANALYSIS_PROGRAM_H
#define XOPT_ANALYSIS_PROGRAM_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/AffineExpr.h"
#include "mlir/IR/BuiltinOps.h"
#include "llvm/ADT/SetVector.h"

namespace mlir::xopt {

/// Checks what `xopt-verify-program` describes, and reports a failure itself.
LogicalResult verifyEntry(func::FuncOp entry);

/// Checks each entry of the module, and then runs `body` on it. The dynamic
/// entry comes first.
LogicalResult forEachEntry(ModuleOp module,
                           function_ref<LogicalResult(func::FuncOp)> body);

/// The same, for entries that `xopt-fuse` has divided into steps.
LogicalResult forEachFusedEntry(ModuleOp module,
                                function_ref<LogicalResult(func::FuncOp)> body);

/// The checks of ops and types, for any function on tensors.
LogicalResult verifyTensorFunction(func::FuncOp function);

/// The symbols in the types and attributes of `op` and of what it holds.
SetVector<AffineExpr> getSymbols(Operation *op);

} // namespace mlir::xopt

#endif // XOPT_ANALYSIS_PROGRAM_H
