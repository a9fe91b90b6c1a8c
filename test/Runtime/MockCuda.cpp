// A CUDA driver that prints what it is asked, and whose memory is the host's. A
// stream is its name. MOCK_CUDA_FAIL makes it refuse the module, and
// MOCK_CUDA_OLD gives it an old version.

#include "MockCuda.h"

#include <cuda.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <span>
#include <string>
#include <vector>

using Work = std::function<void(const char *stream)>;

struct CUgraph_st {
  std::vector<Work> nodes;
  size_t edges = 0;
};
struct CUgraphExec_st : CUgraph_st {};

static int depth = 0;
static char captureStream[] = "a capture";
static CUgraph captured = nullptr;

static const char *getName(CUstream stream) {
  return stream ? reinterpret_cast<char *>(stream) : "the default stream";
}

bool enqueueOnMock(void *stream, const std::function<void()> &work) {
  if (stream != captureStream)
    work();
  else if (captured)
    captured->nodes.emplace_back([work](const char *) { work(); });
  return stream != captureStream || captured;
}

CUresult cuInit(unsigned) { return CUDA_SUCCESS; }

CUresult cuDriverGetVersion(int *version) {
  *version = std::getenv("MOCK_CUDA_OLD") ? 12020 : CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **text) {
  *text = error == CUDA_ERROR_NO_BINARY_FOR_GPU ? "no kernel image" : "misuse";
  return CUDA_SUCCESS;
}

static CUresult require(bool condition) {
  return condition && depth > 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

// Devices and modules.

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

CUresult cuModuleLoadData(CUmodule *, const void *image) {
  if (std::getenv("MOCK_CUDA_FAIL"))
    return CUDA_ERROR_NO_BINARY_FOR_GPU;
  return require(std::memcmp(image, "\177ELF", 4) == 0);
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule, const char *name) {
  *function = reinterpret_cast<CUfunction>(const_cast<char *>(name));
  return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction, CUfunction_attribute attribute,
                            int value) {
  constexpr int kMostSharedBytes = 227 << 10;
  return require(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES &&
                 value <= kMostSharedBytes);
}

// Memory.

CUresult cuMemAllocManaged(CUdeviceptr *data, size_t bytes, unsigned) {
  *data = reinterpret_cast<CUdeviceptr>(std::calloc(bytes, 1));
  return require(true);
}

// NOLINTBEGIN(*-no-int-to-ptr)
CUresult cuMemFree(CUdeviceptr data) {
  std::free(reinterpret_cast<void *>(data));
  return require(true);
}

CUresult cuMemcpyHtoD(CUdeviceptr dest, const void *source, size_t bytes) {
  std::memcpy(reinterpret_cast<void *>(dest), source, bytes);
  return require(true);
}
// NOLINTEND(*-no-int-to-ptr)

static Work makeClearing(size_t bytes, unsigned value) {
  return [=](const char *stream) {
    std::printf("set %zu bytes to %u on %s\n", bytes, value, stream);
  };
}

CUresult cuMemsetD8Async(CUdeviceptr, unsigned char value, size_t bytes,
                         CUstream stream) {
  makeClearing(bytes, value)(getName(stream));
  return require(true);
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
  return require(isValid);
}

// Streams and launches.

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
  *stream = reinterpret_cast<CUstream>(captureStream);
  return require(flags == CU_STREAM_NON_BLOCKING);
}

CUresult cuStreamDestroy(CUstream) { return CUDA_SUCCESS; }
CUresult cuStreamSynchronize(CUstream) { return require(true); }

CUresult cuStreamGetId(CUstream stream, unsigned long long *id) {
  *id = std::hash<std::string>()(getName(stream));
  return require(true);
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
  *status = std::strcmp(getName(stream), "capturing") == 0
                ? CU_STREAM_CAPTURE_STATUS_ACTIVE
                : CU_STREAM_CAPTURE_STATUS_NONE;
  return require(true);
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
  captured = new CUgraph_st;
  return require(getName(stream) == captureStream);
}

CUresult cuStreamEndCapture(CUstream, CUgraph *graph) {
  *graph = captured;
  captured = nullptr;
  return require(*graph);
}

/// The parameters are printed as if they were two buffers of floats and a
/// scalar.
static Work makeLaunch(const CUDA_KERNEL_NODE_PARAMS &given) {
  const float *first = *static_cast<float **>(given.kernelParams[0]);
  int64_t scalar = *static_cast<int64_t *>(given.kernelParams[2]);
  return [=](const char *stream) {
    std::printf("%s<<<%u, %u, %u, %s>>>(first element %g, scalar %ld)\n",
                reinterpret_cast<char *>(given.func), given.gridDimX,
                given.blockDimX, given.sharedMemBytes, stream, *first, scalar);
  };
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function,
                          void **parameters, void **) {
  for (const CUlaunchAttribute &attribute :
       std::span(config->attrs, config->numAttrs))
    if (attribute.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION &&
        attribute.value.programmaticStreamSerializationAllowed)
      std::printf("overlap a launch\n");
  makeLaunch({function, config->gridDimX, 1, 1, config->blockDimX, 1, 1,
              config->sharedMemBytes, parameters, nullptr, nullptr,
              nullptr})(getName(config->hStream));
  return require(true);
}

// Graphs. A node is its number plus one, and must follow the node before it.

CUresult cuGraphCreate(CUgraph *graph, unsigned) {
  *graph = new CUgraph_st;
  return require(true);
}

static CUresult addNode(CUgraphNode *node, CUgraph graph,
                        const CUgraphNode *after, size_t count, Work work) {
  size_t earlier = graph->nodes.size();
  bool isChained =
      count == 0 || (count == 1 && reinterpret_cast<size_t>(*after) == earlier);
  graph->edges += count;
  graph->nodes.push_back(std::move(work));
  *node = reinterpret_cast<CUgraphNode>(earlier + 1); // NOLINT(*-no-int-to-ptr)
  return require(isChained);
}

CUresult cuGraphAddDependencies_v2(CUgraph graph, const CUgraphNode *from,
                                   const CUgraphNode *to,
                                   const CUgraphEdgeData *edge, size_t count) {
  auto first = reinterpret_cast<size_t>(*from);
  std::printf("overlap node %zu\n", first);
  graph->edges += count;
  return require(count == 1 && reinterpret_cast<size_t>(*to) == first + 1 &&
                 edge->from_port == CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC &&
                 edge->to_port == 0 &&
                 edge->type == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC);
}

CUresult cuGraphAddKernelNode(CUgraphNode *node, CUgraph graph,
                              const CUgraphNode *after, size_t count,
                              const CUDA_KERNEL_NODE_PARAMS *parameters) {
  return addNode(node, graph, after, count, makeLaunch(*parameters));
}

CUresult cuGraphAddMemsetNode(CUgraphNode *node, CUgraph graph,
                              const CUgraphNode *after, size_t count,
                              const CUDA_MEMSET_NODE_PARAMS *given, CUcontext) {
  return addNode(node, graph, after, count,
                 makeClearing(given->width * given->height * given->elementSize,
                              given->value));
}

CUresult cuGraphAddChildGraphNode(CUgraphNode *node, CUgraph graph,
                                  const CUgraphNode *after, size_t count,
                                  CUgraph child) {
  return addNode(node, graph, after, count,
                 [copy = *child](const char *stream) {
                   for (const Work &work : copy.nodes)
                     work(stream);
                 });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph,
                                     unsigned long long) {
  std::printf("instantiate %zu nodes\n", graph->nodes.size());
  *executable = new CUgraphExec_st{*graph};
  return require(graph->edges + 1 == graph->nodes.size());
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable,
                                        CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS *given) {
  executable->nodes.at(reinterpret_cast<size_t>(node) - 1) = makeLaunch(*given);
  return require(true);
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  std::printf("replay on %s\n", getName(stream));
  for (const Work &work : executable->nodes)
    work("a graph");
  return require(true);
}

CUresult cuGraphDestroy(CUgraph graph) {
  delete graph;
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  std::printf("destroy a graph\n");
  delete executable;
  return CUDA_SUCCESS;
}
