#include "Backend.h"
#include "Stages.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Instructions.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/TargetSelect.h"

XOPT_EMBED(xoptLibdevice, XOPT_LIBDEVICE)

static bool isPtx(llvm::Instruction &op, llvm::StringRef prefix) {
  using namespace llvm;
  auto *call = dyn_cast<CallInst>(&op);
  auto *ptx = call ? dyn_cast<InlineAsm>(call->getCalledOperand()) : nullptr;
  return ptx && ptx->getAsmString().starts_with(prefix);
}

/// Before Hopper, a launch starts only when the one before it has ended.
static void dropOverlap(llvm::Module &kernels) {
  for (llvm::Function &kernel : kernels)
    for (llvm::Instruction &op : make_early_inc_range(instructions(kernel)))
      if (isPtx(op, "griddepcontrol."))
        op.eraseFromParent();
}

/// ptxas runs wgmma one at a time in a kernel that calls a function. There, a
/// failed assertion only traps.
static void silenceAssertsNearWgmma(llvm::Module &kernels) {
  using namespace llvm;
  Function *fail = kernels.getFunction("__assertfail");
  auto isWgmma = [](Instruction &op) { return isPtx(op, "wgmma."); };
  for (Function &kernel : kernels)
    if (fail && any_of(instructions(kernel), isWgmma))
      for (User *call : make_early_inc_range(fail->users()))
        if (cast<Instruction>(call)->getFunction() == &kernel)
          cast<Instruction>(call)->eraseFromParent();
}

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
  silenceAssertsNearWgmma(kernels);
  if (version < kHopper)
    dropOverlap(kernels);
  backend.link(kernels, xoptLibdevice());
  return backend.compile(kernels, /*level=*/3,
                         llvm::CodeGenFileType::AssemblyFile);
}
