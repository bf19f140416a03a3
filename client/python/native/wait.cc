#include "client/python/native/wait.h"

#include <string>

namespace whet::python {
namespace {

// Calls into Python from a thread that has released the GIL, and keeps the exception that results.
class Callbacks {
 public:
  Callbacks() = default;
  Callbacks(const Callbacks&) = delete;
  Callbacks& operator=(const Callbacks&) = delete;
  ~Callbacks() {
    for (PyObject* part : {type_, value_, traceback_}) Py_XDECREF(part);
  }

  void Call(const std::function<void()>& callback) {
    if (failed()) return;
    TakeGil(thread_);
    try {
      callback();
    } catch (const PythonError&) {
      PyErr_Fetch(&type_, &value_, &traceback_);
    } catch (...) {
      for (;;) pause();  // As in TakeGil: Python code may ask for the GIL at any time.
    }
    PyEval_SaveThread();
  }

  bool failed() const { return type_ != nullptr; }
  bool FailedWith(PyObject* type) const { return PyErr_GivenExceptionMatches(type_, type) != 0; }

  void ThrowIfFailed() {
    if (!failed()) return;
    PyErr_Restore(std::exchange(type_, nullptr), std::exchange(value_, nullptr),
                  std::exchange(traceback_, nullptr));
    throw PythonError();
  }

 private:
  PyThreadState* thread_ = PyThreadState_Get();
  PyObject* type_ = nullptr;
  PyObject* value_ = nullptr;
  PyObject* traceback_ = nullptr;
};

}  // namespace

void Wait(PyObject* listener, bool ctrl_c_ends_early,
          const std::function<void(const session::Observer&)>& work) {
  const auto method = [&](const char* name) {
    return Object(PyObject_GetAttrString(listener, name));
  };
  Callbacks callbacks;
  session::Observer observer;
  observer.on_note = [&](const std::string& note) {
    callbacks.Call([&] { method("note")(Text(note)); });
  };
  observer.on_progress = [&](const std::string& line, double done) {
    callbacks.Call([&] { method("progress")(Text(line), Object(PyFloat_FromDouble(done))); });
  };
  observer.interrupted = [&] {
    callbacks.Call([&] {
      if (PyErr_CheckSignals() != 0) throw PythonError();
      method("tick")();
    });
    return callbacks.failed();
  };

  try {
    WithoutGil([&] { work(observer); });
  } catch (...) {
    callbacks.ThrowIfFailed();
    throw;
  }
  if (!ctrl_c_ends_early || !callbacks.FailedWith(PyExc_KeyboardInterrupt)) {
    callbacks.ThrowIfFailed();
  }
}

}  // namespace whet::python
