// Bounds on an Index from the ranges of its variables. They are sound, but not always tight.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "compiler/ir/index.h"

namespace whet {

// Both ends are included.
struct Interval {
  Index lowest;
  Index highest;
};

struct Range {
  // The upper end of a range that has none.
  static constexpr int64_t kOpen = Index::kLimit;

  bool open() const { return highest >= kOpen; }

  int64_t lowest = 0;
  int64_t highest = 0;
  friend bool operator==(const Range&, const Range&) = default;
};
// A symbol that is not listed may be any size from 0 up.
using SymbolRanges = std::map<std::string, Range>;

// Bounds `index` as each variable in `ranges` moves through its interval. Others stay in the
// result.
std::optional<Interval> Bounds(const Index& index, const std::map<Var, Interval>& ranges);

// Bounds `index` over the whole range of all its variables. Symbols stay in the result.
std::optional<Interval> Bounds(const Index& index);

// Numbers that enclose every value. An end that is not bounded is plus or minus Index::kLimit.
Range NumericBounds(const Index& index, const SymbolRanges& symbols = {});

bool ProveNonNegative(const Index& index, const SymbolRanges& symbols = {});

}  // namespace whet
