#ifndef XOPT_LIB_RUNTIME_GPU_DRIVER_H
#define XOPT_LIB_RUNTIME_GPU_DRIVER_H

#include "../SharedLibrary.h"

#include <cuda.h>

// cuda.h renames a function to its current version, so the name is expanded.
#define XOPT_STRING(name) #name
#define XOPT_DRIVER_FUNCTION(name)                                             \
  decltype(&::name) name = library.get<decltype(&::name)>(XOPT_STRING(name))

namespace xopt {

/// The CUDA driver, which is loaded only when a GPU is asked for.
struct Driver {
  SharedLibrary library{dlopen("libcuda.so.1", RTLD_NOW | RTLD_NODELETE),
                        "cannot load the NVIDIA driver"};
  XOPT_DRIVER_FUNCTION(cuCtxPopCurrent);
  XOPT_DRIVER_FUNCTION(cuCtxPushCurrent);
  XOPT_DRIVER_FUNCTION(cuDeviceGet);
  XOPT_DRIVER_FUNCTION(cuDeviceGetName);
  XOPT_DRIVER_FUNCTION(cuDevicePrimaryCtxRetain);
  XOPT_DRIVER_FUNCTION(cuDriverGetVersion);
  XOPT_DRIVER_FUNCTION(cuFuncSetAttribute);
  XOPT_DRIVER_FUNCTION(cuGetErrorString);
  XOPT_DRIVER_FUNCTION(cuGraphAddChildGraphNode);
  XOPT_DRIVER_FUNCTION(cuGraphAddKernelNode);
  XOPT_DRIVER_FUNCTION(cuGraphAddMemsetNode);
  XOPT_DRIVER_FUNCTION(cuGraphCreate);
  XOPT_DRIVER_FUNCTION(cuGraphDestroy);
  XOPT_DRIVER_FUNCTION(cuGraphExecDestroy);
  XOPT_DRIVER_FUNCTION(cuGraphExecKernelNodeSetParams);
  XOPT_DRIVER_FUNCTION(cuGraphInstantiateWithFlags);
  XOPT_DRIVER_FUNCTION(cuGraphLaunch);
  XOPT_DRIVER_FUNCTION(cuInit);
  XOPT_DRIVER_FUNCTION(cuLaunchKernelEx);
  XOPT_DRIVER_FUNCTION(cuMemcpyHtoD);
  XOPT_DRIVER_FUNCTION(cuMemsetD8Async);
  XOPT_DRIVER_FUNCTION(cuModuleGetFunction);
  XOPT_DRIVER_FUNCTION(cuModuleLoadData);
  XOPT_DRIVER_FUNCTION(cuStreamBeginCapture);
  XOPT_DRIVER_FUNCTION(cuStreamCreate);
  XOPT_DRIVER_FUNCTION(cuStreamDestroy);
  XOPT_DRIVER_FUNCTION(cuStreamEndCapture);
  XOPT_DRIVER_FUNCTION(cuStreamGetId);
  XOPT_DRIVER_FUNCTION(cuStreamIsCapturing);
  XOPT_DRIVER_FUNCTION(cuStreamSynchronize);
  XOPT_DRIVER_FUNCTION(cuTensorMapEncodeTiled);

  void check(CUresult result, std::string_view action,
             std::string_view object = "") const {
    if (result == CUDA_SUCCESS)
      return;
    const char *cause = nullptr;
    cuGetErrorString(result, &cause);
    throw Error("the NVIDIA driver cannot " + std::string(action) +
                std::string(object) + ": " + (cause ? cause : "unknown error"));
  }
};

/// A handle of the driver's, with the function that destroys it.
template <typename Handle>
using Owned =
    std::unique_ptr<std::remove_pointer_t<Handle>, CUresult (*)(Handle)>;

} // namespace xopt

#endif // XOPT_LIB_RUNTIME_GPU_DRIVER_H
