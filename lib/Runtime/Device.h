// Where kernels run: a GPU, or the emulator.

#ifndef XOPT_LIB_RUNTIME_DEVICE_H
#define XOPT_LIB_RUNTIME_DEVICE_H

#include "Plan.h"
#include "xopt/Runtime/EmulatorABI.h"

#include <functional>

namespace xopt {

/// A `#plan.tensor_map`, evaluated.
struct TensorMap {
  char *data;
  std::vector<int64_t> sizes, strides, box;

  bool operator==(const TensorMap &) const = default;
};

/// A kernel's parameters are its buffers, tensor maps and scalars.
struct Launch {
  size_t kernel = 0;
  unsigned blocks = 0;
  std::vector<KernelParameter> buffers;
  std::vector<TensorMap> tensorMaps;
  std::vector<int64_t> scalars;
  /// The work before it is a launch of the same call, which it may overlap.
  bool overlaps = false;

  bool operator==(const Launch &) const = default;
};

/// Takes work, which runs in order.
class Queue {
public:
  virtual ~Queue() = default;

  virtual void launch(const Launch &launch) = 0;
  virtual void clear(void *data, int64_t bytes) = 0;
  /// The third is row-major, and the others have a stride of 1 in a matrix
  /// dimension.
  virtual void multiply(std::span<const Buffer> buffers, Host &host) = 0;
};

/// A queue whose work is kept, with its arguments as they were, instead of run.
/// Each piece of work is a node.
class Graph : public Queue {
public:
  virtual void add(std::unique_ptr<Recording> recording) = 0;
  /// Called once, after the last node and before the functions below.
  virtual void finish() = 0;

  /// Gives a launch other arguments, from the next run on.
  virtual void patch(size_t node, const Launch &launch) = 0;
  virtual void run(void *stream, Host &host) = 0;
};

class Device {
public:
  virtual ~Device() = default;

  virtual DLDevice getId() const = 0;
  /// Runs `body`, which may use the functions below.
  virtual void activate(const std::function<void()> &body) = 0;
  /// Called on memory whose contents are unspecified.
  virtual void noteFresh(void *data, int64_t bytes) {}
  /// Waits for the copy.
  virtual void upload(void *dest, std::string_view bytes) = 0;

  /// A number that no other stream ever has, or none while the stream is being
  /// captured.
  virtual std::optional<uint64_t> identify(void *stream) = 0;
  virtual std::unique_ptr<Queue> open(void *stream) = 0;

  /// What the products of a graph need.
  virtual int64_t getLibraryBytes() const { return 0; }
  /// The setting, such as TF32, that they keep from when they were recorded.
  virtual int getLibraryMode(Host &host) const { return 0; }
  virtual std::unique_ptr<Graph> createGraph(void *libraryMemory) = 0;
};

/// A device refers to the plan, which must outlive it.
std::unique_ptr<Device> createGpu(const Plan &plan, std::string_view cubin,
                                  int index);
std::unique_ptr<Device> createEmulator(const Plan &plan,
                                       std::string_view library);

} // namespace xopt

#endif // XOPT_LIB_RUNTIME_DEVICE_H
