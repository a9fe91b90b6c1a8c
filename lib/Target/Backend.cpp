#include "Backend.h"

#include "mlir/ExecutionEngine/OptUtils.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IRReader/IRReader.h"
#include "llvm/Linker/Linker.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Transforms/IPO/Internalize.h"
#include "llvm/Transforms/Utils/Local.h"

using namespace llvm;
using mlir::xopt::Backend;

Backend::Backend(const Triple &triple, StringRef processor,
                 StringRef features) {
  TargetOptions options;
  // A fused multiply-add would drop a rounding that eager makes.
  options.AllowFPOpFusion = FPOpFusion::Strict;
  std::string unused;
  machine.reset(TargetRegistry::lookupTarget(triple, unused)
                    ->createTargetMachine(triple, processor, features, options,
                                          Reloc::PIC_));
}

void Backend::adopt(Module &module) const {
  module.setTargetTriple(machine->getTargetTriple());
  module.setDataLayout(machine->createDataLayout());
}

void Backend::link(Module &module, MemoryBufferRef library) const {
  SMDiagnostic diagnostic;
  std::unique_ptr<Module> parsed = getLazyIRModule(
      MemoryBuffer::getMemBuffer(library), diagnostic, module.getContext());
  if (!parsed)
    report_fatal_error(diagnostic.getMessage());
  adopt(*parsed);
  auto internalize = [](Module &linked, const StringSet<> &added) {
    internalizeModule(linked, [&](const GlobalValue &value) {
      return !added.contains(value.getName());
    });
  };
  if (Linker::linkModules(module, std::move(parsed), Linker::LinkOnlyNeeded,
                          internalize))
    report_fatal_error("cannot link " + library.getBufferIdentifier());
}

std::string Backend::compile(Module &module, unsigned level,
                             CodeGenFileType type) const {
  cantFail(mlir::makeOptimizingTransformer(level, /*sizeLevel=*/0,
                                           machine.get())(&module));
  SmallString<0> code;
  raw_svector_ostream stream(code);
  legacy::PassManager passes;
  machine->addPassesToEmitFile(passes, stream, nullptr, type);
  passes.run(module);
  return std::string(code);
}

void mlir::xopt::stopAfterAsserts(Module &module) {
  Function *fail = module.getFunction("__assertfail");
  if (!fail)
    return;
  fail->addFnAttr(llvm::Attribute::Cold);
  for (User *call : fail->users()) {
    Instruction *next = cast<Instruction>(call)->getNextNode();
    IRBuilder<>(next).CreateIntrinsic(Intrinsic::trap, {});
    changeToUnreachable(next);
  }
}
