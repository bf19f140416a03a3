#include "client/python/native/arrays.h"

#include <algorithm>
#include <cstdint>

namespace whet::python {
namespace {

// What the capsule `__array_struct__` points to, as NumPy documents it.
struct ArrayStruct {
  int two;
  int rank;
  char kind;
  int item_bytes;
  int flags;
  Py_intptr_t* shape;
  Py_intptr_t* strides;
  void* data;
};

constexpr int kDenseAndAligned = 0x1 | 0x100;
constexpr int kWritable = 0x400;

// NumPy aligns to 16 bytes, so most vector stores would cross a cache line. From this size on that
// costs more than a second array object does.
constexpr uint64_t kAlignFromBytes = 16 << 10;
constexpr uintptr_t kCacheLine = 64;

Object ShapeOf(const whet_tensor& tensor) {
  Object shape(PyTuple_New(tensor.rank));
  for (int axis = 0; axis < tensor.rank; ++axis) {
    PyTuple_SetItem(shape.get(), axis, Object(PyLong_FromLongLong(tensor.shape[axis])).Release());
  }
  return shape;
}

}  // namespace

struct Arrays::Interface {
  const ArrayStruct* operator->() const { return fields; }
  bool Has(int flags) const { return (fields->flags & flags) == flags; }

  Object capsule;
  const ArrayStruct* fields;
};

Arrays::Arrays() {
  const Object numpy(PyImport_ImportModule("numpy"));
  ndarray_ = numpy.Attribute(Name("ndarray"));
  empty_ = numpy.Attribute(Name("empty"));
  byte_ = numpy.Attribute(dtype_name_)(Text("uint8"));
}

// The interface's `kind` would not tell bfloat16 from other types that NumPy lacks. Types compare
// unequal if their byte orders differ.
bool Arrays::IsArrayOf(PyObject* value, const Object& dtype) const {
  if (reinterpret_cast<PyObject*>(Py_TYPE(value)) != ndarray_.get()) return false;
  const Object actual(PyObject_GetAttr(value, dtype_name_.get()));
  const int equal = PyObject_RichCompareBool(actual.get(), dtype.get(), Py_EQ);
  if (equal < 0) throw PythonError();
  return equal == 1;
}

Arrays::Interface Arrays::InterfaceOf(const Object& array) const {
  Object capsule = array.Attribute(interface_name_);
  const void* fields = PyCapsule_GetPointer(capsule.get(), nullptr);
  if (fields == nullptr) throw PythonError();
  return {std::move(capsule), static_cast<const ArrayStruct*>(fields)};
}

Object Arrays::Read(PyObject* value, const Object& dtype, whet_tensor& tensor) const {
  if (!IsArrayOf(value, dtype)) return {};
  Object array = Object::Borrow(value);
  Interface interface = InterfaceOf(array);
  if (interface->rank > WHET_MAX_RANK) return {};
  if (!interface.Has(kDenseAndAligned)) {
    array = array.Attribute(copy_name_)();
    interface = InterfaceOf(array);
  }
  tensor.data = interface->data;
  tensor.rank = interface->rank;
  tensor.bytes = interface->item_bytes;
  for (int axis = 0; axis < tensor.rank; ++axis) {
    tensor.shape[axis] = interface->shape[axis];
    tensor.bytes *= tensor.shape[axis];
  }
  return array;
}

Object Arrays::Provide(PyObject* buffer, const Object& dtype, whet_tensor& tensor) const {
  if (buffer != nullptr && IsArrayOf(buffer, dtype)) {
    Object array = Object::Borrow(buffer);
    const Interface interface = InterfaceOf(array);
    if (interface.Has(kDenseAndAligned | kWritable) && interface->rank == tensor.rank &&
        std::equal(tensor.shape, tensor.shape + tensor.rank, interface->shape)) {
      tensor.data = interface->data;
      return array;
    }
  }
  if (tensor.bytes < kAlignFromBytes) {
    Object array = empty_(ShapeOf(tensor), dtype);
    tensor.data = InterfaceOf(array)->data;
    return array;
  }
  const Object memory =
      empty_(Object(PyLong_FromUnsignedLongLong(tensor.bytes + kCacheLine)), byte_);
  char* start = static_cast<char*>(InterfaceOf(memory)->data);
  const size_t offset = -reinterpret_cast<uintptr_t>(start) % kCacheLine;
  tensor.data = start + offset;
  return ndarray_(ShapeOf(tensor), dtype, memory, Object(PyLong_FromSize_t(offset)));
}

}  // namespace whet::python
