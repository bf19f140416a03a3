#include "measure/judge/impose_facts.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>

namespace whet {
namespace {

// Of a Laplace distribution. Layers that are quantised by channel have from 10 to 27.
constexpr double kMeanMagnitude = 19;

void MakeMostlySmall(Array& array) {
  std::array<int8_t, 256> quantiles{};
  for (int magnitude = 0; magnitude < 128; ++magnitude) {
    const double tail = 1 - magnitude / 127.15;
    const long size = std::min(std::lround(-kMeanMagnitude * std::log(tail)), 128L);
    quantiles[127 - magnitude] = static_cast<int8_t>(-size);
    quantiles[128 + magnitude] = static_cast<int8_t>(std::min(size, 127L));
  }
  for (int8_t& value : array.elements<int8_t>()) value = quantiles[value + 128];
}

// Far quicker than RoundReal, for the tens of millions of weights in a model.
float Truncated(Type half, float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if (half == Type::kBF16) return std::bit_cast<float>(bits & ~0xffffU);
  if (std::abs(value) < 0x1p-14F) return std::trunc(value * 0x1p24F) * 0x1p-24F;
  return std::clamp(std::bit_cast<float>(bits & ~0x1fffU), -65504.0F, 65504.0F);
}

}  // namespace

void ImposeFacts(const Operand& operand, Array& array) {
  if (operand.mostly_small && !operand.values && array.type() == Type::kI8) MakeMostlySmall(array);
  if (!operand.exact_in) return;
  for (float& value : array.elements<float>()) value = Truncated(*operand.exact_in, value);
}

}  // namespace whet
