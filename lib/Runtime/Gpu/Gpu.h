#ifndef XOPT_LIB_RUNTIME_GPU_GPU_H
#define XOPT_LIB_RUNTIME_GPU_GPU_H

#include "../Device.h"
#include "Driver.h"

namespace xopt {

/// A plan's kernels on one GPU. They are never unloaded: they may still be
/// queued, or be part of a user's CUDA graph that outlives the program.
struct GpuKernels {
  /// Calls `use` with a launch as the driver takes it.
  void describe(const Launch &launch,
                const std::function<CUresult(const CUDA_KERNEL_NODE_PARAMS &)>
                    &use) const;

  const Plan &plan;
  Driver driver = {};
  CUcontext context = nullptr;
  std::vector<CUfunction> functions = {};
  /// Whether the kernels and the driver have programmatic dependent launch.
  bool canOverlap = false;
};

/// What cuBLAS asks for on Hopper.
constexpr int64_t kCublasBytes = int64_t{32} << 20;

std::unique_ptr<Graph> createGpuGraph(const GpuKernels &kernels,
                                      void *cublasMemory);

} // namespace xopt

#endif // XOPT_LIB_RUNTIME_GPU_GPU_H
