// `torch_xopt._runtime`. `_runtime.pyi` describes it.

#include "PythonHost.h"

using namespace xopt;
using namespace xopt::python;

namespace {
constexpr const char *kCapsuleName = "xopt.Program";
PyObject *misalignedError = nullptr;

struct Loaded {
  Program program;
  Object tensorType;
  const DLPackExchangeAPI &api;
};

/// Turns C++ exceptions into Python's.
template <Object (*Function)(PyObject *)>
PyObject *guarded(PyObject *module, PyObject *arguments) {
  try {
    return Function(arguments).release();
  } catch (const PythonError &) {
    return nullptr;
  } catch (const MisalignedError &error) {
    return PyErr_Format(misalignedError, "xopt: %s", error.what());
  } catch (const std::exception &error) {
    return PyErr_Format(PyExc_RuntimeError, "xopt: %s", error.what());
  }
}

template <typename T>
T &getPointee(PyObject *capsule, const char *name) {
  void *pointer = PyCapsule_GetPointer(capsule, name);
  if (!pointer)
    throw PythonError();
  return *static_cast<T *>(pointer);
}

Object load(PyObject *arguments) {
  const char *bundle = nullptr;
  int gpu = 0;
  PyObject *tensorType = nullptr;
  if (!PyArg_ParseTuple(arguments, "yiO!", &bundle, &gpu, &PyType_Type,
                        &tensorType))
    throw PythonError();
  Object capsule =
      own(PyObject_GetAttrString(tensorType, "__dlpack_c_exchange_api__"));
  auto &api =
      getPointee<DLPackExchangeAPI>(capsule.get(), "dlpack_exchange_api");
  return own(PyCapsule_New(
      new Loaded{Program(bundle, gpu), share(tensorType), api}, kCapsuleName,
      [](PyObject *self) { delete &getPointee<Loaded>(self, kCapsuleName); }));
}

Object run(PyObject *arguments) {
  PyObject *capsule = nullptr, *hostObject = nullptr, *list = nullptr;
  if (!PyArg_ParseTuple(arguments, "OOO!", &capsule, &hostObject, &PyList_Type,
                        &list))
    throw PythonError();
  auto &[program, tensorType, api] = getPointee<Loaded>(capsule, kCapsuleName);
  PythonHost host(hostObject,
                  reinterpret_cast<PyTypeObject *>(tensorType.get()), api,
                  program.getNumSlots());

  std::span<const ArgumentKind> kinds = program.getArgumentKinds();
  std::vector<Argument> values(PyList_Size(list));
  for (Py_ssize_t i = 0; values.size() == kinds.size() && i < std::ssize(kinds);
       ++i)
    values[i] = host.addArgument(i, kinds[i], share(PyList_GetItem(list, i)));

  DLDevice device = program.getDevice();
  void *stream = nullptr;
  if (device.device_type == kDLCUDA &&
      api.current_work_stream(device.device_type, device.device_id, &stream) !=
          0)
    throw PythonError();
  return host.toPython(program.run(values, stream, host));
}
} // namespace

// NOLINTNEXTLINE(*-identifier*): Python fixes the name.
PyMODINIT_FUNC PyInit__runtime() {
  static auto methods = std::to_array<PyMethodDef>({
      {"load", guarded<load>, METH_VARARGS, nullptr},
      {"run", guarded<run>, METH_VARARGS, nullptr},
      {},
  });
  static PyModuleDef definition{PyModuleDef_HEAD_INIT,
                                "torch_xopt._runtime",
                                nullptr,
                                -1,
                                methods.data(),
                                nullptr,
                                nullptr,
                                nullptr,
                                nullptr};
  Object module(PyModule_Create(&definition));
  misalignedError = PyErr_NewException("torch_xopt._runtime.MisalignedError",
                                       PyExc_RuntimeError, nullptr);
  if (!module || PyModule_AddObjectRef(module.get(), "MisalignedError",
                                       misalignedError) != 0)
    return nullptr;
  return module.release();
}
