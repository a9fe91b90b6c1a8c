// A chain of nodes that is built one by one, so that each launch can be
// patched. What libraries launch is captured, and joins the chain as a child
// graph.

#include "Cublas.h"
#include "Gpu.h"

using namespace xopt;

namespace {
class GpuGraph : public Graph {
public:
  GpuGraph(const GpuKernels &kernels, void *cublasMemory)
      : kernels(kernels), driver(kernels.driver), cublasMemory(cublasMemory) {
    CUgraph created = nullptr;
    driver.check(driver.cuGraphCreate(&created, 0), "create a graph");
    graph.reset(created);
  }

  void launch(const Launch &launch) override {
    kernels.describe(launch, [&](const CUDA_KERNEL_NODE_PARAMS &parameters) {
      return launch.overlaps && kernels.canOverlap
                 ? appendOverlapping(parameters)
                 : append(driver.cuGraphAddKernelNode, &parameters);
    });
  }

  void clear(void *data, int64_t bytes) override {
    CUDA_MEMSET_NODE_PARAMS parameters{};
    parameters.dst = reinterpret_cast<CUdeviceptr>(data);
    parameters.elementSize = 1;
    parameters.width = parameters.pitch = bytes;
    parameters.height = 1;
    driver.check(
        append(driver.cuGraphAddMemsetNode, &parameters, kernels.context),
        "add a clearing to a graph");
  }

  void multiply(std::span<const Buffer> buffers, Host &host) override;

  void add(std::unique_ptr<Recording> recording) override {
    addChild(static_cast<CUgraph>(recording->getGraph()));
    recordings.push_back(std::move(recording));
  }

  void finish() override {
    stream.reset();
    CUgraphExec created = nullptr;
    driver.check(driver.cuGraphInstantiateWithFlags(&created, graph.get(), 0),
                 "instantiate a graph");
    executable.reset(created);
  }

  void patch(size_t node, const Launch &launch) override {
    kernels.describe(launch, [&](const CUDA_KERNEL_NODE_PARAMS &parameters) {
      return driver.cuGraphExecKernelNodeSetParams(executable.get(),
                                                   nodes[node], &parameters);
    });
  }

  void run(void *on, Host &) override {
    driver.check(
        driver.cuGraphLaunch(executable.get(), static_cast<CUstream>(on)),
        "launch a graph");
  }

private:
  CUresult append(auto addNode, auto... details) {
    CUgraphNode node = nullptr;
    CUresult result =
        addNode(&node, graph.get(), nodes.empty() ? nullptr : &nodes.back(),
                nodes.empty() ? 0 : 1, details...);
    nodes.push_back(node);
    return result;
  }

  CUresult appendOverlapping(const CUDA_KERNEL_NODE_PARAMS &parameters) {
    CUgraphNode before = nodes.back();
    CUresult result = driver.cuGraphAddKernelNode(
        &nodes.emplace_back(), graph.get(), nullptr, 0, &parameters);
    if (result != CUDA_SUCCESS)
      return result;
    CUgraphEdgeData edge{};
    edge.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
    edge.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
    // A driver that cannot overlap lacks this function.
    auto connect = driver.library.get<decltype(&cuGraphAddDependencies_v2)>(
        "cuGraphAddDependencies_v2");
    return connect(graph.get(), &before, &nodes.back(), &edge, 1);
  }

  void addChild(CUgraph child) {
    driver.check(append(driver.cuGraphAddChildGraphNode, child),
                 "add a library's work to a graph");
  }

  const GpuKernels &kernels;
  const Driver &driver;
  void *cublasMemory;
  /// They own the memory that their nodes use.
  std::vector<std::unique_ptr<Recording>> recordings;
  /// The caller's stream may be the default one, which cannot be captured.
  Owned<CUstream> stream{nullptr, driver.cuStreamDestroy};
  Owned<CUgraph> graph{nullptr, driver.cuGraphDestroy};
  Owned<CUgraphExec> executable{nullptr, driver.cuGraphExecDestroy};
  std::vector<CUgraphNode> nodes;
};
} // namespace

void *xopt::createCaptureStream() {
  static const Driver driver;
  CUstream created = nullptr;
  driver.check(driver.cuStreamCreate(&created, CU_STREAM_NON_BLOCKING),
               "create a stream");
  return created;
}

void GpuGraph::multiply(std::span<const Buffer> buffers, Host &host) {
  if (!stream)
    stream.reset(static_cast<CUstream>(createCaptureStream()));
  // Without a workspace, cuBLAS would allocate, which a child graph may not.
  void *handle = host.getBlasHandle();
  cublas::setStream(handle, stream.get());
  cublas::setWorkspace(handle, cublasMemory, kCublasBytes);
  driver.check(
      driver.cuStreamBeginCapture(stream.get(), CU_STREAM_CAPTURE_MODE_RELAXED),
      "capture a product");
  std::exception_ptr failure;
  try {
    cublas::multiply(handle, buffers);
  } catch (const Error &) {
    failure = std::current_exception();
  }
  CUgraph captured = nullptr;
  CUresult ended = driver.cuStreamEndCapture(stream.get(), &captured);
  Owned<CUgraph> child(captured, driver.cuGraphDestroy);
  // This sets the handle back to the call's stream.
  host.getBlasHandle();
  if (failure)
    std::rethrow_exception(failure);
  driver.check(ended, "capture a product");
  addChild(captured);
}

std::unique_ptr<Graph> xopt::createGpuGraph(const GpuKernels &kernels,
                                            void *cublasMemory) {
  return std::make_unique<GpuGraph>(kernels, cublasMemory);
}
