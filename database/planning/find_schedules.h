// Finds the schedule for a workload that is given as any text, not only as a key. The daemon and
// the client library both use this, and it chooses as a build does.
#pragma once

#include <functional>

#include "absl/status/statusor.h"
#include "proto/schedules.pb.h"

namespace whet {

using RecordSource = std::function<absl::StatusOr<v1::LookupResponse>(const v1::LookupRequest&)>;

// `request` is not trusted. Calls `records` at least once for each workload, and stops at its first
// failure, which is how a caller keeps a deadline.
absl::StatusOr<v1::FindResponse> FindSchedules(const v1::FindRequest& request,
                                               const RecordSource& records);

}  // namespace whet
