#pragma once

#include "absl/status/statusor.h"
#include "measure/harness/harness.h"
#include "measure/rounds/round.h"
#include "proto/whet.pb.h"

namespace whet {

// Builds all of the lease's schedules. Then, with nothing else running, checks each against the
// reference and times the right ones in alternation with the incumbent. A round that makes records
// checks hard data too. `harness` and `space` are those of the lease's workload. Fails only where
// no schedule is at fault.
absl::StatusOr<v1::Results> MeasureSchedules(const Bench& bench, const v1::Lease& lease,
                                             Harness& harness, const Space& space);

}  // namespace whet
