#include "compiler/ir/type.h"

#include <array>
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

constexpr std::array<TypeFacts, 9> kTypeFacts = {{
    {"bool", 1, 0, 1},
    {"i8", 1, INT8_MIN, INT8_MAX},
    {"u8", 1, 0, UINT8_MAX},
    {"i32", 4, INT32_MIN, INT32_MAX},
    {"i64", 8, INT64_MIN, INT64_MAX},
    {"f16", 2},
    {"f32", 4},
    {"f64", 8},
    {"i16", 2, INT16_MIN, INT16_MAX},
}};

const TypeFacts& FactsOf(Type type) { return kTypeFacts[static_cast<size_t>(type)]; }

}  // namespace

int ByteSize(Type type) { return FactsOf(type).bytes; }
int64_t LowestInteger(Type type) { return FactsOf(type).lowest; }
int64_t HighestInteger(Type type) { return FactsOf(type).highest; }
const char* TypeName(Type type) { return FactsOf(type).name; }

std::optional<Type> ParseType(std::string_view name) {
  for (size_t i = 0; i < static_cast<size_t>(Type::kI16); ++i) {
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

}  // namespace whet
