#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace whet {

// Element types. A bool is stored as one byte, 0 or 1. f16 is for storage: it can be read, selected
// and cast, and arithmetic on it is done in f32. i16 exists only inside kernels and their packed
// weights: no model has it, and ParseType does not know it.
enum class Type : uint8_t { kBool, kI8, kU8, kI32, kI64, kF16, kF32, kF64, kI16 };

int ByteSize(Type type);
inline bool IsFloat(Type type) { return type >= Type::kF16 && type <= Type::kF64; }
inline bool IsInteger(Type type) { return type != Type::kBool && !IsFloat(type); }
inline bool IsSigned(Type type) { return type != Type::kBool && type != Type::kU8; }

// The range of an integer type or of bool.
int64_t LowestInteger(Type type);
int64_t HighestInteger(Type type);

// "f32", "bool", ...
const char* TypeName(Type type);
std::optional<Type> ParseType(std::string_view name);

// Calls `f` with a value of the C++ type that stores `type`. For f16 that is uint16_t.
template <typename F>
auto WithStorage(Type type, F f) {
  switch (type) {
    case Type::kBool:
    case Type::kU8:
      return f(uint8_t{});
    case Type::kI8:
      return f(int8_t{});
    case Type::kI16:
      return f(int16_t{});
    case Type::kI32:
      return f(int32_t{});
    case Type::kI64:
      return f(int64_t{});
    case Type::kF16:
      return f(uint16_t{});
    case Type::kF32:
      return f(float{});
    case Type::kF64:
      break;
  }
  return f(double{});
}

// IEEE binary16, rounding to nearest even.
uint16_t HalfFromDouble(double value);
float HalfToFloat(uint16_t bits);

}  // namespace whet
