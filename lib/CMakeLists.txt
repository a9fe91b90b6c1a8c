# Each library depends only on those above it.

xopt_add_library(XoptSupport
  Support/IndexSpace.cpp
  Support/Polynomial.cpp
  Support/Runs.cpp
  LINK MLIRIR)
target_precompile_headers(XoptSupport PRIVATE
  <mlir/Dialect/Arith/IR/Arith.h>
  <mlir/Dialect/Func/IR/FuncOps.h>
  <mlir/Dialect/Math/IR/Math.h>
  <mlir/Dialect/Tensor/IR/Tensor.h>
  <mlir/IR/Builders.h>
  <mlir/IR/BuiltinOps.h>
  <mlir/IR/PatternMatch.h>
  <mlir/Pass/Pass.h>)

xopt_add_library(XoptDialect
  Dialect/Plan/PlanOps.cpp
  Dialect/Xopt/AttentionOps.cpp
  Dialect/Xopt/ModelOps.cpp
  Dialect/Xopt/PrimitiveOps.cpp
  Dialect/Xopt/StepOps.cpp
  Dialect/Xopt/Verification.cpp
  Dialect/Xopt/Views.cpp
  Dialect/Xopt/Windows.cpp
  Dialect/Xopt/XoptDialect.cpp
  LINK XoptSupport MLIRArithDialect MLIRFunctionInterfaces MLIRTensorDialect)

xopt_add_library(XoptAnalysis
  Analysis/Layout.cpp
  Analysis/ProductSchedule.cpp
  Analysis/ProductSections.cpp
  Analysis/Program.cpp
  Analysis/Reads.cpp
  Analysis/RowSchedule.cpp
  Analysis/Schedule.cpp
  Analysis/Traffic.cpp
  LINK XoptDialect MLIRFuncDialect MLIRMathDialect)

xopt_add_library(XoptTransforms
  Transforms/Copies/Conflicts.cpp
  Transforms/Copies/Copies.cpp
  Transforms/Copies/EliminateCopies.cpp
  Transforms/Decompose.cpp
  Transforms/Fuse/Boundaries.cpp
  Transforms/Fuse/Fuse.cpp
  Transforms/Fuse/Grow.cpp
  Transforms/Fuse/Merge.cpp
  Transforms/Masks.cpp
  Transforms/NarrowAttention.cpp
  Transforms/Recognize/Activations.cpp
  Transforms/Recognize/Attention.cpp
  Transforms/Recognize/Matchers.cpp
  Transforms/Recognize/Norms.cpp
  Transforms/Recognize/Recognize.cpp
  Transforms/Recognize/Rotary.cpp
  Transforms/Simplify.cpp
  Transforms/SpecializeBuckets.cpp
  Transforms/Updates.cpp
  Transforms/VerifyProgram.cpp
  LINK XoptAnalysis MLIRPass MLIRTransforms)

xopt_add_library(XoptKernels
  Kernels/Attention/Attention.cpp
  Kernels/Attention/Batch.cpp
  Kernels/Attention/Merge.cpp
  Kernels/Attention/Softmax.cpp
  Kernels/Attention/Staging.cpp
  Kernels/Attention/Tile.cpp
  Kernels/Attention/WarpLoop.cpp
  Kernels/Attention/WarpgroupLoop.cpp
  Kernels/Attention/Work.cpp
  Kernels/Evaluator.cpp
  Kernels/GenerateKernels.cpp
  Kernels/Hopper.cpp
  Kernels/Int.cpp
  Kernels/KernelBuilder.cpp
  Kernels/KernelBuilderArithmetic.cpp
  Kernels/KernelBuilderMemory.cpp
  Kernels/KernelBuilderThreads.cpp
  Kernels/Map.cpp
  Kernels/OpMeanings.cpp
  Kernels/Products/Epilogue.cpp
  Kernels/Products/Matmul.cpp
  Kernels/Products/Matvec.cpp
  Kernels/Products/Products.cpp
  Kernels/Products/Tile.cpp
  Kernels/Products/Tiling.cpp
  Kernels/RowPass.cpp
  Kernels/Rows.cpp
  Kernels/Team.cpp
  Kernels/TensorCores.cpp
  LINK XoptAnalysis MLIRControlFlowDialect MLIRGPUDialect MLIRNVVMDialect MLIRPass MLIRSCFDialect)

xopt_add_library(XoptConversion
  Conversion/LowerToNVVM.cpp
  Conversion/Outliner.cpp
  Conversion/Pipeline.cpp
  Conversion/PlanMemory.cpp
  LINK XoptTransforms XoptKernels MLIRArithToLLVM MLIRControlFlowToLLVM MLIRGPUToNVVMTransforms
       MLIRMathToLLVM MLIRSCFToControlFlow)

llvm_map_components_to_libnames(llvm_libraries
  IRReader Linker NVPTXCodeGen NVPTXDesc NVPTXInfo Passes X86CodeGen X86Desc X86Info)
xopt_add_library(XoptTarget
  Target/Backend.cpp
  Target/Emit.cpp
  Target/Emulator.cpp
  Target/ExportPlan.cpp
  Target/Gpu.cpp
  LINK XoptDialect MLIRBuiltinToLLVMIRTranslation MLIRExecutionEngineUtils MLIRGPUToLLVMIRTranslation
       MLIRLLVMToLLVMIRTranslation MLIRNVVMToLLVMIRTranslation ${llvm_libraries})
xopt_embed(Target/Emulator.cpp XOPT_INTRINSICS ${CMAKE_CURRENT_SOURCE_DIR}/Target/Intrinsics.ll)
xopt_embed(Target/Gpu.cpp XOPT_LIBDEVICE ${XOPT_NVIDIA_DIR}/lib/libdevice.10.bc)

# The runtime depends on none of the above.
add_library(XoptRuntime STATIC
  Runtime/Archive.cpp
  Runtime/Arguments.cpp
  Runtime/DLPack.cpp
  Runtime/Emulator/AsyncCopies.cpp
  Runtime/Emulator/Block.cpp
  Runtime/Emulator/Emulator.cpp
  Runtime/Emulator/TensorCores.cpp
  Runtime/Gpu/Cublas.cpp
  Runtime/Gpu/Gpu.cpp
  Runtime/Gpu/Graph.cpp
  Runtime/Plan.cpp
  Runtime/Program.cpp
  Runtime/Session.cpp
  Runtime/Submitter.cpp)
set_target_properties(XoptRuntime PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
target_include_directories(XoptRuntime SYSTEM
  PUBLIC ${XOPT_DLPACK_INCLUDE_DIR} PRIVATE ${XOPT_NVIDIA_DIR}/include)
target_link_libraries(XoptRuntime PRIVATE Boost::context nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})

# The C API.
add_library(XoptC SHARED Runtime/CApi/Formula.cpp Runtime/CApi/Module.cpp Runtime/CApi/xopt.cpp)
set_target_properties(XoptC PROPERTIES OUTPUT_NAME xopt CXX_VISIBILITY_PRESET hidden)
target_link_libraries(XoptC PRIVATE XoptRuntime nlohmann_json::nlohmann_json)
install(TARGETS XoptC DESTINATION torch_xopt/lib)
install(FILES ${PROJECT_SOURCE_DIR}/include/xopt/xopt.h DESTINATION torch_xopt/include/xopt)
install(FILES ${XOPT_DLPACK_INCLUDE_DIR}/dlpack/dlpack.h DESTINATION torch_xopt/include/dlpack)
