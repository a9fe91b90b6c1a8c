// From a plan whose kernels are in the `nvvm` dialect to files.

#ifndef XOPT_TARGET_EMIT_H
#define XOPT_TARGET_EMIT_H

#include "mlir/IR/BuiltinOps.h"

namespace mlir::xopt {

enum class Format : uint8_t { Plan, LLVM, PTX, Cubin, Bundle };

struct EmitOptions {
  Format format;
  /// A file, or `-`. For a bundle, a folder.
  std::string output;
  std::string arch;
  /// The program's path, or its name on `PATH`.
  std::string ptxas;
  /// Whether a bundle is for the emulator instead of a GPU.
  bool emulate;
};

void registerTranslations(DialectRegistry &registry);

/// Reports a failure as a diagnostic.
LogicalResult emit(ModuleOp module, const EmitOptions &options);

} // namespace mlir::xopt

#endif // XOPT_TARGET_EMIT_H
