// What a worker finds out about itself before it asks for work. Both are ordinary leases of a tiny
// workload, so they take the path that all trials take, and whatever goes wrong ends only a child.
#pragma once

#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "measure/supervisor.h"

namespace whet {

// Checks that generated code can be built, gives the right output, and can be timed. `wanted` is as
// in Supervisor::Measure.
absl::Status TestSelf(Supervisor& supervisor, const std::function<bool()>& wanted);

// The version of the backend's library, if it loads and gives the right output. `gpu` is the
// Target::gpu for a backend that needs one.
absl::StatusOr<std::string> TestLibrary(Supervisor& supervisor, const std::string& backend,
                                        const std::string& gpu = "");

}  // namespace whet
