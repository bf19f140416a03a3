// The statements that several parts of the database share.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "database/database.h"

namespace whet {

// These find a row by its contents, which mean the same in any database, and return its id. A
// workload that exists keeps its family and label, and gets the earliest key version ever stored.
absl::StatusOr<int64_t> FindOrAddPoint(Sqlite& sqlite, const PointKey& key);
absl::StatusOr<int64_t> FindOrAddWorker(Sqlite& sqlite, const v1::Worker& worker);

// Deletes the schedule's confirmed trial. A trigger then drops every stored plan that uses it.
absl::Status Unconfirm(Sqlite& sqlite, int64_t point, const std::string& schedule);
// The schedules of the point's rivals that are still to be timed, sorted.
absl::StatusOr<std::vector<std::string>> UntimedRivals(Sqlite& sqlite, int64_t point);
// The id in plan_trials of the stored plan, or 0 if there is none.
absl::StatusOr<int64_t> StoredPlanTrial(Sqlite& sqlite, std::string_view key,
                                        std::string_view target);

// Selects the columns that ReadPointKey reads, and then the point's id. Add a WHERE clause.
inline constexpr char kSelectPoints[] =
    "SELECT key_version, key, family, sizes, target, generator_version, label, points.id "
    "FROM points JOIN workloads ON workloads.id = workload ";
inline constexpr int kPointIdColumn = 7;
PointKey ReadPointKey(const Sqlite::Row& row);

// An SQL expression: the `unit_us` of the round `r`, or the whole model's if that was timed later.
inline constexpr char kRoundUnit[] =
    "iif(r.id <= model_round AND r.unit_us > 0, model_unit_us, r.unit_us)";

}  // namespace whet
