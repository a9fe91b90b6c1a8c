#ifndef XOPT_PASSES_H
#define XOPT_PASSES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"
#include "xopt/Dialect/Xopt/XoptOps.h"

namespace mlir::xopt {

#define GEN_PASS_DECL
#include "xopt/Passes.h.inc"

/// From a program to a plan and `gpu` dialect kernels.
void buildPipeline(OpPassManager &passes,
                   const SpecializeBucketsOptions &buckets = {},
                   const FuseOptions &fusion = {},
                   const EliminateCopiesOptions &copies = {},
                   const GenerateKernelsOptions &kernels = {});

/// Registers that as `xopt-pipeline`.
void registerPipeline();

} // namespace mlir::xopt

#endif // XOPT_PASSES_H
