#include "Device.h"
#include "SharedLibrary.h"

#include <cuda.h>

#include <algorithm>

using namespace xopt;

// cuda.h renames a function to its current version, so the name is expanded.
#define XOPT_STRING(name) #name
#define XOPT_DRIVER_FUNCTION(name)                                             \
  decltype(&::name) name = library.get<decltype(&::name)>(XOPT_STRING(name))

namespace {
struct Driver {
  SharedLibrary library{dlopen("libcuda.so.1", RTLD_NOW | RTLD_NODELETE),
                        "cannot load the NVIDIA driver"};
  XOPT_DRIVER_FUNCTION(cuInit);
  XOPT_DRIVER_FUNCTION(cuGetErrorString);
  XOPT_DRIVER_FUNCTION(cuDeviceGet);
  XOPT_DRIVER_FUNCTION(cuDeviceGetName);
  XOPT_DRIVER_FUNCTION(cuDevicePrimaryCtxRetain);
  XOPT_DRIVER_FUNCTION(cuCtxPushCurrent);
  XOPT_DRIVER_FUNCTION(cuCtxPopCurrent);
  XOPT_DRIVER_FUNCTION(cuModuleLoad);
  XOPT_DRIVER_FUNCTION(cuModuleGetFunction);
  XOPT_DRIVER_FUNCTION(cuFuncSetAttribute);
  XOPT_DRIVER_FUNCTION(cuLaunchKernel);
  XOPT_DRIVER_FUNCTION(cuMemsetD8Async);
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

/// The module is never unloaded: its kernels may still be queued, or be part
/// of a CUDA graph that outlives the program.
class Gpu : public Device {
public:
  Gpu(const Plan &plan, const std::filesystem::path &cubin, int index)
      : plan(plan), index(index) {
    driver.check(driver.cuInit(0), "start");
    CUdevice device = 0;
    driver.check(driver.cuDeviceGet(&device, index), "find GPU ",
                 std::to_string(index));
    std::array<char, 256> name{};
    driver.check(driver.cuDeviceGetName(name.data(), name.size(), device),
                 "name the GPU");
    driver.check(driver.cuDevicePrimaryCtxRetain(&context, device), "open ",
                 name.data());
    Gpu::activate([&] {
      CUmodule module = nullptr;
      driver.check(driver.cuModuleLoad(&module, cubin.c_str()),
                   "load code for " + plan.arch + " on ", name.data());
      for (const Kernel &kernel : plan.kernels) {
        driver.check(driver.cuModuleGetFunction(&functions.emplace_back(),
                                                module, kernel.name.c_str()),
                     "find kernel ", kernel.name);
        driver.check(driver.cuFuncSetAttribute(
                         functions.back(),
                         CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                         static_cast<int>(kernel.sharedBytes)),
                     "give enough shared memory to ", kernel.name);
      }
    });
  }

  DLDevice getId() const override { return {kDLCUDA, index}; }

  void activate(const std::function<void()> &body) override {
    driver.check(driver.cuCtxPushCurrent(context), "switch to the GPU");
    auto pop = [](const Driver *driver) {
      CUcontext popped = nullptr;
      driver->cuCtxPopCurrent(&popped);
    };
    std::unique_ptr<const Driver, decltype(pop)> restore(&driver);
    body();
  }

  void clear(void *data, int64_t bytes, void *stream) override {
    driver.check(driver.cuMemsetD8Async(reinterpret_cast<CUdeviceptr>(data), 0,
                                        bytes, static_cast<CUstream>(stream)),
                 "clear memory");
  }

  void launch(const Launch &launch, void *stream) override {
    std::vector<CUtensorMap> maps;
    maps.reserve(launch.tensorMaps.size());
    thread_local std::vector<const void *> addresses;
    addresses.clear();
    for (const KernelParameter &buffer : launch.buffers)
      addresses.push_back(&buffer.value);
    for (const TensorMap &map : launch.tensorMaps)
      addresses.push_back(&maps.emplace_back(encode(map)));
    for (const int64_t &scalar : launch.scalars)
      addresses.push_back(&scalar);
    const Kernel &described = plan.kernels[launch.kernel];
    driver.check(
        driver.cuLaunchKernel(functions[launch.kernel], launch.blocks, 1, 1,
                              described.threads, 1, 1, described.sharedBytes,
                              static_cast<CUstream>(stream),
                              const_cast<void **>(addresses.data()), nullptr),
        "launch ", described.name);
  }

private:
  CUtensorMap encode(const TensorMap &map) const {
    CUtensorMap encoded{};
    // The driver refuses an empty tensor, from which no kernel copies.
    if (std::ranges::count(map.sizes, 0) != 0)
      return encoded;
    std::vector<cuuint64_t> sizes(map.sizes.begin(), map.sizes.end()),
        strides(map.strides.begin() + 1, map.strides.end());
    std::vector<cuuint32_t> box(map.box.begin(), map.box.end()),
        steps(box.size(), 1);
    driver.check(driver.cuTensorMapEncodeTiled(
                     &encoded, CU_TENSOR_MAP_DATA_TYPE_UINT16, sizes.size(),
                     map.data, sizes.data(), strides.data(), box.data(),
                     steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
                     CU_TENSOR_MAP_SWIZZLE_128B,
                     CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                     CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
                 "describe a tensor to TMA");
    return encoded;
  }

  const Plan &plan;
  int index;
  Driver driver;
  CUcontext context = nullptr;
  std::vector<CUfunction> functions;
};
} // namespace

std::unique_ptr<Device> xopt::createGpu(const Plan &plan,
                                        const std::filesystem::path &cubin,
                                        int index) {
  return std::make_unique<Gpu>(plan, cubin, index);
}
