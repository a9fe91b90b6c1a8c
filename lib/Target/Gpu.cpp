#include "Backend.h"
#include "Stages.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/TargetSelect.h"

XOPT_EMBED(xoptLibdevice, XOPT_LIBDEVICE)

llvm::Expected<std::string> mlir::xopt::compileForGpu(llvm::Module &kernels,
                                                      StringRef arch) {
  LLVMInitializeNVPTXTargetInfo();
  LLVMInitializeNVPTXTarget();
  LLVMInitializeNVPTXTargetMC();
  LLVMInitializeNVPTXAsmPrinter();

  llvm::Triple triple("nvptx64-nvidia-cuda");
  std::string unused;
  std::unique_ptr<llvm::MCSubtargetInfo> known(
      llvm::TargetRegistry::lookupTarget(triple, unused)
          ->createMCSubtargetInfo(triple, "", ""));
  constexpr unsigned kAmpere = 80, kHopper = 90;
  unsigned version = 0;
  if (!known->isCPUStringValid(arch) ||
      arch.drop_front(std::strlen("sm_")).consumeInteger(10, version) ||
      version < kAmpere)
    return llvm::createStringError("unsupported GPU architecture '" + arch +
                                   "': xopt needs sm_80 or later");

  // Later GPUs get the oldest PTX that knows them, and so the most ptxas do.
  Backend backend(triple, arch, version <= kHopper ? "+ptx80" : "");
  backend.adopt(kernels);
  stopAfterAsserts(kernels);
  backend.link(kernels, xoptLibdevice());
  return backend.compile(kernels, /*level=*/3,
                         llvm::CodeGenFileType::AssemblyFile);
}
