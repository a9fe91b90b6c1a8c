#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/GPUToNVVM/GPUToNVVMPass.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "xopt/Dialect/Plan/PlanOps.h"
#include "xopt/Passes.h"

namespace mlir::xopt {
#define GEN_PASS_DEF_LOWERTONVVM
#include "xopt/Passes.h.inc"

namespace {
LogicalResult lowerControlFlow(gpu::GPUModuleOp module) {
  RewritePatternSet patterns(module.getContext());
  populateSCFToControlFlowConversionPatterns(patterns);
  ConversionTarget target(*module.getContext());
  target.addIllegalDialect<scf::SCFDialect>();
  target.markUnknownOpDynamicallyLegal([](Operation *) { return true; });
  return applyPartialConversion(module, target, std::move(patterns));
}

/// Upstream's `convert-gpu-to-nvvm` allows ops to remain, and forbids the
/// `llvm` intrinsics for fused multiply-add and exact square root.
LogicalResult lowerOps(gpu::GPUModuleOp module) {
  MLIRContext *context = module.getContext();
  LLVMTypeConverter converter(context);
  RewritePatternSet patterns(context);
  arith::populateArithToLLVMConversionPatterns(converter, patterns);
  cf::populateControlFlowToLLVMConversionPatterns(converter, patterns);
  populateMathToLLVMConversionPatterns(converter, patterns);
  populateGpuToNVVMConversionPatterns(converter, patterns, /*benefit=*/2);
  LLVMConversionTarget target(*context);
  target.addLegalDialect<NVVM::NVVMDialect>();
  target.addLegalOp<gpu::GPUModuleOp>();
  ConversionConfig config;
  config.foldingMode = DialectConversionFoldingMode::Never;
  return applyFullConversion(module, target, std::move(patterns), config);
}

/// A tensor map is passed by value, and read where the launch put it.
/// Upstream's lowering of a `gpu.func` drops the attributes that say so.
void passMapsByValue(LLVM::LLVMFuncOp kernel) {
  constexpr int64_t kMapBytes = 128, kMapAlignment = 64;
  Builder b(kernel.getContext());
  Type map = LLVM::LLVMArrayType::get(b.getI8Type(), kMapBytes);
  // Buffers point to global memory, so only maps have generic pointers.
  for (auto [index, type] : llvm::enumerate(kernel.getArgumentTypes()))
    if (type == b.getType<LLVM::LLVMPointerType>())
      kernel.setArgAttrs(
          index,
          {{LLVM::LLVMDialect::getByValAttrName(), TypeAttr::get(map)},
           {LLVM::LLVMDialect::getAlignAttrName(),
            b.getI64IntegerAttr(kMapAlignment)},
           {NVVM::NVVMDialect::getGridConstantAttrName(), b.getUnitAttr()}});
}

struct LowerToNVVM : impl::LowerToNVVMBase<LowerToNVVM> {
  void runOnOperation() override {
    for (auto module : getOperation().getOps<gpu::GPUModuleOp>()) {
      if (failed(lowerControlFlow(module)) || failed(lowerOps(module)))
        return signalPassFailure();
      for (auto kernel : module.getOps<LLVM::LLVMFuncOp>())
        if (kernel->hasAttr(plan::kTensorMapsAttr))
          passMapsByValue(kernel);
    }
  }
};
} // namespace
} // namespace mlir::xopt
