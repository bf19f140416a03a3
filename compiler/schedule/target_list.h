// The targets of a library that has code for several CPU types.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/schedule/target.h"

namespace whet {

inline constexpr int kMostTargets = 16;

struct ListedTarget {
  std::string text;  // As it was written.
  Target target;
};

// Reads one or more targets of one architecture, each as ParseTarget does. A comma starts another
// only where the next part has no "=". A `threads` other than 0 replaces every target's own.
//
// The result has no repeats, and does not depend on the order given: the best features come first,
// and among equals a generic target does.
absl::StatusOr<std::vector<ListedTarget>> ParseTargetList(std::string_view list, int threads = 0);

// As WhetCpuFeatures gives them. Of two targets, the more capable has the higher number.
uint64_t FeatureBits(const Target& target);

}  // namespace whet
