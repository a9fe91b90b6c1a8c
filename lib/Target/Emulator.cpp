// Retargets the LLVM IR that would become PTX to this machine.

#include "Backend.h"
#include "Stages.h"
#include "xopt/Dialect/Plan/PlanOps.h"
#include "xopt/Runtime/EmulatorABI.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"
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

/// The intrinsics and PTX instructions that the runtime runs.
static std::optional<xopt::Instruction> findInstruction(StringRef name) {
  using enum xopt::Instruction;
  name.consume_front("llvm.nvvm.");
  if (name.starts_with("wgmma.mma_async.sync.aligned.m64n"))
    return name.ends_with("k16.f32.bf16.bf16") ? WgmmaBF16 : WgmmaF16;
  return StringSwitch<std::optional<xopt::Instruction>>(name)
      .Case("bar.warp.sync", SyncWarp)
      .Case("barrier.cta.sync.aligned.all", SyncBlock)
      .Case("cp.async.cg.shared.global.16.s", CopyAsync)
      .Case("cp.async.commit.group", CommitCopies)
      .Case("cp.async.wait.group", AwaitCopies)
      .StartsWith("cp.async.bulk.tensor.", CopyTensor)
      .Case("ldmatrix.sync.aligned.m8n8.x4.b16.p3", LoadMatrices)
      .Case("ldmatrix.sync.aligned.m8n8.x4.trans.b16.p3",
            LoadMatricesTransposed)
      .Case("mbarrier.arrive.expect_tx.shared::cta.b64", ArriveExpecting)
      .Case("mbarrier.arrive.shared::cta.b64", Arrive)
      .Case("mbarrier.init.shared::cta.b64", InitBarrier)
      .Case("mbarrier.try_wait.parity.shared::cta.b64", AwaitBarrier)
      .Case("mma.m16n8k16.row.col.bf16", MmaBF16)
      .Case("mma.m16n8k16.row.col.f32.f32", MmaF16)
      .Case("mma.m16n8k8.row.col.tf32", MmaTF32)
      .StartsWith("shfl.sync.bfly.", Shuffle)
      // These order work that the emulator does at once. Their results are
      // their operands.
      .Cases({"wgmma.commit_group.sync.aligned", "wgmma.fence.sync.aligned",
              "wgmma.wait_group.sync.aligned"},
             SyncWarp)
      .Cases({"fence.proxy.async.shared::cta", ""}, SyncWarp)
      .Default(std::nullopt);
}

/// The instruction that inline PTX is there for. In a block of several lines,
/// that is the one with `.sync` or `.try_wait`.
static StringRef getMnemonic(StringRef ptx) {
  SmallVector<StringRef> words;
  SplitString(ptx, words, " \n;");
  const auto *found = find_if(words, [](StringRef word) {
    return word.contains(".sync") || word.contains(".try_wait");
  });
  return found != words.end() ? *found : words.empty() ? "" : words.front();
}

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
    // After a fault, the emulator unwinds the threads that wait.
    function->setUWTableKind(UWTableKind::Sync);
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
      else if (isa<FPExtInst>(op) && op->getOperand(0)->getType()->isBFloatTy())
        extendByShifting(op);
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

  /// LLVM 22 for x86 can lose the sign of a bf16 that it both extends and reads
  /// as bits.
  void extendByShifting(Instruction *op) {
    Value *bits = b.CreateBitCast(op->getOperand(0), b.getInt16Ty());
    bits = b.CreateShl(b.CreateZExt(bits, b.getInt32Ty()), 16);
    op->replaceAllUsesWith(b.CreateBitCast(bits, b.getFloatTy()));
  }

  /// An access must be aligned, and lie in the buffer that it starts from.
  void checkAccess(Instruction *op, Value *pointer, Type *type, Align align,
                   Value *isMade = nullptr) {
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
    if (isMade)
      isFault = b.CreateAnd(isFault, isMade);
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

  /// Passes the operands to the runtime as words, and reads the results back.
  Value *execute(xopt::Instruction instruction, CallInst *call) {
    constexpr unsigned kMostWords = 256;
    if (!words)
      words = IRBuilder<>(&function->front().front())
                  .CreateAlloca(b.getInt64Ty(), b.getInt32(kMostWords));
    if (instruction == xopt::Instruction::CopyAsync)
      checkAccess(call, call->getArgOperand(1), b.getInt128Ty(), Align(16),
                  b.CreateIsNotNull(call->getArgOperand(2)));
    auto getWord = [&](size_t index) {
      return b.CreateConstGEP1_64(b.getInt64Ty(), words, index);
    };
    auto getBits = [&](Type *type) {
      return b.getIntNTy(module.getDataLayout().getTypeSizeInBits(type));
    };
    for (auto [index, operand] : enumerate(call->args())) {
      Value *bits =
          b.CreateBitOrPointerCast(operand, getBits(operand->getType()));
      b.CreateStore(b.CreateZExt(bits, b.getInt64Ty()), getWord(index));
    }
    emulate("execute", b.getVoidTy(),
            {b.getInt32(to_underlying(instruction)), words,
             b.getInt32(call->arg_size())});

    Type *type = call->getType();
    if (type->isVoidTy())
      return nullptr;
    if (!type->isStructTy())
      return b.CreateLoad(type, words);
    Value *result = PoisonValue::get(type);
    for (auto [index, part] : enumerate(type->subtypes()))
      result = b.CreateInsertValue(result, b.CreateLoad(part, getWord(index)),
                                   index);
    return result;
  }

  Error rewrite(CallInst *call) {
    StringRef name = call->getCalledOperand()->getName();
    if (auto *ptx = dyn_cast<InlineAsm>(call->getCalledOperand())) {
      name = getMnemonic(ptx->getAsmString());
      if (name.starts_with("ld.") || name.starts_with("atom."))
        checkAccess(
            call, call->getArgOperand(0), call->getType(),
            Align(module.getDataLayout().getTypeStoreSize(call->getType())));
      else if (name.starts_with("prefetch."))
        checkAccess(call, call->getArgOperand(0), b.getInt8Ty(), Align(1));
    } else if (call->getIntrinsicID() == Intrinsic::trap) {
      call->eraseFromParent();
      return Error::success();
    } else if (isa<IntrinsicInst>(call) && !name.starts_with("llvm.nvvm.")) {
      return Error::success();
    }

    SmallVector<Value *> operands(call->args());
    StringRef library = xoptIntrinsics().getBuffer();
    Value *result = nullptr;
    if (std::optional<xopt::Instruction> instruction = findInstruction(name))
      result = execute(*instruction, call);
    else if (library.contains((kPrefix + name + "(").str()) ||
             library.contains((kPrefix + name + "\"(").str()))
      result = emulate(name, call->getType(), operands);
    else if (name.consume_front("__nv_"))
      result = b.CreateCall(
          module.getOrInsertFunction(name, call->getFunctionType()), operands);
    else
      return createStringError("the emulator does not know '" + name + "'");
    if (!call->use_empty())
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
  Value *words = nullptr;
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
