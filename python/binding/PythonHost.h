#ifndef XOPT_PYTHON_BINDING_PYTHONHOST_H
#define XOPT_PYTHON_BINDING_PYTHONHOST_H

#include "Object.h"
#include "xopt/Runtime/Runtime.h"

namespace xopt::python {

/// Holds the tensors of one call, and passes requests on to a
/// `torch_xopt.host.Host`.
class PythonHost : public Host {
public:
  PythonHost(PyObject *host, PyTypeObject *tensorType,
             const DLPackExchangeAPI &api, size_t numSlots)
      : host(host), tensorType(tensorType), api(api), slots(numSlots) {}

  Argument addArgument(Slot slot, ArgumentKind kind, Object object);
  Object toPython(std::span<const Operand> operands);

  void *allocate(Slot slot, const Shape &shape) override;
  void release(Slot slot) override { slots[slot].reset(); }
  void call(int64_t id, std::span<const Operand> operands,
            std::span<Result> results) override;
  void matmul(std::span<const Operand> operands) override;
  void *getBlasHandle() override;

private:
  DLTensor describe(Slot slot);
  void *getData(Slot slot);

  PyObject *host;
  PyTypeObject *tensorType;
  const DLPackExchangeAPI &api;
  std::vector<Object> slots;
};

} // namespace xopt::python

#endif // XOPT_PYTHON_BINDING_PYTHONHOST_H
