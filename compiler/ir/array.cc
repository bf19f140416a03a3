#include "compiler/ir/array.h"

#include <cstdlib>
#include <functional>
#include <new>
#include <numeric>
#include <type_traits>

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
  return WithStorage(array.type(), [&]<typename Stored>(Stored) {
    if constexpr (std::is_class_v<Stored>) {
      return static_cast<T>(static_cast<double>(array.elements<Stored>()[offset]));
    } else {
      return static_cast<T>(array.elements<Stored>()[offset]);
    }
  });
}

template <typename T>
void SetElement(Array& array, int64_t offset, T value) {
  if (array.type() == Type::kBool) value = value != 0 ? 1 : 0;
  WithStorage(array.type(), [&]<typename Stored>(Stored) {
    if constexpr (std::is_class_v<Stored>) {
      array.elements<Stored>()[offset] = Stored(static_cast<double>(value));
    } else {
      array.elements<Stored>()[offset] = static_cast<Stored>(value);
    }
  });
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
