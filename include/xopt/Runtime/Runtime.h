// Runs what `xopt --emit=bundle` wrote. The runtime links neither LLVM nor
// PyTorch: memory and opaque calls come from a `Host`.

#ifndef XOPT_RUNTIME_RUNTIME_H
#define XOPT_RUNTIME_RUNTIME_H

#include <dlpack/dlpack.h>

#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <stdexcept>
#include <vector>

namespace xopt {

struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// An argument is not what the program was compiled for. Nothing has run yet.
struct ArgumentError : Error {
  using Error::Error;
};

/// All that it lacks may be alignment.
struct MisalignedError : ArgumentError {
  using ArgumentError::ArgumentError;
};

enum class ArgumentKind : uint8_t { Tensor, Integer, Object };

/// Only the member for the argument's kind is read.
struct Argument {
  DLTensor tensor;
  int64_t integer;
};

struct ElementType {
  /// As MLIR spells it.
  const char *name;
  DLDataType dlpack;

  int64_t getBytes() const { return dlpack.bits / 8; }
};

struct Shape {
  /// From the start of the first element to the end of the last.
  int64_t getSpanBytes() const;

  const ElementType *type;
  std::vector<int64_t> sizes, strides;
};

/// Memory that someone else keeps alive.
struct Buffer {
  void *data;
  Shape shape;
};

/// The buffer as a tensor that holds `owner` until it is deleted.
DLManagedTensorVersioned *toDLPack(Buffer buffer, DLDevice device,
                                   std::shared_ptr<void> owner);

/// Names something that the host holds during a call. The arguments come first.
using Slot = size_t;

/// What is in `slot` or, if there is a `view`, part of its memory.
struct Operand {
  Slot slot;
  std::optional<Shape> view;
  int64_t byteOffset = 0;
};

/// A result of an opaque call. For a tensor, the host sets `data`, which must
/// have the shape and be aligned to 16 bytes.
struct Result {
  Slot slot;
  std::optional<Shape> shape;
  void *data = nullptr;
};

/// A capturable call, recorded on fixed addresses.
class Recording {
public:
  virtual ~Recording() = default;

  /// On a GPU: its `CUgraph`.
  virtual void *getGraph() = 0;
  /// On the emulator.
  virtual void replay() = 0;
};

/// Serves one call. Its functions may throw.
class Host {
public:
  virtual ~Host() = default;

  /// Memory is for use on the call's stream, and is freed in that stream's
  /// order. What `reserve` gives may outlive the call and the host.
  virtual void *allocate(Slot slot, const Shape &shape) = 0;
  virtual void release(Slot slot) = 0;
  virtual std::shared_ptr<void> reserve(int64_t bytes) = 0;

  virtual void call(int64_t id, std::span<const Operand> operands,
                    std::span<Result> results) = 0;
  /// A capturable call. The last buffers take its results.
  virtual void callInto(int64_t id, std::span<const Buffer> buffers) = 0;
  /// Records one without running it, or declines with null.
  virtual std::unique_ptr<Recording>
  record(int64_t id, std::span<const Buffer> buffers) = 0;

  /// On the emulator: multiplies the first two buffers into the third.
  virtual void matmul(std::span<const Buffer> buffers) = 0;
  /// On a GPU: a cuBLAS handle that is set to the call's stream.
  virtual void *getBlasHandle() = 0;
};

/// A `CUstream` in the current context that waits for no other, so that
/// capturing it disturbs none.
void *createCaptureStream();

struct Workspace;

/// Graphs need intermediate values to keep their addresses. Those are dead
/// between calls, so the programs of a pool share one workspace for each
/// stream. A call that overlaps another gets a further one.
class WorkspacePool {
public:
  /// Returns one that is marked as busy.
  std::shared_ptr<Workspace> acquire(int device, uint64_t stream);

private:
  std::mutex mutex;
  std::vector<std::weak_ptr<Workspace>> workspaces;
};

/// Counts of what a program's calls did.
struct Statistics {
  int64_t calls, graphsRecorded, graphsReplayed, nodesPatched;
  /// Of the latest call: its entry, where 0 is the dynamic one.
  int64_t entry;
};

struct Plan;
class Device;
class Sessions;

class Program {
public:
  /// `plan` and `kernels` are the contents of a bundle's files. `gpu` is the
  /// CUDA device, unless the bundle is for the emulator. Without a `pool`, the
  /// program records no graphs.
  Program(std::string_view plan, std::string_view kernels, int gpu,
          std::shared_ptr<WorkspacePool> pool);
  ~Program();

  std::span<const ArgumentKind> getArgumentKinds() const;
  size_t getNumSlots() const;
  Device &getDevice() const { return *device; }
  DLDevice getDeviceId() const;
  Statistics getStatistics() const;

  /// Checks the arguments, enqueues every step on `stream`, and returns the
  /// results. Calls may overlap.
  std::vector<Operand> run(std::span<const Argument> arguments, void *stream,
                           Host &host) const;

private:
  std::unique_ptr<Plan> plan;
  std::unique_ptr<Device> device;
  std::unique_ptr<Sessions> sessions;
};

} // namespace xopt

#endif // XOPT_RUNTIME_RUNTIME_H
