// The kernel families. Each emits a whole kernel for its kind of schedule.

#ifndef XOPT_LIB_KERNELS_FAMILIES_H
#define XOPT_LIB_KERNELS_FAMILIES_H

#include "Evaluator.h"
#include "xopt/Analysis/Schedule.h"
#include "xopt/Passes.h"

namespace mlir::xopt {

struct KernelContext {
  KernelBuilder &b;
  Evaluator &evaluator;
  const GenerateKernelsOptions &options;
};

void emitKernel(KernelContext context, const MapSchedule &schedule);
void emitKernel(KernelContext context, const RowSchedule &schedule);
void emitKernel(KernelContext context, const ProductSchedule &schedule);
void emitKernel(KernelContext context, const AttentionSchedule &schedule);
void emitKernel(KernelContext context, const PartsSchedule &schedule);

} // namespace mlir::xopt

#endif // XOPT_LIB_KERNELS_FAMILIES_H
