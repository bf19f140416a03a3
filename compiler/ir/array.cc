#include "compiler/ir/array.h"

#include <cstdlib>
#include <functional>
#include <new>
#include <numeric>

#include "proto/status.h"

namespace whet {
namespace {

int64_t CountElements(const std::vector<int64_t>& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

// calloc, because a large block then comes as untouched pages that need no clearing.
std::shared_ptr<std::byte> AllocateZeros(size_t bytes) {
  constexpr size_t kAlignment = 64;
  size_t room = bytes + kAlignment;
  void* start = std::calloc(room, 1);
  if (start == nullptr) throw std::bad_alloc();
  const std::shared_ptr<void> block(start, std::free);
  return {block, static_cast<std::byte*>(std::align(kAlignment, bytes, start, room))};
}

template <typename T>
T GetElement(const Array& array, int64_t offset) {
  switch (array.type()) {
    case Type::kBool:
    case Type::kU8:
      return array.elements<uint8_t>()[offset];
    case Type::kI8:
      return array.elements<int8_t>()[offset];
    case Type::kI16:
      return array.elements<int16_t>()[offset];
    case Type::kI32:
      return array.elements<int32_t>()[offset];
    case Type::kI64:
      return static_cast<T>(array.elements<int64_t>()[offset]);
    case Type::kF16:
      return static_cast<T>(HalfToFloat(array.elements<uint16_t>()[offset]));
    case Type::kF32:
      return static_cast<T>(array.elements<float>()[offset]);
    case Type::kF64:
      break;
  }
  return static_cast<T>(array.elements<double>()[offset]);
}

template <typename T>
void SetElement(Array& array, int64_t offset, T value) {
  switch (array.type()) {
    case Type::kBool:
      array.elements<uint8_t>()[offset] = value != 0 ? 1 : 0;
      break;
    case Type::kU8:
      array.elements<uint8_t>()[offset] = static_cast<uint8_t>(value);
      break;
    case Type::kI8:
      array.elements<int8_t>()[offset] = static_cast<int8_t>(value);
      break;
    case Type::kI16:
      array.elements<int16_t>()[offset] = static_cast<int16_t>(value);
      break;
    case Type::kI32:
      array.elements<int32_t>()[offset] = static_cast<int32_t>(value);
      break;
    case Type::kI64:
      array.elements<int64_t>()[offset] = static_cast<int64_t>(value);
      break;
    case Type::kF16:
      array.elements<uint16_t>()[offset] = HalfFromDouble(static_cast<double>(value));
      break;
    case Type::kF32:
      array.elements<float>()[offset] = static_cast<float>(value);
      break;
    case Type::kF64:
      array.elements<double>()[offset] = static_cast<double>(value);
      break;
  }
}

}  // namespace

Array::Array(Type type, std::vector<int64_t> shape) : Array(type, std::move(shape), nullptr) {
  data_ = AllocateZeros(byte_size());
}

Array::Array(Type type, std::vector<int64_t> shape, std::shared_ptr<std::byte> data)
    : type_(type), shape_(std::move(shape)), size_(CountElements(shape_)), data_(std::move(data)) {}

double Array::GetReal(int64_t offset) const { return GetElement<double>(*this, offset); }
int64_t Array::GetInteger(int64_t offset) const { return GetElement<int64_t>(*this, offset); }
void Array::SetReal(int64_t offset, double value) { SetElement(*this, offset, value); }
void Array::SetInteger(int64_t offset, int64_t value) { SetElement(*this, offset, value); }

Array Array::Reshaped(std::vector<int64_t> shape) const {
  WHET_CHECK(CountElements(shape) == size_, "a reshape must keep the number of elements");
  return {type_, std::move(shape), data_};
}

}  // namespace whet
