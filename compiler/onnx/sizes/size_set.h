// The sizes that one dimension may take, and how a condition narrows them.
//
// A set is a range, thinned out by a cycle. That covers what layers ask for: a table is long
// enough, a window fits, and halving and doubling again give the size of a skip connection.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "compiler/ir/model.h"

namespace whet::importer {

// The reason for a cycle that the user has asked for.
inline constexpr char kStepReason[] = "for the step of its range";

// The `count` sizes from `first` on, and all that lie a multiple of `period` away from those.
struct Cycle {
  int64_t period = 1;
  int64_t first = 0;
  int64_t count = 1;

  // The run that holds a multiple of the period starts at or below 0, and any other above it.
  static Cycle Of(int64_t period, int64_t first, int64_t count = 1);

  // How far `size` is from the start of its period.
  Extent Phase(const Extent& size) const { return FloorMod(size - first, period); }
  bool Has(int64_t size) const { return Phase(size).constant_term() < count; }
  // That `symbol` is in the cycle. `reason` ends the message, as "for Concat_41" does.
  Condition Demand(const std::string& symbol, const std::string& reason) const;

  friend bool operator==(const Cycle&, const Cycle&) = default;
};

struct SizeSet {
  Range range;
  Cycle cycle;

  // From the lowest size in the set to the highest. The ends cross if there is none.
  Range Ends() const;
  // The size in the set that is closest to `size`. REQUIRES: the set is not empty.
  int64_t Nearest(int64_t size) const;
};

inline constexpr int64_t kLongestPeriod = 4096;

// After how many sizes all roundings in `extent` repeat. Over kLongestPeriod if that is too many.
int64_t PeriodOfRoundings(const Extent& extent);

// `set` without some of the sizes at which `slack` is negative, and with all the others. None if it
// is negative at all of them. `symbol` stands for the size, and is the only one in `slack`.
std::optional<SizeSet> Restrict(SizeSet set, const std::string& symbol, const Extent& slack);

// Whether `slack` is provably 0 or more at every size in `set`.
bool HoldsThroughout(const SizeSet& set, const std::string& symbol, const Extent& slack);

// Whether two extents of `symbol` alone are roundings of one line: they grow without end, and are
// equal again and again, as (n + 1) / 2 and 2 * ((n + 3) / 4) are.
bool DifferByRounding(const std::string& symbol, const Extent& a, const Extent& b);

}  // namespace whet::importer
