#include "Families.h"
#include "Team.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "xopt/Analysis/Program.h"

namespace mlir::xopt {
#define GEN_PASS_DEF_GENERATEKERNELS
#include "xopt/Passes.h.inc"

static void emitKernel(KernelContext context, const Schedule &schedule) {
  std::visit([&](const auto &family) { emitKernel(context, family); },
             schedule);
}

void emitKernel(KernelContext context, const PartsSchedule &schedule) {
  for (const Kernel &part : schedule.parts) {
    Evaluator evaluator(context.evaluator, part);
    context.b.addPart([&] {
      emitKernel({context.b, evaluator, context.options}, *getSchedule(part));
    });
  }
}

namespace {
FailureOr<ScratchSize> generate(func::FuncOp function, gpu::GPUModuleOp module,
                                const GenerateKernelsOptions &options,
                                const llvm::BitVector &settled) {
  if (failed(verifyTensorFunction(function)))
    return failure();
  std::optional<Schedule> schedule;
  if (llvm::all_of(function.getArgumentTypes(), llvm::IsaPred<TensorType>))
    schedule = getSchedule(Kernel::of(function.front()));
  if (!schedule)
    return function.emitOpError("fits no kernel family");

  KernelBuilder b(function.getLoc(), module, function.getName(),
                  {options.overlap, settled});
  Evaluator evaluator(b, function);
  // Only these families have work to do early.
  if (!std::holds_alternative<ProductSchedule>(*schedule) &&
      !std::holds_alternative<AttentionSchedule>(*schedule))
    b.awaitEarlier();
  emitKernel({b, evaluator, options}, *schedule);
  b.finish(Traffic::of(evaluator.getKernel(), function.getArguments()));
  return b.getScratchSize();
}

/// For each kernel, the inputs that at all its launches are arguments that no
/// earlier launch writes. A later one waits for the kernel before it writes,
/// and any other step runs alone.
DenseMap<StringAttr, llvm::BitVector> findSettledInputs(ModuleOp module) {
  auto getOwner = [](Value buffer) {
    while (auto view = buffer.getDefiningOp<plan::ViewOp>())
      buffer = view.getSource();
    return buffer;
  };
  DenseMap<StringAttr, llvm::BitVector> settled;
  DenseSet<Value> written;
  module.walk([&](plan::LaunchOp launch) {
    llvm::BitVector here;
    for (Value owner : llvm::map_range(launch.getInputs(), getOwner))
      here.push_back(isa<BlockArgument>(owner) && !written.contains(owner));
    settled.try_emplace(launch.getKernel().getLeafReference(), here)
        .first->second &= here;
    written.insert_range(llvm::map_range(launch.getOutputs(), getOwner));
  });
  return settled;
}

/// Gives the launches of a plan the scratch that their kernels take.
void addScratch(func::FuncOp entry,
                const DenseMap<StringAttr, ScratchSize> &sizes) {
  ScratchSize most;
  SmallVector<plan::LaunchOp> launches;
  for (auto launch : entry.getOps<plan::LaunchOp>()) {
    ScratchSize size = sizes.lookup(launch.getKernel().getLeafReference());
    if (size.counters == 0)
      continue;
    launches.push_back(launch);
    most = {std::max(most.floats, size.floats),
            std::max(most.counters, size.counters)};
  }
  if (launches.empty())
    return;

  ImplicitLocOpBuilder b(entry.getLoc(), launches.front());
  auto allocate = [&](Type type, int64_t count) -> Value {
    return plan::AllocOp::create(
        b,
        b.getType<plan::BufferType>(type,
                                    ArrayRef(b.getAffineConstantExpr(count)),
                                    ArrayRef(b.getAffineConstantExpr(1))),
        /*internal=*/true);
  };
  std::array buffers{allocate(b.getF32Type(), most.floats),
                     allocate(b.getI32Type(), most.counters)};
  plan::ClearOp::create(b, buffers.back());
  for (plan::LaunchOp launch : launches)
    launch.getOutputsMutable().append(buffers);
}

struct GenerateKernels : impl::GenerateKernelsBase<GenerateKernels> {
  using Base::Base;

  void runOnOperation() override {
    constexpr int64_t kMaxLoads = 16;
    ModuleOp module = getOperation();
    constexpr int64_t kMost = 1 << 20;
    if (multiprocessors < 1 || multiprocessors > kMost ||
        attentionSplitKeys < 1 || attentionSplitKeys > kMost ||
        matvecLoads < 1 || matvecLoads > kMaxLoads ||
        (matvecThreads != 0 && fitThreads(matvecThreads) != matvecThreads)) {
      module.emitError(
          "expected multiprocessors and attention-split-keys from 1 to 2^20, "
          "matvec-loads "
          "from 1 to 16, and matvec-threads 0 or a power of two up "
          "to 256");
      return signalPassFailure();
    }

    if (!llvm::is_contained({0, 16, 32, 64, 128}, matmulColumns.getValue()) ||
        matmulSplits < 0 || matmulSplits > 16) {
      module.emitError("expected matmul-columns 0, 16, 32, 64 or 128, and "
                       "matmul-splits from 0 to 16");
      return signalPassFailure();
    }

    auto builder = OpBuilder::atBlockEnd(module.getBody());
    auto kernels =
        gpu::GPUModuleOp::create(builder, module.getLoc(), plan::kKernelModule);
    DenseMap<StringAttr, llvm::BitVector> settled = findSettledInputs(module);
    DenseMap<StringAttr, ScratchSize> scratch;
    for (auto function :
         llvm::make_early_inc_range(module.getOps<func::FuncOp>())) {
      if (function.isPublic())
        continue;
      FailureOr<ScratchSize> size =
          generate(function, kernels,
                   {multiprocessors, matvecThreads, matvecLoads, matmulColumns,
                    matmulSplits, attentionSplitKeys, attentionWgmma, overlap},
                   settled.lookup(function.getNameAttr()));
      if (failed(size))
        return signalPassFailure();
      scratch[function.getNameAttr()] = *size;
      function.erase();
    }
    for (auto entry : module.getOps<func::FuncOp>())
      addScratch(entry, scratch);
    module.walk([&](plan::LaunchOp launch) {
      launch.setKernelAttr(SymbolRefAttr::get(
          kernels.getNameAttr(),
          FlatSymbolRefAttr::get(launch.getKernel().getLeafReference())));
    });
  }
};
} // namespace
} // namespace mlir::xopt
