#include "database/rows.h"

#include "database/columns.h"
#include "proto/status.h"

namespace whet {
namespace {

absl::StatusOr<int64_t> FindOrAddWorkload(Sqlite& sqlite, const PointKey& key) {
  WHET_ASSIGN_OR_RETURN(
      const int64_t id,
      sqlite.Integer("SELECT id FROM workloads WHERE key = ? ORDER BY key_version LIMIT 1",
                     {key.key}));
  if (id == 0) {
    return sqlite.Insert("INSERT INTO workloads VALUES (NULL, ?, ?, ?, ?)",
                         {key.key_version, key.label, key.key, key.family});
  }
  const Sqlite::Values values = {id, key.key_version};
  WHET_ASSIGN_OR_RETURN(
      const int64_t lowered,
      sqlite.Integer("UPDATE workloads SET key_version = ?2 WHERE id = ?1 AND key_version > ?2 "
                     "RETURNING 1",
                     values));
  if (lowered != 0) {
    WHET_RETURN_IF_ERROR(
        sqlite.Run("UPDATE lookup_index SET key_version = ?2 WHERE workload = ?1", values));
  }
  return id;
}

}  // namespace

absl::StatusOr<int64_t> FindOrAddPoint(Sqlite& sqlite, const PointKey& key) {
  WHET_ASSIGN_OR_RETURN(const int64_t workload, FindOrAddWorkload(sqlite, key));
  const std::string sizes = SizesText(key.sizes);
  const Sqlite::Values values = {workload, key.target, sizes, key.generator_version};
  WHET_ASSIGN_OR_RETURN(
      const int64_t id,
      sqlite.Integer(
          "SELECT id FROM points WHERE (workload, target, sizes, generator_version) = (?, ?, ?, ?)",
          values));
  if (id != 0) return id;
  return sqlite.Insert(
      "INSERT INTO points (workload, target, sizes, generator_version) VALUES (?, ?, ?, ?)",
      values);
}

absl::StatusOr<int64_t> FindOrAddWorker(Sqlite& sqlite, const v1::Worker& worker) {
  const Sqlite::Values values = {worker.name(), worker.machine(), worker.whet_version()};
  WHET_ASSIGN_OR_RETURN(
      const int64_t id,
      sqlite.Integer("SELECT id FROM workers WHERE (name, machine, whet_version) = (?, ?, ?)",
                     values));
  return id != 0 ? id : sqlite.Insert("INSERT INTO workers VALUES (NULL, ?, ?, ?)", values);
}

absl::Status Unconfirm(Sqlite& sqlite, int64_t point, const std::string& schedule) {
  return sqlite.Run("DELETE FROM confirmed WHERE point = ? AND schedule = ?", {point, schedule});
}

absl::StatusOr<std::vector<std::string>> UntimedRivals(Sqlite& sqlite, int64_t point) {
  std::vector<std::string> rivals;
  WHET_RETURN_IF_ERROR(
      sqlite.Run("SELECT schedule FROM rivals WHERE point = ? AND NOT timed ORDER BY schedule",
                 {point}, [&](const Sqlite::Row& row) { rivals.push_back(row.Text(0)); }));
  return rivals;
}

absl::StatusOr<int64_t> StoredPlanTrial(Sqlite& sqlite, std::string_view key,
                                        std::string_view target) {
  return sqlite.Integer("SELECT trial FROM plans WHERE key = ? AND target = ?", {key, target});
}

PointKey ReadPointKey(const Sqlite::Row& row) {
  return {.key_version = static_cast<int>(row.Integer(0)),
          .key = row.Text(1),
          .family = row.Text(2),
          .sizes = ParseSizesText(row.Text(3)),
          .target = row.Text(4),
          .generator_version = static_cast<int>(row.Integer(5)),
          .label = row.Text(6)};
}

}  // namespace whet
