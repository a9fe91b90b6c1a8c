#include "Device.h"
#include "SharedLibrary.h"

#include <cuda.h>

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
  XOPT_DRIVER_FUNCTION(cuLaunchKernel);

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
      for (const Kernel &kernel : plan.kernels)
        driver.check(driver.cuModuleGetFunction(&functions.emplace_back(),
                                                module, kernel.name.c_str()),
                     "find kernel ", kernel.name);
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

  void launch(size_t kernel, unsigned blocks,
              std::span<KernelParameter> parameters, void *stream) override {
    thread_local std::vector<void *> addresses;
    addresses.clear();
    for (KernelParameter &parameter : parameters)
      addresses.push_back(&parameter.value);
    const Kernel &described = plan.kernels[kernel];
    driver.check(driver.cuLaunchKernel(
                     functions[kernel], blocks, 1, 1, described.threads, 1, 1,
                     described.sharedBytes, static_cast<CUstream>(stream),
                     addresses.data(), nullptr),
                 "launch ", described.name);
  }

private:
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
