// What a worker finds out about itself before it asks for work. Both are ordinary leases of a tiny
// workload, so they take the path that all trials take, and whatever goes wrong ends only a child.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "measure/supervisor.h"

namespace whet {

// That generated code can be built, gives the right output, and can be timed.
absl::Status TestSelf(Supervisor& supervisor);

// The version of each of the backends' libraries that loads and computes rightly, by backend.
std::map<std::string, std::string> FindLibraries(std::span<const std::string> backends,
                                                 const std::vector<int>& cores);

}  // namespace whet
