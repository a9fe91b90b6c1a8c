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
};

/// A kernel's parameters are its buffers, tensor maps and scalars.
struct Launch {
  size_t kernel = 0;
  unsigned blocks = 0;
  std::vector<KernelParameter> buffers;
  std::vector<TensorMap> tensorMaps;
  std::vector<int64_t> scalars;
};

class Device {
public:
  virtual ~Device() = default;

  virtual DLDevice getId() const = 0;
  /// Runs `body`, which may launch kernels.
  virtual void activate(const std::function<void()> &body) = 0;
  /// Called on memory whose contents are unspecified.
  virtual void noteFresh(void *data, int64_t bytes) {}
  virtual void clear(void *data, int64_t bytes, void *stream) = 0;
  virtual void launch(const Launch &launch, void *stream) = 0;
};

/// A device refers to the plan, which must outlive it.
std::unique_ptr<Device>
createGpu(const Plan &plan, const std::filesystem::path &cubin, int index);
std::unique_ptr<Device> createEmulator(const Plan &plan,
                                       const std::filesystem::path &library);

struct Matrix {
  void *data;
  Shape shape;
};

/// `out` is row-major, and the others have a stride of 1 in a matrix dimension.
void multiplyWithCublas(void *handle, const Matrix &lhs, const Matrix &rhs,
                        const Matrix &out);

} // namespace xopt

#endif // XOPT_LIB_RUNTIME_DEVICE_H
