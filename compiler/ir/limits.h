// How large a program may be. The parser and Verify refuse more, so that no later pass can be made
// to run out of stack or time. docs/expressions.md lists these for users.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "compiler/ir/expr.h"
#include "compiler/ir/index.h"
#include "compiler/ir/index_bounds.h"

namespace whet {

inline constexpr int64_t kMaxTextBytes = 8 << 20;
inline constexpr int kMaxTextNesting = 256;  // Brackets and operators.
inline constexpr int kMaxTensorRank = 16;
inline constexpr int64_t kMaxTensorElements = int64_t{1} << 40;
// Of a dimension without an upper end. Each run checks this, and the size of each tensor.
inline constexpr int64_t kMaxOpenSize = (int64_t{1} << 31) - 1;
inline constexpr int kMaxFlowDepth = 32;      // Of loops and branches inside each other.
inline constexpr int kMaxLiveVariables = 64;  // Axes, and the variables of enclosing reductions.
inline constexpr int kMaxExprDepth = 1000;
inline constexpr int kMaxStageNodes = 100'000;
inline constexpr int kMaxConditions = 64;   // In one kWhen.
inline constexpr int kMaxIndexAtoms = 200;  // Multiplied out, counting every appearance.
inline constexpr int kMaxIndexDepth = 16;   // Of division, modulo, min and max.
inline constexpr double kMaxAddressMagnitude = 0x1p56;

// Counts the atoms of an index. Fails if it is too large or too deep, or has overflowed.
absl::StatusOr<int> MeasureIndex(const Index& index);

// Terms that cancel, as in 1000 * i - 6999 * (i / 7), can be far larger than their sum, and grow by
// a factor whenever one index is substituted into another. Whet's own rewrites stay below this
// limit, which leaves room below Index::kLimit for tiles, vectors and bytes.
inline constexpr double kMaxGeneratedMagnitude = 0x1p48;

// A bound on every number that comes up in computing `index`. A symbol without a range counts as 1.
double Magnitude(const Index& index, const SymbolRanges& symbols = {});
// The same for the address of a kRead, in elements and in any order of its tensor's axes.
double AddressMagnitude(const ExprNode& read, const SymbolRanges& symbols = {});

// Whether `expr` has an index of over `most_terms` terms, counting those of operands, or an index
// or address over kMaxGeneratedMagnitude. A pass that inlines stages uses this to check its result.
bool HasUnwieldyIndex(const Expr& expr, int most_terms, const SymbolRanges& symbols = {});

}  // namespace whet
