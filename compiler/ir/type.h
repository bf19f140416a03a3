#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace whet {

// Element types. A bool is stored as one byte, 0 or 1. f16 and bf16 are for storage: they can be
// read, selected and cast, and arithmetic on them is done in f32.
//
// Wherever an int64_t holds an element, it holds the value, except that of a u64 it holds the bits.
// Nothing that is stored or keyed depends on the numbers of these constants.
enum class Type : uint8_t {
  kBool,
  kI8,
  kU8,
  kI16,
  kU16,
  kI32,
  kU32,
  kI64,
  kU64,
  kF16,
  kBF16,
  kF32,
  kF64
};
inline constexpr int kTypeCount = static_cast<int>(Type::kF64) + 1;

int ByteSize(Type type);
inline bool IsFloat(Type type) { return type >= Type::kF16; }
inline bool IsHalfFloat(Type type) { return type == Type::kF16 || type == Type::kBF16; }
inline bool IsInteger(Type type) { return type != Type::kBool && !IsFloat(type); }
bool IsSigned(Type type);

// The range of an integer type or of bool, as far as int64_t reaches: a u64 goes higher.
int64_t LowestInteger(Type type);
int64_t HighestInteger(Type type);

// The conversions of kCast. These two give an integer type: the first keeps the low bits, and the
// second truncates and saturates, with NaN as 0.
int64_t WrapInteger(Type to, int64_t value);
int64_t SaturateReal(Type to, double value);
// These two give a float type, and round to nearest even. An integer becomes a half float by way of
// f32.
double RoundReal(Type to, double value);
double RoundInteger(Type from, Type to, int64_t value);

// "f32", "bool", ...
const char* TypeName(Type type);
std::optional<Type> ParseType(std::string_view name);

// IEEE binary16, rounding to nearest even.
uint16_t HalfFromDouble(double value);
float HalfToFloat(uint16_t bits);
// bf16, which is the upper half of an f32, likewise.
uint16_t BfloatFromDouble(double value);
float BfloatToFloat(uint16_t bits);

// A half float in memory.
template <uint16_t (*Encode)(double), float (*Decode)(uint16_t)>
class StoredHalf {
 public:
  StoredHalf() = default;
  explicit StoredHalf(double value) : bits_(Encode(value)) {}
  explicit operator double() const { return Decode(bits_); }

 private:
  uint16_t bits_ = 0;
};
using StoredF16 = StoredHalf<HalfFromDouble, HalfToFloat>;
using StoredBF16 = StoredHalf<BfloatFromDouble, BfloatToFloat>;

// Calls `f` with a value of the C++ type that stores `type`. It is integral unless IsFloat(type),
// and otherwise a static_cast converts it to and from double.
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
    case Type::kU16:
      return f(uint16_t{});
    case Type::kI32:
      return f(int32_t{});
    case Type::kU32:
      return f(uint32_t{});
    case Type::kI64:
      return f(int64_t{});
    case Type::kU64:
      return f(uint64_t{});
    case Type::kF16:
      return f(StoredF16{});
    case Type::kBF16:
      return f(StoredBF16{});
    case Type::kF32:
      return f(float{});
    case Type::kF64:
      break;
  }
  return f(double{});
}

}  // namespace whet
