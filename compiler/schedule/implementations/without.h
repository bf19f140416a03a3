// Implementations that neither defaults nor the search may use.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace whet {

// Names of implementations. Never has "direct", so every workload keeps one.
using Without = std::set<std::string>;

// From names as users give them, among which "winograd" stands for all its forms.
absl::StatusOr<Without> ParseWithout(const std::vector<std::string>& names);

// The implementations that may round a sum of small whole numbers, which the direct form gets
// exactly.
Without InexactImplementations();

}  // namespace whet
