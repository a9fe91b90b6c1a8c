#ifndef XOPT_LIB_CONVERSION_OUTLINER_H
#define XOPT_LIB_CONVERSION_OUTLINER_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "xopt/Dialect/Xopt/XoptOps.h"
#include "llvm/ADT/StringMap.h"

namespace mlir::xopt {

/// Turns fusions into private functions, one for each distinct kernel.
class Outliner {
public:
  explicit Outliner(ModuleOp module) : symbols(module) {}

  /// Fails, with a diagnostic, if no kernel family can run the fusion.
  FailureOr<func::FuncOp> outline(FusionOp fusion);

private:
  SymbolTable symbols;
  llvm::StringMap<func::FuncOp> functions;
};

} // namespace mlir::xopt

#endif // XOPT_LIB_CONVERSION_OUTLINER_H
