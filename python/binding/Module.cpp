// `torch_xopt._runtime`. `_runtime.pyi` describes it.

#include "PythonHost.h"
#include "xopt/Runtime/Archive.h"

using namespace xopt;
using namespace xopt::python;

namespace {
constexpr const char *kCapsuleName = "xopt.Program";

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

std::string_view getBytes(PyObject *bytes) {
  char *data = nullptr;
  Py_ssize_t size = 0;
  if (PyBytes_AsStringAndSize(bytes, &data, &size) != 0)
    throw PythonError();
  return {data, static_cast<size_t>(size)};
}

Object toBytes(const std::string &bytes) {
  return own(PyBytes_FromStringAndSize(bytes.data(), std::ssize(bytes)));
}

Object load(PyObject *arguments) {
  static auto pool = std::make_shared<WorkspacePool>();
  int gpu = 0, recordsGraphs = 0;
  PyObject *plan = nullptr, *kernels = nullptr, *tensorType = nullptr;
  if (!PyArg_ParseTuple(arguments, "OOipO!", &plan, &kernels, &gpu,
                        &recordsGraphs, &PyType_Type, &tensorType))
    throw PythonError();
  Object capsule =
      own(PyObject_GetAttrString(tensorType, "__dlpack_c_exchange_api__"));
  auto &api =
      getPointee<DLPackExchangeAPI>(capsule.get(), "dlpack_exchange_api");
  return own(PyCapsule_New(
      new Loaded{Program(getBytes(plan), getBytes(kernels), gpu,
                         recordsGraphs ? pool : nullptr),
                 share(tensorType), api},
      kCapsuleName,
      [](PyObject *self) { delete &getPointee<Loaded>(self, kCapsuleName); }));
}

Object run(PyObject *arguments) {
  PyObject *capsule = nullptr, *hostObject = nullptr, *list = nullptr;
  if (!PyArg_ParseTuple(arguments, "OOO!", &capsule, &hostObject, &PyList_Type,
                        &list))
    throw PythonError();
  auto &[program, tensorType, api] = getPointee<Loaded>(capsule, kCapsuleName);
  DLDevice device = program.getDeviceId();
  PythonHost host(hostObject, list,
                  reinterpret_cast<PyTypeObject *>(tensorType.get()), api,
                  device, program.getNumSlots());

  std::span<const ArgumentKind> kinds = program.getArgumentKinds();
  std::vector<Argument> values(PyList_Size(list));
  for (Py_ssize_t i = 0; values.size() == kinds.size() && i < std::ssize(kinds);
       ++i)
    values[i] = host.addArgument(i, kinds[i], share(PyList_GetItem(list, i)));

  void *stream = nullptr;
  if (device.device_type == kDLCUDA &&
      api.current_work_stream(device.device_type, device.device_id, &stream) !=
          0)
    throw PythonError();
  // As an exception, this could not be told from one out of an opaque call.
  try {
    return host.toPython(program.run(values, stream, host));
  } catch (const MisalignedError &) {
    return share(Py_None);
  } catch (const ArgumentError &error) {
    return own(PyUnicode_FromFormat("xopt: %s", error.what()));
  }
}

Object getStatistics(PyObject *capsule) {
  auto [calls, recorded, replayed, patched, entry] =
      getPointee<Loaded>(capsule, kCapsuleName).program.getStatistics();
  return own(Py_BuildValue("lllll", calls, recorded, replayed, patched, entry));
}

Object createStream(PyObject *) {
  return own(PyLong_FromVoidPtr(createCaptureStream()));
}

Object pack(PyObject *tuple) {
  std::vector<std::string_view> parts(PyTuple_Size(tuple));
  for (Py_ssize_t i = 0; i < std::ssize(parts); ++i)
    parts[i] = getBytes(PyTuple_GetItem(tuple, i));
  return toBytes(packArchive(parts));
}

Object readParts(PyObject *path) {
  return toTuple(readArchive(getBytes(path)), toBytes);
}
} // namespace

// NOLINTNEXTLINE(*-identifier*): Python fixes the name.
PyMODINIT_FUNC PyInit__runtime() {
  static auto methods = std::to_array<PyMethodDef>({
      {"create_capture_stream", guarded<createStream>, METH_NOARGS, nullptr},
      {"load", guarded<load>, METH_VARARGS, nullptr},
      {"run", guarded<run>, METH_VARARGS, nullptr},
      {"get_statistics", guarded<getStatistics>, METH_O, nullptr},
      {"pack_archive", guarded<pack>, METH_VARARGS, nullptr},
      {"read_archive", guarded<readParts>, METH_O, nullptr},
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
  return PyModule_Create(&definition);
}
