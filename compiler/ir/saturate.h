// Arithmetic on the numbers inside an Index. Internal to index*.cc.
#pragma once

#include <algorithm>
#include <cstdint>

#include "compiler/ir/index.h"

namespace whet::internal {

inline int64_t Saturate(int64_t a) { return std::clamp(a, -Index::kLimit, Index::kLimit); }
inline bool IsSaturated(int64_t a) { return a == Index::kLimit || a == -Index::kLimit; }

inline int64_t SaturatingAdd(int64_t a, int64_t b) {
  if (IsSaturated(a)) return a;
  return IsSaturated(b) ? b : Saturate(a + b);
}

inline int64_t SaturatingMultiply(int64_t a, int64_t b) {
  int64_t product = 0;
  if (!__builtin_mul_overflow(a, b, &product)) return Saturate(product);
  return (a < 0) == (b < 0) ? Index::kLimit : -Index::kLimit;
}

// Rounds towards minus infinity, and gives 0 unless b is positive.
inline int64_t SaturatingDivide(int64_t a, int64_t b) {
  if (b <= 0) return 0;
  if (IsSaturated(a)) return a;
  return a / b - (a % b < 0 ? 1 : 0);
}

inline int64_t SaturatingModulo(int64_t a, int64_t b) {
  if (b <= 0) return 0;
  if (IsSaturated(a)) return a;
  return a % b + (a % b < 0 ? b : 0);
}

}  // namespace whet::internal
