// ELF objects that hold only data. Writing them takes no assembler, and lets weights go to the file
// piece by piece.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <type_traits>
#include <vector>

#include "compiler/schedule/target.h"

namespace whet {

// An object with one section, and one symbol at its start.
struct DataSection {
  // Eight bytes at `offset` hold the address of `symbol` plus `addend`.
  struct Pointer {
    int64_t offset;
    std::string symbol;
    int64_t addend = 0;
  };

  std::string symbol;
  int64_t bytes = 0;
  int64_t alignment = 8;
  bool exported = false;
  // Kept apart from code and other data, which must stay within 2 GiB of each other.
  bool large = false;
  std::vector<Pointer> pointers;  // The symbols that they name are not exported either.
};

// All of the object but the section's contents, which come right after it.
std::string ObjectHead(Architecture architecture, const DataSection& section);

// C structs that point to each other, built in place and then written out as an object or loaded.
class DataImage {
 public:
  // Zeroed, padding included, and never moved. The first allocation is at the object's symbol.
  template <typename T>
  T* New(size_t count = 1) {
    static_assert(std::is_trivially_copyable_v<T> && alignof(T) <= sizeof(uint64_t));
    return static_cast<T*>(Allocate(count * sizeof(T)));  // NOLINT(bugprone-sizeof-expression)
  }

  // Each `field` lies in an allocation, and keeps its zeros until the library is loaded.
  template <typename T>
  void Point(const T* const& field, const T* target) {
    pointers_.push_back({OffsetOf(static_cast<const void*>(&field)), "",
                         OffsetOf(static_cast<const void*>(target))});
  }
  template <typename T>
  void PointToSymbol(T* const& field, const std::string& symbol) {
    pointers_.push_back({OffsetOf(static_cast<const void*>(&field)), symbol});
  }
  void PointToText(const char* const& field, const std::string& text);
  template <typename T>
  void PointToCopy(const T* const& field, const std::vector<T>& values) {
    T* copy = New<T>(values.size());
    std::copy(values.begin(), values.end(), copy);
    Point(field, copy);
  }
  // Makes an array of pointers to `targets`.
  template <typename T>
  void PointToEach(const T* const* const& field, const std::vector<const T*>& targets) {
    const T** array = New<const T*>(targets.size());
    for (size_t i = 0; i < targets.size(); ++i) Point(array[i], targets[i]);
    Point(field, array);
  }

  std::string Object(Architecture architecture, const std::string& symbol) const;
  // A copy for this process, with the pointers set. It may be moved, but not copied.
  std::vector<uint64_t> Load(const std::map<std::string, const void*>& symbols) const;

 private:
  void* Allocate(size_t bytes);
  int64_t OffsetOf(const void* address) const;

  std::vector<std::vector<uint64_t>> blocks_;
  std::map<const void*, int64_t> block_offsets_;
  int64_t bytes_ = 0;
  std::vector<DataSection::Pointer> pointers_;  // An empty symbol is the object's own.
};

}  // namespace whet
