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

namespace {
LogicalResult generate(func::FuncOp function, gpu::GPUModuleOp module,
                       const GenerateKernelsOptions &options) {
  if (failed(verifyTensorFunction(function)))
    return failure();
  std::optional<Schedule> schedule;
  if (llvm::all_of(function.getArgumentTypes(), llvm::IsaPred<TensorType>))
    schedule = getSchedule(Kernel::of(function.front()));
  if (!schedule)
    return function.emitOpError("fits no kernel family");

  KernelBuilder b(function.getLoc(), module, function.getName());
  Evaluator evaluator(b, function);
  std::visit(
      [&](const auto &family) { emitKernel({b, evaluator, options}, family); },
      *schedule);
  b.finish();
  return success();
}

struct GenerateKernels : impl::GenerateKernelsBase<GenerateKernels> {
  using Base::Base;

  void runOnOperation() override {
    constexpr int64_t kMaxLoads = 16;
    ModuleOp module = getOperation();
    if (multiprocessors < 1 || matvecLoads < 1 || matvecLoads > kMaxLoads ||
        (matvecThreads != 0 && fitThreads(matvecThreads) != matvecThreads)) {
      module.emitError(
          "expected multiprocessors to be positive, matvec-loads "
          "from 1 to 16, and matvec-threads 0 or a power of two up "
          "to 256");
      return signalPassFailure();
    }

    auto builder = OpBuilder::atBlockEnd(module.getBody());
    auto kernels =
        gpu::GPUModuleOp::create(builder, module.getLoc(), plan::kKernelModule);
    for (auto function :
         llvm::make_early_inc_range(module.getOps<func::FuncOp>())) {
      if (function.isPublic())
        continue;
      if (failed(generate(function, kernels,
                          {multiprocessors, matvecThreads, matvecLoads})))
        return signalPassFailure();
      function.erase();
    }
    module.walk([&](plan::LaunchOp launch) {
      launch.setKernelAttr(SymbolRefAttr::get(
          kernels.getNameAttr(),
          FlatSymbolRefAttr::get(launch.getKernel().getLeafReference())));
    });
  }
};
} // namespace
} // namespace mlir::xopt
