#include "Gpu.h"

#include "Cublas.h"

#include <algorithm>

using namespace xopt;

static CUtensorMap encode(const Driver &driver, const TensorMap &map) {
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

void GpuKernels::describe(
    const Launch &launch,
    const std::function<CUresult(const CUDA_KERNEL_NODE_PARAMS &)> &use) const {
  std::vector<CUtensorMap> maps;
  maps.reserve(launch.tensorMaps.size());
  thread_local std::vector<const void *> addresses;
  addresses.clear();
  for (const KernelParameter &buffer : launch.buffers)
    addresses.push_back(&buffer.value);
  for (const TensorMap &map : launch.tensorMaps)
    addresses.push_back(&maps.emplace_back(encode(driver, map)));
  for (const int64_t &scalar : launch.scalars)
    addresses.push_back(&scalar);

  const Kernel &kernel = plan.kernels[launch.kernel];
  CUDA_KERNEL_NODE_PARAMS parameters{};
  parameters.func = functions[launch.kernel];
  parameters.gridDimX = launch.blocks;
  parameters.blockDimX = kernel.threads;
  parameters.gridDimY = parameters.gridDimZ = 1;
  parameters.blockDimY = parameters.blockDimZ = 1;
  parameters.sharedMemBytes = kernel.sharedBytes;
  parameters.kernelParams = const_cast<void **>(addresses.data());
  driver.check(use(parameters), "launch ", kernel.name);
}

namespace {
class Stream : public Queue {
public:
  Stream(const GpuKernels &kernels, void *stream)
      : kernels(kernels), driver(kernels.driver),
        stream(static_cast<CUstream>(stream)) {}

  void launch(const Launch &launch) override {
    kernels.describe(launch, [&](const CUDA_KERNEL_NODE_PARAMS &given) {
      CUlaunchAttribute early{};
      early.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
      early.value.programmaticStreamSerializationAllowed = 1;
      CUlaunchConfig config{given.gridDimX,
                            1,
                            1,
                            given.blockDimX,
                            1,
                            1,
                            given.sharedMemBytes,
                            stream,
                            &early,
                            launch.overlaps && kernels.canOverlap};
      return driver.cuLaunchKernelEx(&config, given.func, given.kernelParams,
                                     nullptr);
    });
  }

  void clear(void *data, int64_t bytes) override {
    driver.check(driver.cuMemsetD8Async(reinterpret_cast<CUdeviceptr>(data), 0,
                                        bytes, stream),
                 "clear memory");
  }

  void multiply(std::span<const Buffer> buffers, Host &host) override {
    cublas::multiply(host.getBlasHandle(), buffers);
  }

private:
  const GpuKernels &kernels;
  const Driver &driver;
  CUstream stream;
};

class Gpu : public Device {
public:
  Gpu(const Plan &plan, std::string_view cubin, int index)
      : kernels{plan}, driver(kernels.driver), index(index) {
    driver.check(driver.cuInit(0), "start");
    constexpr int kHopper = 90, kFirstWithGraphEdges = 12030;
    int version = 0;
    driver.check(driver.cuDriverGetVersion(&version), "tell its version");
    kernels.canOverlap =
        version >= kFirstWithGraphEdges &&
        std::stoi(plan.arch.substr(plan.arch.find('_') + 1)) >= kHopper;
    CUdevice device = 0;
    driver.check(driver.cuDeviceGet(&device, index), "find GPU ",
                 std::to_string(index));
    std::array<char, 256> name{};
    driver.check(driver.cuDeviceGetName(name.data(), name.size(), device),
                 "name the GPU");
    driver.check(driver.cuDevicePrimaryCtxRetain(&kernels.context, device),
                 "open ", name.data());
    Gpu::activate([&] {
      CUmodule module = nullptr;
      driver.check(driver.cuModuleLoadData(&module, cubin.data()),
                   "load code for " + plan.arch + " on ", name.data());
      for (const Kernel &kernel : plan.kernels) {
        CUfunction &function = kernels.functions.emplace_back();
        driver.check(
            driver.cuModuleGetFunction(&function, module, kernel.name.c_str()),
            "find kernel ", kernel.name);
        driver.check(driver.cuFuncSetAttribute(
                         function,
                         CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                         static_cast<int>(kernel.sharedBytes)),
                     "give enough shared memory to ", kernel.name);
      }
    });
  }

  DLDevice getId() const override { return {kDLCUDA, index}; }

  void activate(const std::function<void()> &body) override {
    driver.check(driver.cuCtxPushCurrent(kernels.context), "switch to the GPU");
    auto pop = [](const Driver *driver) {
      CUcontext popped = nullptr;
      driver->cuCtxPopCurrent(&popped);
    };
    std::unique_ptr<const Driver, decltype(pop)> restore(&driver);
    body();
  }

  void upload(void *dest, std::string_view bytes) override {
    driver.check(driver.cuMemcpyHtoD(reinterpret_cast<CUdeviceptr>(dest),
                                     bytes.data(), bytes.size()),
                 "copy to the GPU");
    // A copy from pageable memory returns before it has arrived.
    driver.check(driver.cuStreamSynchronize(nullptr), "copy to the GPU");
  }

  std::optional<uint64_t> identify(void *stream) override {
    auto *handle = static_cast<CUstream>(stream);
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    driver.check(driver.cuStreamIsCapturing(handle, &status), "use the stream");
    if (status != CU_STREAM_CAPTURE_STATUS_NONE)
      return std::nullopt;
    unsigned long long id = 0;
    driver.check(driver.cuStreamGetId(handle, &id), "use the stream");
    return id;
  }

  std::unique_ptr<Queue> open(void *stream) override {
    return std::make_unique<Stream>(kernels, stream);
  }

  int64_t getLibraryBytes() const override { return kCublasBytes; }
  int getLibraryMode(Host &host) const override {
    return cublas::getMathMode(host.getBlasHandle());
  }

  std::unique_ptr<Graph> createGraph(void *libraryMemory) override {
    return createGpuGraph(kernels, libraryMemory);
  }

private:
  GpuKernels kernels;
  const Driver &driver;
  int index;
};
} // namespace

std::unique_ptr<Device> xopt::createGpu(const Plan &plan,
                                        std::string_view cubin, int index) {
  return std::make_unique<Gpu>(plan, cubin, index);
}
