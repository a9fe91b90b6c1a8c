#ifndef XOPT_DIALECT_PLAN_PLANOPS_H
#define XOPT_DIALECT_PLAN_PLANOPS_H

#include "mlir/IR/SymbolTable.h"
#include "xopt/Dialect/Xopt/XoptOps.h"

#include "xopt/Dialect/Plan/PlanDialect.h.inc"

#define GET_ATTRDEF_CLASSES
#include "xopt/Dialect/Plan/PlanAttrs.h.inc"
#define GET_TYPEDEF_CLASSES
#include "xopt/Dialect/Plan/PlanTypes.h.inc"
#define GET_OP_CLASSES
#include "xopt/Dialect/Plan/PlanOps.h.inc"

namespace mlir::xopt::plan {

/// On an argument of the plan: the call writes to it.
constexpr StringLiteral kWrittenAttr = "plan.written";

/// On a generated kernel: how many blocks it runs, the threads and shared
/// memory of each, and the tensor maps and then the expressions that follow the
/// buffers as its parameters.
constexpr StringLiteral kBlocksAttr = "plan.blocks";
constexpr StringLiteral kThreadsAttr = "plan.threads";
constexpr StringLiteral kTensorMapsAttr = "plan.tensor_maps";
constexpr StringLiteral kSharedBytesAttr = "plan.shared_bytes";
constexpr StringLiteral kScalarsAttr = "plan.scalars";
/// On a generated kernel: it may start before the launch before it has ended.
constexpr StringLiteral kOverlapsAttr = "plan.overlaps";
/// On a generated kernel: the bytes that it reads, and those that it writes.
constexpr StringLiteral kTrafficAttr = "plan.traffic";

/// The `gpu.module` of kernels, and its one array of shared memory.
constexpr StringLiteral kKernelModule = "kernels";
constexpr StringLiteral kSharedMemory = "xopt_shared";

} // namespace mlir::xopt::plan

#endif // XOPT_DIALECT_PLAN_PLANOPS_H
