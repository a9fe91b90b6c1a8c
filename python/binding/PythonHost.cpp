#include "PythonHost.h"

using namespace xopt;
using namespace xopt::python;

static Object toIntegers(std::span<const int64_t> values) {
  return toTuple(values,
                 [](int64_t value) { return own(PyLong_FromLongLong(value)); });
}

static Object toShape(const Shape &shape) {
  return own(Py_BuildValue("sOO", shape.type, toIntegers(shape.sizes).get(),
                           toIntegers(shape.strides).get()));
}

DLTensor PythonHost::describe(Slot slot) {
  PyObject *object = slots[slot].get();
  if (!PyObject_TypeCheck(object, tensorType)) {
    PyErr_Format(PyExc_TypeError,
                 "expected argument %zu to be a tensor, found %R", slot,
                 Py_TYPE(object));
    throw PythonError();
  }
  DLTensor tensor;
  if (api.dltensor_from_py_object_no_sync(object, &tensor) != 0)
    throw PythonError();
  return tensor;
}

void *PythonHost::getData(Slot slot) {
  DLTensor tensor = describe(slot);
  return static_cast<char *>(tensor.data) + tensor.byte_offset;
}

Argument PythonHost::addArgument(Slot slot, ArgumentKind kind, Object object) {
  slots[slot] = std::move(object);
  Argument argument{};
  if (kind == ArgumentKind::Tensor)
    argument.tensor = describe(slot);
  if (kind == ArgumentKind::Integer) {
    argument.integer = PyLong_AsLongLong(slots[slot].get());
    if (PyErr_Occurred())
      throw PythonError();
  }
  return argument;
}

Object PythonHost::toPython(std::span<const Operand> operands) {
  return toTuple(operands, [&](const Operand &operand) {
    PyObject *whole = slots[operand.slot].get();
    if (!operand.view)
      return share(whole);
    return own(PyObject_CallMethod(host, "view", "OLO", whole,
                                   static_cast<long long>(operand.byteOffset),
                                   toShape(*operand.view).get()));
  });
}

void *PythonHost::allocate(Slot slot, const Shape &shape) {
  slots[slot] =
      own(PyObject_CallMethod(host, "allocate", "(O)", toShape(shape).get()));
  return getData(slot);
}

void PythonHost::call(int64_t id, std::span<const Operand> operands,
                      std::span<Result> results) {
  Object shapes = toTuple(results, [](const Result &result) {
    return result.shape ? toShape(*result.shape) : share(Py_None);
  });
  Object values =
      own(PyObject_CallMethod(host, "call", "LOO", static_cast<long long>(id),
                              toPython(operands).get(), shapes.get()));
  Py_ssize_t index = 0;
  for (Result &result : results) {
    slots[result.slot] = own(PySequence_GetItem(values.get(), index++));
    if (result.shape)
      result.data = getData(result.slot);
  }
}

void PythonHost::matmul(std::span<const Operand> operands) {
  own(PyObject_CallMethod(host, "matmul", "O", toPython(operands).get()));
}

void *PythonHost::getBlasHandle() {
  return PyLong_AsVoidPtr(
      own(PyObject_CallMethod(host, "blas_handle", nullptr)).get());
}
