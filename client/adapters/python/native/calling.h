// How the module's functions call the library: handles as capsules, the GIL, and errors.
#pragma once

#include <Python.h>

#include <bit>
#include <string>

#include "client/adapters/python/native/member.h"

namespace qr::python {

inline constexpr const char* kMemberName = "qreduce.member";

template <class T>
PyObject* wrap(std::shared_ptr<T> held, const char* name) {
  return PyCapsule_New(new std::shared_ptr(std::move(held)), name, [](PyObject* capsule) {
    delete static_cast<std::shared_ptr<T>*>(
        PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule)));
  });
}

template <class T>
std::shared_ptr<T> unwrap(PyObject* capsule, const char* name) {
  const auto* const held = static_cast<std::shared_ptr<T>*>(PyCapsule_GetPointer(capsule, name));
  return held != nullptr ? *held : nullptr;
}

inline PyObject* raise(qr_status status, const std::string& message) {
  PyObject* const errors = PyImport_ImportModule("qreduce._errors");
  if (errors == nullptr) return nullptr;
  Py_XDECREF(PyObject_CallMethod(errors, "raise_for", "iy", status, message.c_str()));
  Py_DECREF(errors);
  return nullptr;
}

// An exception that a signal handler raised takes precedence over the abort that it caused.
inline bool succeeded(qr_status status) {
  if (status != QR_OK && PyErr_Occurred() == nullptr) raise(status, qr_last_error());
  return PyErr_Occurred() == nullptr;
}

inline PyObject* none_if(bool is_well) { return is_well ? Py_NewRef(Py_None) : nullptr; }

template <class Call>
bool without_gil(Call call) {
  PyThreadState* const state = PyEval_SaveThread();
  const qr_status status = call();
  PyEval_RestoreThread(state);
  return succeeded(status);
}

template <class Call>
bool in_turn(PyObject* capsule, Call call) {
  const auto member = unwrap<Member>(capsule, kMemberName);
  if (!member) return false;
  if (member->is_busy_here()) {
    return raise(QR_INVALID_ARGUMENT, "a signal handler can only abort a waiting communicator");
  }
  return without_gil([&] { return member->in_turn([&] { return call(*member); }); });
}

template <class T>
T as(uint64_t word) {
  if constexpr (std::is_pointer_v<T>) {
    return std::bit_cast<T>(word);
  } else {
    return static_cast<T>(word);
  }
}

}  // namespace qr::python
