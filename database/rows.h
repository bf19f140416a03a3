// Rows that stand for the same thing in any database, and so are found by what they hold.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "database/database.h"

namespace whet {

// These return the row's id. A workload that exists keeps its family and its label, and has the
// earliest key version that it was ever stored under.
absl::StatusOr<int64_t> FindOrAddPoint(Sqlite& sqlite, const PointKey& key);
absl::StatusOr<int64_t> FindOrAddWorker(Sqlite& sqlite, const v1::Worker& worker);

// Selects the columns that ReadPointKey reads, and then the point's id. Add a WHERE clause.
inline constexpr char kSelectPoints[] =
    "SELECT key_version, key, family, sizes, target, generator_version, label, points.id "
    "FROM points JOIN workloads ON workloads.id = workload ";
inline constexpr int kPointIdColumn = 7;
PointKey ReadPointKey(const Sqlite::Row& row);

// What a round, as r, says of its point's `unit_us`, unless a whole model has been timed since.
inline constexpr char kRoundUnit[] =
    "iif(r.id <= model_round AND r.unit_us > 0, model_unit_us, r.unit_us)";

}  // namespace whet
