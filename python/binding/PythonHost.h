#ifndef XOPT_PYTHON_BINDING_PYTHONHOST_H
#define XOPT_PYTHON_BINDING_PYTHONHOST_H

#include "Object.h"
#include "xopt/Runtime/Runtime.h"

namespace xopt::python {

/// Holds the tensors of one call, and passes requests on to a
/// `torch_xopt.host.Host`.
class PythonHost : public Host {
public:
  PythonHost(PyObject *host, PyObject *arguments, PyTypeObject *tensorType,
             const DLPackExchangeAPI &api, DLDevice device, size_t numSlots)
      : host(host), arguments(arguments), tensorType(tensorType), api(api),
        device(device), slots(numSlots) {}

  Argument addArgument(Slot slot, ArgumentKind kind, Object object);
  Object toPython(std::span<const Operand> operands);

  void *allocate(Slot slot, const Shape &shape) override;
  void release(Slot slot) override;
  std::shared_ptr<void> reserve(int64_t bytes) override;
  void call(int64_t id, std::span<const Operand> operands,
            std::span<Result> results) override;
  void callInto(int64_t id, std::span<const Buffer> buffers) override;
  std::unique_ptr<Recording> record(int64_t id,
                                    std::span<const Buffer> buffers) override;
  void matmul(std::span<const Buffer> buffers) override;
  void *getBlasHandle() override;

private:
  DLTensor describe(PyObject *tensor);
  void *getData(PyObject *tensor);
  /// Tensors that do not own their memory.
  Object borrow(std::span<const Buffer> buffers);

  PyObject *host;
  /// The caller's list, from which released arguments are taken.
  PyObject *arguments;
  PyTypeObject *tensorType;
  const DLPackExchangeAPI &api;
  DLDevice device;
  std::vector<Object> slots;
};

} // namespace xopt::python

#endif // XOPT_PYTHON_BINDING_PYTHONHOST_H
