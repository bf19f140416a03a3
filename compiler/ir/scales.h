// Tests that a rewrite applies before it merges factors or replaces a division by a multiplication.
#pragma once

#include <cmath>

#include "compiler/ir/expr.h"

namespace whet {

// Whether a few such factors can be multiplied together, or into weights, and stay in f32's range.
inline bool IsModerateScale(double value) {
  return value == 0 || (std::abs(value) >= 0x1p-60 && std::abs(value) <= 0x1p40);
}

// Whether `divisor` is a float literal whose reciprocal is a normal number, as it is itself.
inline bool HasReciprocal(const Expr& divisor) {
  return divisor->op == Op::kLiteral && std::isnormal(static_cast<float>(divisor->real)) &&
         std::isnormal(static_cast<float>(1 / divisor->real));
}

// Whether it is a power of two besides, so that scaling by it or its reciprocal rounds nothing.
inline bool HasExactReciprocal(const Expr& divisor) {
  int exponent = 0;
  return HasReciprocal(divisor) && std::abs(std::frexp(divisor->real, &exponent)) == 0.5;
}

}  // namespace whet
