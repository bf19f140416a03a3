// The module whet._native, which client/python/whet/_native.pyi describes. It does only what a run
// needs to be quick: all that is unusual about a call is put right in Python.

#include <memory>
#include <new>
#include <optional>
#include <vector>

#include "client/python/native/arrays.h"
#include "client/python/native/wait.h"
#include "client/session/session.h"

namespace whet::python {
namespace {

struct Port {
  Object name;
  Object dtype;
};

std::vector<Port> PortsOf(const std::vector<session::TensorInfo>& tensors, const Object& dtype_of) {
  std::vector<Port> ports;
  ports.reserve(tensors.size());
  for (const session::TensorInfo& tensor : tensors) {
    ports.push_back({Text(tensor.name), dtype_of(Object(PyLong_FromLong(tensor.type)))});
  }
  return ports;
}

Object DtypesByName(const std::vector<Port>& ports) {
  Object list(PyList_New(std::ssize(ports)));
  for (size_t i = 0; i < ports.size(); ++i) {
    Object pair(PyTuple_Pack(2, ports[i].name.get(), ports[i].dtype.get()));
    PyList_SetItem(list.get(), i, pair.Release());
  }
  return list;
}

class Session {
 public:
  Session(std::unique_ptr<session::Session> session, const Object& dtype_of)
      : session_(std::move(session)),
        inputs_(PortsOf(session_->inputs(), dtype_of)),
        outputs_(PortsOf(session_->outputs(), dtype_of)) {}

  Object Inputs() const { return DtypesByName(inputs_); }
  Object Outputs() const { return DtypesByName(outputs_); }
  Object Declarations() const { return Text(session_->declarations()); }
  Object Describe() const { return Text(session_->Describe()); }

  Object Run(PyObject* feed, PyObject* buffers, PyObject* listener) const {
    if (!PyDict_CheckExact(feed) || PyDict_Size(feed) != std::ssize(inputs_)) {
      return Object::Borrow(Py_None);
    }
    // Another thread may change the dict once the GIL is released.
    std::vector<Object> held(inputs_.size());
    std::vector<whet_tensor> inputs(inputs_.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      inputs[i].struct_size = sizeof(whet_tensor);
      inputs[i].type = session_->inputs()[i].type;
      PyObject* value = PyDict_GetItem(feed, inputs_[i].name.get());
      if (value != nullptr) held[i] = arrays_.Read(value, inputs_[i].dtype, inputs[i]);
      if (held[i].get() == nullptr) return Object::Borrow(Py_None);
    }

    std::optional<session::Call> call = session_->TryBegin(inputs);
    if (!call) {
      if (listener == Py_None) return Object::Borrow(Py_None);
      Wait(listener, /*ctrl_c_ends_early=*/false, [&](const session::Observer& observer) {
        call.emplace(session_->Begin(inputs, observer));
      });
    }
    Object results(PyList_New(std::ssize(outputs_)));
    const auto provide = [&](size_t i, whet_tensor& tensor) {
      PyObject* buffer =
          PyDict_CheckExact(buffers) ? PyDict_GetItem(buffers, outputs_[i].name.get()) : nullptr;
      PyList_SetItem(results.get(), i,
                     arrays_.Provide(buffer, outputs_[i].dtype, tensor).Release());
    };
    const std::vector<session::TensorInfo>& outputs = session_->outputs();
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!outputs[i].sized_by_run) provide(i, call->outputs()[i]);
    }
    WithoutGil([&] { call->Run(); });
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!outputs[i].sized_by_run) continue;
      whet_tensor tensor = call->outputs()[i];
      provide(i, tensor);
      call->Fetch(i, tensor.data);
    }
    return results;
  }

  Object Tune(double seconds, PyObject* listener) const {
    std::string report;
    Wait(listener, /*ctrl_c_ends_early=*/true, [&](const session::Observer& observer) {
      report = session_->Tune(std::chrono::duration<double>(seconds), observer);
    });
    return Text(report);
  }

 private:
  std::unique_ptr<session::Session> session_;
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
  Arrays arrays_;
};

struct SessionObject {
  PyObject base;
  Session* session;
};

const Session& SessionOf(PyObject* self) {
  return *reinterpret_cast<SessionObject*>(self)->session;
}

const char* KindName(session::Error::Kind kind) {
  if (kind == session::Error::Kind::kBadInput) return "bad input";
  return kind == session::Error::Kind::kRefused ? "refused" : "failed";
}

void Raise(const session::Error& error) {
  const Object errors(PyImport_ImportModule("whet._errors"));
  const Object exception = errors.Attribute(Name("from_native"))(
      Text(KindName(error.kind())), Object(PyLong_FromLong(error.code())), Text(error.what()));
  PyErr_SetObject(reinterpret_cast<PyObject*>(Py_TYPE(exception.get())), exception.get());
}

// Gives Python the result of `function`, or its exception.
template <typename Function>
PyObject* Guarded(const Function& function) {
  try {
    try {
      return function().Release();
    } catch (const session::Error& error) {
      Raise(error);
    } catch (const std::bad_alloc&) {
      PyErr_NoMemory();
    } catch (const std::exception& error) {
      Raise(session::Error(session::Error::Kind::kFailed, error.what()));
    }
  } catch (const PythonError&) {
    return nullptr;
  }
  return nullptr;
}

std::vector<std::string> StringsOf(PyObject* list) {
  std::vector<std::string> strings;
  for (Py_ssize_t i = 0; i < PyList_Size(list); ++i) {
    char* text = nullptr;
    if (PyBytes_AsStringAndSize(PyList_GetItem(list, i), &text, nullptr) != 0) throw PythonError();
    strings.emplace_back(text);
  }
  return strings;
}

session::Source SourceOf(const char* path, PyObject* content) {
  if (content == Py_None) return std::filesystem::path(path);
  char* data = nullptr;
  Py_ssize_t size = 0;
  if (PyBytes_AsStringAndSize(content, &data, &size) != 0) throw PythonError();
  return session::MemoryModel{.model = {"model.onnx", {std::as_bytes(std::span(data, size))}},
                              .data_folder = path};
}

PyObject* New(PyTypeObject* type, PyObject* arguments, PyObject* /*keywords*/) {
  return Guarded([&] {
    const char *path = nullptr, *db = nullptr, *server = nullptr, *backends = "";
    PyObject *content = nullptr, *dims = nullptr, *dtype_of = nullptr, *listener = nullptr;
    int threads = 0, tune_misses = 0;
    if (PyArg_ParseTuple(arguments, "yOiO!yypOO|y", &path, &content, &threads, &PyList_Type, &dims,
                         &db, &server, &tune_misses, &dtype_of, &listener, &backends) == 0) {
      throw PythonError();
    }
    const session::Source source = SourceOf(path, content);
    const session::Options options = {.threads = threads,
                                      .dims = StringsOf(dims),
                                      .backends = backends,
                                      .db = db,
                                      .server = server,
                                      .tune_misses = tune_misses != 0};
    std::unique_ptr<session::Session> loaded;
    Wait(listener, /*ctrl_c_ends_early=*/false, [&](const session::Observer& observer) {
      loaded = std::make_unique<session::Session>(source, options, observer);
    });
    Object self(PyType_GenericAlloc(type, 0));
    reinterpret_cast<SessionObject*>(self.get())->session =
        new Session(std::move(loaded), Object::Borrow(dtype_of));
    return self;
  });
}

void Delete(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  delete reinterpret_cast<SessionObject*>(self)->session;
  PyObject_Free(self);
  Py_DECREF(type);
}

template <Object (Session::*kGetter)() const>
PyObject* Get(PyObject* self, PyObject* /*arguments*/) {
  return Guarded([&] { return (SessionOf(self).*kGetter)(); });
}

PyObject* Run(PyObject* self, PyObject* const* arguments, Py_ssize_t count) {
  if (count != 3) return PyErr_Format(PyExc_TypeError, "run takes three arguments");
  return Guarded([&] { return SessionOf(self).Run(arguments[0], arguments[1], arguments[2]); });
}

PyObject* Tune(PyObject* self, PyObject* arguments) {
  double seconds = 0;
  PyObject* listener = nullptr;
  if (PyArg_ParseTuple(arguments, "dO", &seconds, &listener) == 0) return nullptr;
  return Guarded([&] { return SessionOf(self).Tune(seconds, listener); });
}

Object CreateModule() {
  static PyMethodDef methods[] = {
      {"inputs", Get<&Session::Inputs>, METH_NOARGS},
      {"outputs", Get<&Session::Outputs>, METH_NOARGS},
      {"declarations", Get<&Session::Declarations>, METH_NOARGS},
      {"describe", Get<&Session::Describe>, METH_NOARGS},
      {"run", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(Run)), METH_FASTCALL},
      {"tune", Tune, METH_VARARGS},
      {}};
  static PyType_Slot slots[] = {{Py_tp_new, reinterpret_cast<void*>(New)},
                                {Py_tp_dealloc, reinterpret_cast<void*>(Delete)},
                                {Py_tp_methods, methods},
                                {}};
  static PyType_Spec spec = {"whet._native.Session", sizeof(SessionObject), 0, Py_TPFLAGS_DEFAULT,
                             slots};
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "whet._native", nullptr, -1};

  Object module(PyModule_Create(&definition));
  const Object type(PyType_FromSpec(&spec));
  if (PyModule_AddObjectRef(module.get(), "Session", type.get()) != 0) throw PythonError();
  return module;
}

}  // namespace
}  // namespace whet::python

PyMODINIT_FUNC PyInit__native() { return whet::python::Guarded(whet::python::CreateModule); }
