#include "compiler/ir/text/number_text.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>

#include "absl/strings/ascii.h"
#include "proto/status.h"

namespace whet {
namespace {

constexpr uint64_t kSignificandBits = (uint64_t{1} << 52) - 1;
constexpr uint64_t kExponentBits = uint64_t{0x7FF} << 52;
constexpr uint64_t kQuietBit = uint64_t{1} << 51;

template <typename T>
std::optional<T> FromChars(std::string_view text) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

std::optional<double> ParseNan(std::string_view text) {
  const uint64_t sign = text.starts_with('-') ? uint64_t{1} << 63 : 0;
  std::optional<uint64_t> significand = kQuietBit;
  if (const size_t open = text.find('('); open != std::string_view::npos) {
    significand = FromChars<uint64_t>(text.substr(open + 1, text.size() - open - 2));
  }
  if (!significand || *significand == 0 || *significand > kSignificandBits) return std::nullopt;
  return std::bit_cast<double>(sign | kExponentBits | *significand);
}

}  // namespace

std::string FormatReal(double value, Type type) {
  if (std::isnan(value)) {
    const uint64_t significand = std::bit_cast<uint64_t>(value) & kSignificandBits;
    return Cat(std::signbit(value) ? "-nan" : "nan",
               significand == kQuietBit ? "" : Cat("(", significand, ")"));
  }
  char buffer[32];
  char* const limit = std::end(buffer);
  return {buffer, type == Type::kF64 ? std::to_chars(buffer, limit, value).ptr
                                     : std::to_chars(buffer, limit, static_cast<float>(value)).ptr};
}

std::optional<double> ParseReal(std::string_view text, Type type) {
  if (text.find("nan") != std::string_view::npos) return ParseNan(text);
  // Going through a double would round twice.
  if (type == Type::kF32) return FromChars<float>(text);
  const std::optional<double> value = FromChars<double>(text);
  if (!value || type == Type::kF64) return value;
  const double half = RoundReal(type, *value);
  if (std::isinf(half) && !std::isinf(*value)) return std::nullopt;
  return half;
}

bool IsWholeNumber(std::string_view text) {
  if (text.starts_with('-')) text.remove_prefix(1);
  return !text.empty() && std::ranges::all_of(text, absl::ascii_isdigit);
}

std::optional<int64_t> ParseWholeNumber(std::string_view text) { return FromChars<int64_t>(text); }

std::string FormatInteger(int64_t value, Type type) {
  return type == Type::kU64 ? Cat(static_cast<uint64_t>(value)) : Cat(value);
}

std::optional<int64_t> ParseInteger(std::string_view text, Type type) {
  if (type == Type::kU64 && !text.starts_with('-')) return FromChars<uint64_t>(text);
  const std::optional<int64_t> value = FromChars<int64_t>(text);
  const bool fits = value && *value >= LowestInteger(type) && *value <= HighestInteger(type);
  return fits ? value : std::nullopt;
}

}  // namespace whet
