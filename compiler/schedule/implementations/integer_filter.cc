#include "compiler/schedule/implementations/integer_filter.h"

#include <bit>
#include <cstdint>

namespace whet::integer_filter {
namespace {

Expr Times(const Expr& value, int factor) { return value * Literal(value->type, factor); }

}  // namespace

// Each point takes the polynomial whose roots are the other points.
std::vector<Expr> Input(const std::vector<Expr>& window) {
  std::vector<Expr> units;   // By x^2 - 1, at each shift.
  std::vector<Expr> others;  // By (x - 2) * (2 * x + 1).
  for (size_t i = 0; i < 4; ++i) {
    units.push_back(window[i + 2] - window[i]);
    others.push_back(Times(units[i], 2) - Times(window[i + 1], 3));
  }
  return {others[2] - others[0],         others[2] + others[1],         others[2] - others[1],
          Times(units[2], 2) + units[1], units[2] - Times(units[1], 2), others[3] - others[1]};
}

std::vector<Expr> Weights(const std::vector<Expr>& taps) {
  return {Times(taps[0], 15),
          Times(taps[0] + taps[1] + taps[2], -5),
          Times(taps[0] - taps[1] + taps[2], 5),
          taps[0] + Times(taps[1], 2) + Times(taps[2], 4),
          Times(taps[1], 2) - Times(taps[0], 4) - taps[2],
          Times(taps[2], 15)};
}

std::vector<Expr> Output(const std::vector<Expr>& products) {
  const Expr even = products[1] + products[2];
  const Expr odd = products[1] - products[2];
  const Expr& at_two = products[3];
  const Expr& at_half = products[4];
  return {products[0] + even + at_two + Times(at_half, 8),
          odd + Times(at_two, 2) - Times(at_half, 4), even + Times(at_two, 4) + Times(at_half, 2),
          products[5] + odd + Times(at_two, 8) - at_half};
}

Expr DivideExactly(const Expr& multiple, int divisor) {
  const int twos = std::countr_zero(static_cast<uint32_t>(divisor));
  const auto odd = static_cast<uint32_t>(divisor >> twos);
  uint32_t inverse = odd;
  while (inverse * odd != 1) inverse *= 2 - inverse * odd;  // Each turn doubles the right bits.
  const Expr shifted =
      odd == 1 ? multiple : multiple * IntegerLiteral(Type::kI32, static_cast<int32_t>(inverse));
  return shifted / IntegerLiteral(Type::kI32, int64_t{1} << twos);
}

}  // namespace whet::integer_filter
