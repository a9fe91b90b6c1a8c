// Runs what `xopt --emit=bundle` wrote. The runtime links neither LLVM nor
// PyTorch: memory and opaque calls come from a `Host`.

#ifndef XOPT_RUNTIME_RUNTIME_H
#define XOPT_RUNTIME_RUNTIME_H

#include <dlpack/dlpack.h>

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <vector>

namespace xopt {

struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// An argument lacks the alignment that the program was compiled for. Nothing
/// has run yet.
struct MisalignedError : Error {
  using Error::Error;
};

enum class ArgumentKind : uint8_t { Tensor, Integer, Object };

/// Only the member for the argument's kind is read.
struct Argument {
  DLTensor tensor;
  int64_t integer;
};

struct Shape {
  /// The element type, as MLIR spells it.
  const char *type;
  std::vector<int64_t> sizes, strides;
};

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

/// Its functions may throw.
class Host {
public:
  virtual ~Host() = default;

  virtual void *allocate(Slot slot, const Shape &shape) = 0;
  virtual void release(Slot slot) = 0;
  virtual void call(int64_t id, std::span<const Operand> operands,
                    std::span<Result> results) = 0;
  /// On the emulator: multiplies the first two operands into the third.
  virtual void matmul(std::span<const Operand> operands) = 0;
  /// On a GPU: a cuBLAS handle that is set to the call's stream.
  virtual void *getBlasHandle() = 0;
};

struct Plan;
class Device;

class Program {
public:
  /// `gpu` is the CUDA device, unless the bundle is for the emulator.
  Program(const std::filesystem::path &bundle, int gpu);
  ~Program();

  std::span<const ArgumentKind> getArgumentKinds() const;
  size_t getNumSlots() const;
  DLDevice getDevice() const;

  /// Checks the arguments, enqueues every step on `stream`, and returns the
  /// results. Calls may overlap.
  std::vector<Operand> run(std::span<const Argument> arguments, void *stream,
                           Host &host) const;

private:
  std::unique_ptr<Plan> plan;
  std::unique_ptr<Device> device;
};

} // namespace xopt

#endif // XOPT_RUNTIME_RUNTIME_H
