// Retargets the LLVM IR that would become PTX to this machine.

#include "Backend.h"
#include "Stages.h"
#include "xopt/Dialect/Plan/PlanOps.h"
#include "llvm/Analysis/ValueTracking.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/ReplaceConstant.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/TargetParser/Host.h"
#include "llvm/TargetParser/SubtargetFeature.h"
#include "llvm/Transforms/Utils/BasicBlockUtils.h"
#include "llvm/Transforms/Utils/ModuleUtils.h"

using namespace llvm;

XOPT_EMBED(xoptIntrinsics, XOPT_INTRINSICS)

constexpr StringLiteral kPrefix = "emulate.";

namespace {
/// Turns one kernel into an `EmulatedKernel`.
class Retargeter {
public:
  explicit Retargeter(Function &kernel)
      : module(*kernel.getParent()), b(kernel.getContext()),
        function(Function::Create(
            FunctionType::get(b.getVoidTy(), b.getPtrTy(), /*isVarArg=*/false),
            Function::ExternalLinkage, "", module)) {
    function->takeName(&kernel);
    function->splice(function->end(), &kernel);
    append_range(ops, make_pointer_range(instructions(function)));
    b.SetInsertPoint(function->front().begin());
    if (GlobalVariable *shared =
            module.getNamedGlobal(mlir::xopt::plan::kSharedMemory))
      shared->replaceUsesWithIf(
          readParameter(0, shared->getType()), [&](Use &use) {
            auto *user = dyn_cast<Instruction>(use.getUser());
            return user && user->getFunction() == function;
          });
    for (Argument &argument : kernel.args())
      argument.replaceAllUsesWith(
          readParameter(argument.getArgNo() + 1, argument.getType()));
    kernel.eraseFromParent();
  }

  Error run() {
    for (Instruction *op : ops) {
      b.SetInsertPoint(op);
      if (isa<LoadInst, StoreInst>(op))
        checkAccess(op, getLoadStorePointerOperand(op), getLoadStoreType(op),
                    getLoadStoreAlignment(op));
      else if (isa<UnreachableInst>(op))
        ReplaceInstWithInst(op, ReturnInst::Create(b.getContext()));
      else if (auto *call = dyn_cast<CallInst>(op))
        if (Error error = rewrite(call))
          return error;
    }
    return Error::success();
  }

private:
  Value *emulate(StringRef name, Type *result, ArrayRef<Value *> operands) {
    SmallVector<Value *> all{function->getArg(0)};
    append_range(all, operands);
    auto types =
        map_to_vector(all, [](Value *value) { return value->getType(); });
    return b.CreateCall(
        module.getOrInsertFunction((kPrefix + name).str(),
                                   FunctionType::get(result, types, false)),
        all);
  }

  Value *readParameter(unsigned index, Type *type) {
    Value *parameter =
        emulate("parameter", StructType::get(b.getInt64Ty(), b.getInt64Ty()),
                b.getInt64(index));
    Value *value =
        b.CreateBitOrPointerCast(b.CreateExtractValue(parameter, 0), type);
    bytes[value] = b.CreateExtractValue(parameter, 1);
    return value;
  }

  /// An access must be aligned, and lie in the buffer that it starts from.
  void checkAccess(Instruction *op, Value *pointer, Type *type, Align align) {
    Value *buffer = getUnderlyingObject(pointer, /*MaxLookup=*/0);
    Value *address = b.CreatePtrToInt(pointer, b.getInt64Ty());
    Value *start =
        b.CreateSub(address, b.CreatePtrToInt(buffer, b.getInt64Ty()));
    Value *end = b.CreateAdd(
        start, b.getInt64(module.getDataLayout().getTypeStoreSize(type)));
    Value *isFault = b.CreateOr(
        {b.CreateIsNeg(start),
         b.CreateICmpUGT(end, bytes.lookup_or(buffer, b.getInt64(0))),
         b.CreateIsNotNull(b.CreateAnd(address, align.value() - 1))});
    if (!fault) {
      IRBuilder<>::InsertPointGuard guard(b);
      fault = BasicBlock::Create(b.getContext(), "fault", function);
      b.SetInsertPoint(fault);
      Value *none = Constant::getNullValue(b.getPtrTy());
      emulate("__assertfail", b.getVoidTy(),
              {b.CreateGlobalString("stray or misaligned memory access"), none,
               b.getInt32(0), none, b.getInt64(1)});
      b.CreateRetVoid();
    }
    SplitBlockAndInsertIfThen(isFault, op->getIterator(), /*Unreachable=*/true,
                              nullptr, nullptr, nullptr, fault);
    b.SetInsertPoint(op);
  }

  Error rewrite(CallInst *call) {
    StringRef name = call->getCalledOperand()->getName();
    if (auto *ptx = dyn_cast<InlineAsm>(call->getCalledOperand())) {
      name = ptx->getAsmString().split(' ').first;
      if (name.starts_with("ld."))
        checkAccess(
            call, call->getArgOperand(0), call->getType(),
            Align(module.getDataLayout().getTypeStoreSize(call->getType())));
    } else if (call->getIntrinsicID() == Intrinsic::trap) {
      call->eraseFromParent();
      return Error::success();
    } else if (isa<IntrinsicInst>(call) && !name.starts_with("llvm.nvvm.")) {
      return Error::success();
    }

    SmallVector<Value *> operands(call->args());
    StringRef library = xoptIntrinsics().getBuffer();
    Value *result = nullptr;
    if (library.contains((kPrefix + name + "(").str()) ||
        library.contains((kPrefix + name + "\"(").str()))
      result = emulate(name, call->getType(), operands);
    else if (name.consume_front("__nv_"))
      result = b.CreateCall(
          module.getOrInsertFunction(name, call->getFunctionType()), operands);
    else
      return createStringError("the emulator does not know '" + name + "'");
    call->replaceAllUsesWith(result);
    call->eraseFromParent();
    return Error::success();
  }

  Module &module;
  IRBuilder<> b;
  Function *function;
  /// The kernel's own instructions.
  SmallVector<Instruction *> ops;
  /// The length of the buffer that each parameter points to.
  DenseMap<Value *, Value *> bytes;
  BasicBlock *fault = nullptr;
};
} // namespace

/// Leaves out the instructions for 16-bit floats, which flush denormals.
static std::string getHostFeatures() {
  StringMap<bool> host = sys::getHostCPUFeatures();
  SubtargetFeatures features;
  for (StringRef feature : {"avx2", "f16c", "fma"})
    features.AddFeature(feature, host.lookup(feature));
  return features.getString();
}

Expected<std::string> mlir::xopt::compileForEmulator(llvm::Module &kernels) {
  LLVMInitializeX86TargetInfo();
  LLVMInitializeX86Target();
  LLVMInitializeX86TargetMC();
  LLVMInitializeX86AsmPrinter();
  Backend backend(Triple("x86_64-unknown-linux-gnu"), "x86-64",
                  getHostFeatures());
  backend.adopt(kernels);
  stopAfterAsserts(kernels);

  if (Constant *shared = kernels.getNamedGlobal(plan::kSharedMemory))
    convertUsersOfConstantsToInstructions(shared);
  for (Function *kernel : to_vector(make_pointer_range(kernels)))
    if (!kernel->isDeclaration())
      if (Error error = Retargeter(*kernel).run())
        return error;

  llvm::LLVMContext &context = kernels.getContext();
  FunctionCallee round = kernels.getOrInsertFunction(
      "__truncsfbf2", llvm::Type::getBFloatTy(context),
      llvm::Type::getFloatTy(context));
  appendToCompilerUsed(kernels, cast<Function>(round.getCallee()));
  backend.link(kernels, xoptIntrinsics());
  return backend.compile(kernels, /*level=*/1, CodeGenFileType::ObjectFile);
}
