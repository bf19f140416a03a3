// Between NumPy's arrays and the C interface's tensors. It goes by NumPy's array interface and by
// calls of its functions, so it needs no headers of NumPy's and works with any release.
#pragma once

#include "client/python/native/object.h"
#include "compiler/runtime/interface.h"

namespace whet::python {

// REQUIRES: the GIL.
class Arrays {
 public:
  Arrays();

  // Sets `tensor`'s data and shape from `value`, or from a copy if that is not dense and aligned.
  // Returns the array that holds the data, or nothing unless `value` is a plain array of `dtype`.
  Object Read(PyObject* value, const Object& dtype, whet_tensor& tensor) const;

  // Sets `tensor`'s data to that of an array of its shape, and returns the array. That is `buffer`
  // if a run can write to it as it is, and otherwise a new one. `buffer` may be null.
  Object Provide(PyObject* buffer, const Object& dtype, whet_tensor& tensor) const;

 private:
  struct Interface;

  bool IsArrayOf(PyObject* value, const Object& dtype) const;
  Interface InterfaceOf(const Object& array) const;

  Object ndarray_, empty_, byte_;
  Object dtype_name_ = Name("dtype");
  Object copy_name_ = Name("copy");
  Object interface_name_ = Name("__array_struct__");
};

}  // namespace whet::python
