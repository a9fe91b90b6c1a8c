// What the GPU's and the emulator's code generation share.

#ifndef XOPT_LIB_TARGET_BACKEND_H
#define XOPT_LIB_TARGET_BACKEND_H

#include "llvm/IR/Module.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Target/TargetMachine.h"

/// Defines `name()`, which returns the contents of the file at `path`.
#define XOPT_EMBED(name, path)                                                 \
  asm(".pushsection .rodata\n.balign 16\n" #name "Start: .incbin \"" path      \
      "\"\n" #name "End: .byte 0\n.popsection");                               \
  extern "C" const char name##Start[], name##End[];                            \
  static llvm::MemoryBufferRef name() {                                        \
    return {llvm::StringRef(name##Start, name##End - name##Start), #name};     \
  }

namespace mlir::xopt {

class Backend {
public:
  Backend(const llvm::Triple &triple, llvm::StringRef processor,
          llvm::StringRef features);

  void adopt(llvm::Module &module) const;

  /// Adds what `module` needs of `library`, which is bitcode or IR.
  void link(llvm::Module &module, llvm::MemoryBufferRef library) const;

  std::string compile(llvm::Module &module, unsigned level,
                      llvm::CodeGenFileType type) const;

private:
  std::unique_ptr<llvm::TargetMachine> machine;
};

/// Ends a thread's code at each failed assertion, which upstream's lowering
/// lets fall through to the access that it guards.
void stopAfterAsserts(llvm::Module &module);

} // namespace mlir::xopt

#endif // XOPT_LIB_TARGET_BACKEND_H
