// Stores workers' results as trials. Jobs and points are updated only after the commit, so a write
// that fails leaves them as if the lease had been lost.
#pragma once

#include <span>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "database/database.h"
#include "proto/whet.pb.h"
#include "tuner/fleet.h"

namespace whet {

struct PendingResults {
  Fleet::CompletedLease completed;
  const v1::Results& results;
  // True once the results are committed. False if their job had ended.
  absl::StatusOr<bool> stored = false;
  Point::TrialCounts counts;
  bool processed = false;  // StoreResults has set the two fields above.
};

// Stores each round together with its job's progress, and releases its lease whatever happens.
// Screening rounds share one transaction, and so one sync of the disk.
void StoreResults(std::span<PendingResults* const> all_pending, Database& database, absl::Time now);

}  // namespace whet
