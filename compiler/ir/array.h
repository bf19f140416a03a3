#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "compiler/ir/type.h"

namespace whet {

// A dense row-major tensor in memory. Copies share their elements.
class Array {
 public:
  // Zeros, aligned to 64 bytes.
  Array(Type type, std::vector<int64_t> shape);
  // Elements held elsewhere, such as in a mapped file, and kept alive by `data`. They are aligned
  // to their type and may be read-only.
  Array(Type type, std::vector<int64_t> shape, std::shared_ptr<std::byte> data);

  Type type() const { return type_; }
  const std::vector<int64_t>& shape() const { return shape_; }
  int64_t size() const { return size_; }
  int64_t byte_size() const { return size_ * ByteSize(type_); }
  std::byte* data() const { return data_.get(); }

  template <typename T>
  std::span<T> elements() const {
    return {reinterpret_cast<T*>(data_.get()), static_cast<size_t>(size_)};
  }

  // Element access for any type, converting as a C++ cast does.
  double GetReal(int64_t offset) const;
  int64_t GetInteger(int64_t offset) const;
  void SetReal(int64_t offset, double value);
  void SetInteger(int64_t offset, int64_t value);

  // The same elements under another shape of the same size.
  Array Reshaped(std::vector<int64_t> shape) const;

 private:
  Type type_;
  std::vector<int64_t> shape_;
  int64_t size_;
  std::shared_ptr<std::byte> data_;
};

// By tensor name.
using Arrays = std::map<std::string, Array>;

}  // namespace whet
