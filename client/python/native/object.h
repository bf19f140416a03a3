// Python's objects, errors and lock, as C++ sees them. Only the limited API is used, so one build
// serves every later Python.
#pragma once

#include <Python.h>
#include <unistd.h>

#include <exception>
#include <string_view>
#include <utility>

namespace whet::python {

// Thrown where a call has failed, and has left its exception with the interpreter.
struct PythonError {};

// Owns one reference. REQUIRES: the GIL, also to be destroyed.
class Object {
 public:
  Object() = default;
  // Takes what a call returned: a new reference, or null for a failure.
  explicit Object(PyObject* result) : object_(result) {
    if (result == nullptr) throw PythonError();
  }
  static Object Borrow(PyObject* object) { return Object(Py_NewRef(object)); }

  Object(Object&& other) noexcept : object_(other.Release()) {}
  Object& operator=(Object&& other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Object() { Py_XDECREF(object_); }

  PyObject* get() const { return object_; }
  PyObject* Release() { return std::exchange(object_, nullptr); }

  Object Attribute(const Object& name) const { return Object(PyObject_GetAttr(get(), name.get())); }
  template <typename... Objects>
  Object operator()(const Objects&... arguments) const {
    return Object(PyObject_CallFunctionObjArgs(get(), arguments.get()..., nullptr));
  }

 private:
  PyObject* object_ = nullptr;
};

inline Object Text(std::string_view text) {
  return Object(PyUnicode_DecodeUTF8(text.data(), text.size(), "replace"));
}

// For an attribute that is looked up often.
inline Object Name(const char* name) { return Object(PyUnicode_InternFromString(name)); }

// Python ends a daemon thread that asks for the GIL during shutdown, by unwinding its stack. The
// destructors on the way would use the interpreter without the GIL, so the thread stays here
// instead, as it does of itself from Python 3.14 on.
inline void TakeGil(PyThreadState* thread) {
  try {
    PyEval_RestoreThread(thread);
  } catch (...) {
    for (;;) pause();
  }
}

template <typename Function>
void WithoutGil(const Function& function) {
  std::exception_ptr failure;
  PyThreadState* thread = PyEval_SaveThread();
  try {
    function();
  } catch (...) {
    failure = std::current_exception();
  }
  TakeGil(thread);
  if (failure) std::rethrow_exception(failure);
}

}  // namespace whet::python
