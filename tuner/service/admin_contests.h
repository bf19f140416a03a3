// The jobs that time imported records beside a daemon's own.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "tuner/tuner.h"

namespace whet {

// Sees to it that every waiting rival is in such a job, and returns the ids of all of them. With
// `anew`, those under way are replaced, since they do not know of rivals that came later.
absl::StatusOr<std::vector<int64_t>> QueueContests(Tuner& tuner, bool anew);

}  // namespace whet
