// How large a program may be. The parser and Verify refuse more, so that no later pass can be made
// to run out of stack or time. docs/expressions.md lists these for users.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "compiler/ir/index.h"

namespace whet {

inline constexpr int64_t kMaxTextBytes = 8 << 20;
inline constexpr int kMaxTextNesting = 256;  // Brackets and operators.
inline constexpr int kMaxTensorRank = 16;
inline constexpr int64_t kMaxTensorElements = int64_t{1} << 40;
inline constexpr int kMaxLiveVariables = 64;  // Axes, and the variables of enclosing reductions.
inline constexpr int kMaxExprDepth = 1000;
inline constexpr int kMaxStageNodes = 100'000;
inline constexpr int kMaxConditions = 64;   // In one kWhen.
inline constexpr int kMaxIndexAtoms = 200;  // Multiplied out, counting every appearance.
inline constexpr int kMaxIndexDepth = 16;   // Of division, modulo, min and max.

// Counts the atoms of an index. Fails if it is too large or too deep, or has overflowed.
absl::StatusOr<int> MeasureIndex(const Index& index);

}  // namespace whet
