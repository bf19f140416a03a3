#pragma once

#include <sys/types.h>

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace whet {

// Reads a list such as "0,2-5".
absl::StatusOr<std::vector<int>> ParseCores(std::string_view text);

// The CPUs that the calling thread may run on, rising.
std::vector<int> AllowedCores();

// Fails, naming one, unless all of `cores` are among those.
absl::Status CheckAllowed(const std::vector<int>& cores);

// Confines every thread of the process, and so those that they start. A process that has ended is
// passed over.
void ConfineProcess(pid_t process, const std::vector<int>& cores);

}  // namespace whet
