// What `lookup` and `compile` do about workloads that are not tuned.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "client/cli/planning.h"

namespace whet {

// Under --tune-misses, leaves a job with the daemon if a workload has no record or a stale one, and
// gives its number. A job that waits for the same model already is not queued again. Fails only if
// the flags name no daemon: that a job cannot be queued is no reason to stop a build.
absl::StatusOr<std::optional<int64_t>> QueueMisses(const PlanFlags& flags,
                                                   const PlannedModel& planned);

// Does nothing if every workload is tuned. Otherwise says what is missing and which `tune` command
// would fill it: as a MissingRecords failure under --require-tuned, and else on standard error.
absl::Status ReportMisses(const PlanFlags& flags, const PlannedModel& planned);

}  // namespace whet
