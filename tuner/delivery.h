// From a worker's results to stored trials. Nothing is learnt or counted before it is on disk, so a
// write that fails leaves jobs and points as if the lease had been lost.
#pragma once

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "database/database.h"
#include "proto/whet.pb.h"
#include "tuner/fleet.h"

namespace whet {

struct Delivery {
  Fleet::Return back;
  const v1::Results& results;
  // Whether the results are stored: false if their job had ended.
  absl::StatusOr<bool> stored = false;
  Point::Tally tally;
  bool settled = false;  // StoreDeliveries has seen it.
};

// Stores each round together with its job's progress, and releases its lease whatever happens.
// Screening rounds share one wait for the disk.
void StoreDeliveries(std::span<Delivery* const> deliveries, Database& database, absl::Time now);

}  // namespace whet
