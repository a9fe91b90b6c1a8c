// Owned references. Binding libraries need Python 3.12 for the limited API.

#ifndef XOPT_PYTHON_BINDING_OBJECT_H
#define XOPT_PYTHON_BINDING_OBJECT_H

#include <Python.h>

#include <memory>

namespace xopt::python {

/// Thrown when a Python exception is already set.
struct PythonError {};

struct Release {
  void operator()(PyObject *object) const { Py_DecRef(object); }
};
using Object = std::unique_ptr<PyObject, Release>;

/// Takes a new reference, which is null after an error.
inline Object own(PyObject *object) {
  if (!object)
    throw PythonError();
  return Object(object);
}

inline Object share(PyObject *object) { return own(Py_XNewRef(object)); }

template <typename Range, typename Convert>
Object toTuple(const Range &range, Convert convert) {
  Object tuple = own(PyTuple_New(std::ssize(range)));
  Py_ssize_t index = 0;
  for (const auto &item : range)
    PyTuple_SetItem(tuple.get(), index++, convert(item).release());
  return tuple;
}

} // namespace xopt::python

#endif // XOPT_PYTHON_BINDING_OBJECT_H
