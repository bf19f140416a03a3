// The jobs that time imported records beside a daemon's own.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "tuner/tuner.h"

namespace whet {

// Queues jobs until every untimed rival is in one, and returns the ids of all such jobs. With
// `replace`, unfinished ones are cancelled first, since they do not know of later rivals.
absl::StatusOr<std::vector<int64_t>> QueueRivalJobs(Tuner& tuner, bool replace);

}  // namespace whet
