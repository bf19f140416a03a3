#pragma once

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace whet {

// Reads a list such as "0,2-5".
absl::StatusOr<std::vector<int>> ParseCores(std::string_view text);

// The CPUs that the calling thread may run on, rising.
std::vector<int> AllowedCores();

// Confines the calling thread, and the threads and processes that it starts from now on.
absl::Status UseCores(const std::vector<int>& cores);

}  // namespace whet
