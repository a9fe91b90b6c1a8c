#include "PythonHost.h"

using namespace xopt;
using namespace xopt::python;

static Object toIntegers(std::span<const int64_t> values) {
  return toTuple(values,
                 [](int64_t value) { return own(PyLong_FromLongLong(value)); });
}

static Object toShape(const Shape &shape) {
  return own(Py_BuildValue("sOO", shape.type->name,
                           toIntegers(shape.sizes).get(),
                           toIntegers(shape.strides).get()));
}

DLTensor PythonHost::describe(PyObject *tensor) {
  DLTensor described;
  if (!PyObject_TypeCheck(tensor, tensorType)) {
    PyErr_Format(PyExc_TypeError, "expected a tensor, found %R",
                 Py_TYPE(tensor));
    throw PythonError();
  }
  if (api.dltensor_from_py_object_no_sync(tensor, &described) != 0)
    throw PythonError();
  return described;
}

void *PythonHost::getData(PyObject *tensor) {
  DLTensor described = describe(tensor);
  return static_cast<char *>(described.data) + described.byte_offset;
}

Object PythonHost::borrow(std::span<const Buffer> buffers) {
  return toTuple(buffers, [&](const Buffer &buffer) {
    void *tensor = nullptr;
    if (api.managed_tensor_to_py_object_no_sync(
            toDLPack(buffer, device, nullptr), &tensor) != 0)
      throw PythonError();
    return own(static_cast<PyObject *>(tensor));
  });
}

Argument PythonHost::addArgument(Slot slot, ArgumentKind kind, Object object) {
  slots[slot] = std::move(object);
  Argument argument{};
  if (kind == ArgumentKind::Tensor) {
    try {
      argument.tensor = describe(slots[slot].get());
    } catch (const PythonError &) {
      // It is then on no device, and the runtime refuses it by name.
      PyErr_Clear();
    }
  }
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
  return getData(slots[slot].get());
}

void PythonHost::release(Slot slot) {
  slots[slot].reset();
  if (auto index = static_cast<Py_ssize_t>(slot);
      index < PyList_Size(arguments))
    PyList_SetItem(arguments, index, share(Py_None).release());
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
      result.data = getData(slots[result.slot].get());
  }
}

std::shared_ptr<void> PythonHost::reserve(int64_t bytes) {
  std::shared_ptr<PyObject> tensor = own(
      PyObject_CallMethod(host, "reserve", "L", static_cast<long long>(bytes)));
  return {tensor, getData(tensor.get())};
}

void PythonHost::callInto(int64_t id, std::span<const Buffer> buffers) {
  own(PyObject_CallMethod(host, "call_into", "LO", static_cast<long long>(id),
                          borrow(buffers).get()));
}

namespace {
/// A `torch.cuda.CUDAGraph`, or on the emulator a function.
struct PythonRecording : Recording {
  explicit PythonRecording(Object object) : object(std::move(object)) {}

  void *getGraph() override {
    return PyLong_AsVoidPtr(
        own(PyObject_CallMethod(object.get(), "raw_cuda_graph", nullptr))
            .get());
  }
  void replay() override { own(PyObject_CallNoArgs(object.get())); }

  Object object;
};
} // namespace

std::unique_ptr<Recording> PythonHost::record(int64_t id,
                                              std::span<const Buffer> buffers) {
  Object object = own(PyObject_CallMethod(
      host, "record", "LO", static_cast<long long>(id), borrow(buffers).get()));
  if (object.get() == Py_None)
    return nullptr;
  return std::make_unique<PythonRecording>(std::move(object));
}

void PythonHost::matmul(std::span<const Buffer> buffers) {
  own(PyObject_CallMethod(host, "matmul", "O", borrow(buffers).get()));
}

void *PythonHost::getBlasHandle() {
  return PyLong_AsVoidPtr(
      own(PyObject_CallMethod(host, "blas_handle", nullptr)).get());
}
