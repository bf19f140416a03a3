// Plans that were stored under an earlier key version.
//
// A plan's key is a hash that no later version can compute again, so such a plan is found by the
// workloads that it uses, and the client judges whether it is for its model. A later plan cannot
// delete it, since only the client knows which one it took. Instead a *tombstone*, a plan round
// with no trials, marks a key for which earlier plans are no longer offered.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "database/sqlite/sqlite.h"

namespace whet {

// The trials of the stored plans for `target` that have a key version before that of `key`, and use
// nothing but `workloads`. Newest first. None once a plan has been timed or dropped under `key`.
absl::StatusOr<std::vector<int64_t>> FindEarlierPlans(Sqlite& sqlite, const std::string& key,
                                                      const std::string& target,
                                                      const std::set<int64_t>& workloads);

// Adds the tombstone, unless it is there or the target has no earlier plan.
absl::Status SupersedeEarlierPlans(Sqlite& sqlite, const std::string& key,
                                   const std::string& target);

// An SQL condition: the row `r` of plan_rounds is a tombstone.
inline constexpr char kIsPlanTombstone[] =
    "NOT EXISTS (SELECT 1 FROM plan_trials WHERE round = r.id)";

}  // namespace whet
