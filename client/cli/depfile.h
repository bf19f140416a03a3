// Rules that tell Make and Ninja which files a build has read.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace whet {

// Make reads any names in the result as they are meant. So does Ninja, as far as its syntax goes:
// where it has no way to name a file, it finds one missing, and builds again each time.
// REQUIRES: the prerequisites exist, and their paths are absolute.
absl::StatusOr<std::string> DependencyRule(const std::string& target,
                                           std::vector<std::string> prerequisites);

}  // namespace whet
