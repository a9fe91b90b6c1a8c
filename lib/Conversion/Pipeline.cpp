#include "mlir/Pass/PassManager.h"
#include "xopt/Passes.h"

using namespace mlir;

void xopt::buildPipeline(OpPassManager &passes,
                         const SpecializeBucketsOptions &buckets,
                         const FuseOptions &fusion,
                         const EliminateCopiesOptions &copies,
                         const GenerateKernelsOptions &kernels) {
  passes.addPass(createRecognize());
  passes.addPass(createDecompose());
  passes.addPass(createNarrowAttention());
  passes.addPass(createSpecializeBuckets(buckets));
  passes.addPass(createFuse(fusion));
  passes.addPass(createEliminateCopies(copies));
  passes.addPass(createPlanMemory());
  passes.addPass(createGenerateKernels(kernels));
}

namespace {
/// Passes.td describes each.
struct PipelineOptions : PassPipelineOptions<PipelineOptions> {
  xopt::GenerateKernelsOptions defaults;
  ListOption<int64_t> buckets{*this, "buckets"};
  Option<bool> keepCopies{*this, "keep-copies"};
  Option<int64_t> multiprocessors{*this, "multiprocessors",
                                  llvm::cl::init(defaults.multiprocessors)};
  Option<int64_t> matvecThreads{*this, "matvec-threads",
                                llvm::cl::init(defaults.matvecThreads)};
  Option<int64_t> matvecLoads{*this, "matvec-loads",
                              llvm::cl::init(defaults.matvecLoads)};
  Option<int64_t> matmulRows{*this, "matmul-rows",
                             llvm::cl::init(xopt::FuseOptions().matmulRows)};
  Option<int64_t> matmulColumns{*this, "matmul-columns"};
  Option<int64_t> matmulSplits{*this, "matmul-splits"};
  Option<int64_t> attentionSplitKeys{
      *this, "attention-split-keys",
      llvm::cl::init(defaults.attentionSplitKeys)};
  Option<bool> attentionWgmma{*this, "attention-wgmma"};
  Option<bool> overlap{*this, "overlap", llvm::cl::init(defaults.overlap)};
};
} // namespace

void xopt::registerPipeline() {
  PassPipelineRegistration<PipelineOptions>(
      "xopt-pipeline", "Compiles a program to a plan and gpu dialect kernels",
      [](OpPassManager &passes, const PipelineOptions &options) {
        buildPipeline(passes,
                      {SmallVector<int64_t>(options.buckets.begin(),
                                            options.buckets.end())},
                      {options.matmulRows}, {options.keepCopies},
                      {options.multiprocessors, options.matvecThreads,
                       options.matvecLoads, options.matmulColumns,
                       options.matmulSplits, options.attentionSplitKeys,
                       options.attentionWgmma, options.overlap});
      });
}
