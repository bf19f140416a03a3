#include "compiler/ir/type.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

namespace whet {
namespace {

struct TypeFacts {
  const char* name;
  int bytes;
  int64_t lowest;
  int64_t highest;
};

constexpr std::array<TypeFacts, kTypeCount> kTypeFacts = {{
    {"bool", 1, 0, 1},
    {"i8", 1, INT8_MIN, INT8_MAX},
    {"u8", 1, 0, UINT8_MAX},
    {"i16", 2, INT16_MIN, INT16_MAX},
    {"u16", 2, 0, UINT16_MAX},
    {"i32", 4, INT32_MIN, INT32_MAX},
    {"u32", 4, 0, UINT32_MAX},
    {"i64", 8, INT64_MIN, INT64_MAX},
    {"u64", 8, 0, INT64_MAX},
    {"f16", 2},
    {"bf16", 2},
    {"f32", 4},
    {"f64", 8},
}};

const TypeFacts& FactsOf(Type type) { return kTypeFacts[static_cast<size_t>(type)]; }

}  // namespace

int ByteSize(Type type) { return FactsOf(type).bytes; }
bool IsSigned(Type type) { return IsFloat(type) || LowestInteger(type) < 0; }
int64_t LowestInteger(Type type) { return FactsOf(type).lowest; }
int64_t HighestInteger(Type type) { return FactsOf(type).highest; }
const char* TypeName(Type type) { return FactsOf(type).name; }

int64_t WrapInteger(Type to, int64_t value) {
  const int spare = 64 - 8 * ByteSize(to);
  const uint64_t top = static_cast<uint64_t>(value) << spare;
  return IsSigned(to) ? static_cast<int64_t>(top) >> spare : static_cast<int64_t>(top >> spare);
}

int64_t SaturateReal(Type to, double value) {
  if (std::isnan(value)) return 0;
  if (value <= static_cast<double>(LowestInteger(to))) return LowestInteger(to);
  if (to == Type::kU64) {
    return static_cast<int64_t>(value >= 0x1p64 ? UINT64_MAX : static_cast<uint64_t>(value));
  }
  if (value >= static_cast<double>(HighestInteger(to))) return HighestInteger(to);
  return static_cast<int64_t>(value);
}

double RoundReal(Type to, double value) {
  if (to == Type::kF16) return HalfToFloat(HalfFromDouble(value));
  if (to == Type::kBF16) return BfloatToFloat(BfloatFromDouble(value));
  return to == Type::kF32 ? static_cast<float>(value) : value;
}

double RoundInteger(Type from, Type to, int64_t value) {
  const auto round = [to](auto x) {
    return to == Type::kF64 ? static_cast<double>(x) : RoundReal(to, static_cast<float>(x));
  };
  return from == Type::kU64 ? round(static_cast<uint64_t>(value)) : round(value);
}

std::optional<Type> ParseType(std::string_view name) {
  for (size_t i = 0; i < kTypeFacts.size(); ++i) {
    if (name == kTypeFacts[i].name) return static_cast<Type>(i);
  }
  return std::nullopt;
}

uint16_t HalfFromDouble(double value) {
  const int sign = std::signbit(value) ? 0x8000 : 0;
  const double magnitude = std::fabs(value);
  if (std::isnan(value)) return sign | 0x7e00;
  if (magnitude >= 65520) return sign | 0x7c00;
  // A mantissa that rounds up to 2048 carries into the exponent, as it should.
  const int exponent = magnitude < 0x1p-14 ? -14 : std::ilogb(magnitude);
  const int mantissa = static_cast<int>(std::nearbyint(std::ldexp(magnitude, 10 - exponent)));
  return sign | (((exponent + 14) << 10) + mantissa);
}

float HalfToFloat(uint16_t bits) {
  const int exponent = (bits >> 10) & 31;
  const auto mantissa = static_cast<float>(bits & 1023);
  float magnitude = std::ldexp(mantissa + 1024, exponent - 25);
  if (exponent == 0) magnitude = std::ldexp(mantissa, -24);
  if (exponent == 31) {
    magnitude = mantissa == 0 ? std::numeric_limits<float>::infinity()
                              : std::numeric_limits<float>::quiet_NaN();
  }
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

uint16_t BfloatFromDouble(double value) {
  const int sign = std::signbit(value) ? 0x8000 : 0;
  const double magnitude = std::fabs(value);
  if (std::isnan(value)) return sign | 0x7fc0;
  if (magnitude >= 0x1p128) return sign | 0x7f80;
  const int exponent = std::max(std::ilogb(magnitude), -126);
  const int mantissa = static_cast<int>(std::nearbyint(std::ldexp(magnitude, 7 - exponent)));
  return sign | (((exponent + 126) << 7) + mantissa);
}

float BfloatToFloat(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

}  // namespace whet
