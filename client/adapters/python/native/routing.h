// The module's functions for messages and experts, as _native.pyi declares them.
#pragma once

#include <Python.h>

namespace qr::python {

PyObject* send_recv(PyObject* module, PyObject* arguments);
PyObject* start(PyObject* module, PyObject* arguments);
PyObject* test(PyObject* module, PyObject* request);
PyObject* wait(PyObject* module, PyObject* request);

PyObject* make_experts(PyObject* module, PyObject* arguments);
PyObject* dispatch(PyObject* module, PyObject* arguments);
PyObject* combine(PyObject* module, PyObject* arguments);

}  // namespace qr::python
