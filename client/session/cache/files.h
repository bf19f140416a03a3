// Descriptors and whole files, with errors as exceptions.
#pragma once

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "client/session/error.h"

namespace whet::session {

using Bytes = std::span<const std::byte>;

// Owns a file descriptor, or nothing if it was given a negative one.
class Descriptor {
 public:
  // A child is given those below this. A host may also have closed one of its standard streams and
  // go on writing to it, so a descriptor that took such a number is moved.
  static constexpr int kLowest = 4;

  Descriptor() = default;
  explicit Descriptor(int number);
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_ = -1;
};

// A folder cannot take what is written: it is full, read-only or gone. Another one may.
class CannotWrite : public Error {
 public:
  explicit CannotWrite(const std::string& reason) : Error(Kind::kFailed, reason) {}
};

std::string ErrorText(int number = errno);
// Empty if the variable is not set.
std::string Environment(const char* name);
std::string RandomBytes(size_t count);
inline constexpr std::string_view kHexDigits = "0123456789abcdef";
std::string Hexadecimal(std::string_view bytes);

int64_t SizeOf(const Descriptor& file);
// False if the file ends early or cannot be read.
bool ReadAt(const Descriptor& file, int64_t offset, std::span<std::byte> into);
std::optional<std::string> ReadAll(const Descriptor& file);
// False, with errno set, on a failure.
bool WriteAll(const Descriptor& file, Bytes bytes);
Descriptor FileInMemory(Bytes content);

// The content of a file, which stays there if the file is removed or replaced. It needs no
// descriptor, and no memory until it is read. Null if the file cannot be mapped.
std::shared_ptr<const std::byte> Map(const Descriptor& file, int64_t bytes);

inline Bytes BytesOf(std::string_view text) { return std::as_bytes(std::span(text)); }

}  // namespace whet::session
