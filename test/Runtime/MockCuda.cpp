// A CUDA driver that prints what it is asked. MOCK_CUDA_FAIL makes it refuse
// the module.

#include <cuda.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>

static int depth = 0;

CUresult cuInit(unsigned) { return CUDA_SUCCESS; }

CUresult cuGetErrorString(CUresult error, const char **text) {
  *text = error == CUDA_ERROR_NO_BINARY_FOR_GPU ? "no kernel image" : "misuse";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  *device = ordinal;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
  std::snprintf(name, length, "Mock GPU %d", device);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *, CUdevice) {
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext) {
  ++depth;
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *) {
  std::printf("contexts left: %d\n", --depth);
  return CUDA_SUCCESS;
}

CUresult cuModuleLoad(CUmodule *, const char *path) {
  if (depth == 0 || !std::filesystem::exists(path))
    return CUDA_ERROR_INVALID_VALUE;
  return std::getenv("MOCK_CUDA_FAIL") ? CUDA_ERROR_NO_BINARY_FOR_GPU
                                       : CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule, const char *name) {
  *function = reinterpret_cast<CUfunction>(const_cast<char *>(name));
  return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction, CUfunction_attribute attribute,
                            int value) {
  constexpr int kMostSharedBytes = 227 << 10;
  return attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES &&
                 value <= kMostSharedBytes
             ? CUDA_SUCCESS
             : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemsetD8Async(CUdeviceptr, unsigned char value, size_t bytes,
                         CUstream stream) {
  std::printf("set %zu bytes to %d on %s\n", bytes, value,
              reinterpret_cast<char *>(stream));
  return CUDA_SUCCESS;
}

/// Makes the checks that cuda.h lists, for the 128-byte swizzle.
CUresult cuTensorMapEncodeTiled(
    CUtensorMap *map, CUtensorMapDataType, cuuint32_t rank, void *data,
    const cuuint64_t *sizes, const cuuint64_t *strides, const cuuint32_t *box,
    const cuuint32_t *steps, CUtensorMapInterleave, CUtensorMapSwizzle,
    CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  bool isValid = reinterpret_cast<uintptr_t>(map) % 64 == 0 &&
                 reinterpret_cast<uintptr_t>(data) % 16 == 0 && box[0] <= 64;
  std::printf("tensor map:");
  for (cuuint32_t dim = 0; dim < rank; ++dim) {
    cuuint64_t stride = dim == 0 ? 0 : strides[dim - 1];
    isValid &= sizes[dim] > 0 && stride % 16 == 0 && box[dim] > 0 &&
               box[dim] <= 256 && steps[dim] == 1;
    std::printf(" (%u of %lu by %lu)", box[dim], sizes[dim], stride);
  }
  std::printf("\n");
  return isValid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/// The parameters are printed as if they were two buffers of floats and a
/// scalar.
CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned,
                        unsigned, unsigned threads, unsigned, unsigned,
                        unsigned sharedBytes, CUstream stream,
                        void **parameters, void **) {
  std::printf("%s<<<%u, %u, %u, %s>>>(first element %g, scalar %ld)\n",
              reinterpret_cast<char *>(function), blocks, threads, sharedBytes,
              reinterpret_cast<char *>(stream),
              **static_cast<float **>(parameters[0]),
              *static_cast<int64_t *>(parameters[2]));
  return depth == 0 ? CUDA_ERROR_INVALID_CONTEXT : CUDA_SUCCESS;
}
