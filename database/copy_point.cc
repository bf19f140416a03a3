#include "database/copy_point.h"

#include "database/rows.h"
#include "proto/status.h"

namespace whet {
namespace {

absl::Status CopyTrial(Sqlite& source, const Sqlite::Row& theirs, Sqlite& into, int64_t point,
                       int64_t round) {
  WHET_ASSIGN_OR_RETURN(
      const int64_t trial,
      into.Insert("INSERT INTO trials VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", {round},
                  theirs, 2));
  const auto copy = [&](const char* table, const char* columns, const char* parameters) {
    const std::string insert = Cat("INSERT INTO ", table, " (point, trial, ", columns,
                                   ") VALUES (?, ?, ", parameters, ")");
    return source.ForEach(Cat("SELECT ", columns, " FROM ", table, " WHERE trial = ?"),
                          {theirs.Integer(0)}, [&](const Sqlite::Row& row) {
                            return into.Insert(insert, {point, trial}, row, 0).status();
                          });
  };
  WHET_RETURN_IF_ERROR(copy("refuted", "schedule", "?"));
  return copy("confirmed", "schedule, backend, implementation, weight_layout, cost",
              "?, ?, ?, ?, ?");
}

absl::Status CopyRound(Sqlite& source, const Sqlite::Row& theirs, Sqlite& into, int64_t point) {
  WHET_ASSIGN_OR_RETURN(const int64_t worker, CopyWorker(source, theirs.Integer(1), into));
  WHET_ASSIGN_OR_RETURN(
      const int64_t round,
      into.Insert("INSERT INTO rounds (point, worker, unix_ms, confirm, calibration_us, unit_us) "
                  "VALUES (?, ?, ?, ?, ?, ?)",
                  {point, worker}, theirs, 2));
  return source.ForEach(
      "SELECT * FROM trials WHERE round = ? ORDER BY id", {theirs.Integer(0)},
      [&](const Sqlite::Row& row) { return CopyTrial(source, row, into, point, round); });
}

}  // namespace

absl::StatusOr<bool> HasTrials(Sqlite& sqlite, int64_t point) {
  return sqlite.Integer(
      "SELECT 1 FROM rounds JOIN trials ON round = rounds.id WHERE point = ? LIMIT 1", {point});
}

absl::StatusOr<bool> IsKnownAt(Sqlite& sqlite, int64_t point, const std::string& schedule) {
  return sqlite.Integer(
      "SELECT 1 FROM confirmed WHERE point = ?1 AND schedule = ?2 UNION ALL "
      "SELECT 1 FROM rivals WHERE point = ?1 AND schedule = ?2 UNION ALL "
      "SELECT 1 FROM rounds JOIN trials ON round = rounds.id "
      "WHERE point = ?1 AND schedule = ?2 AND outcome = 'WRONG_RESULT' LIMIT 1",
      {point, schedule});
}

absl::Status CopyPoint(Sqlite& source, int64_t theirs, Sqlite& into, int64_t ours) {
  WHET_RETURN_IF_ERROR(source.ForEach(
      "SELECT unit_us, default_cost FROM points WHERE id = ?", {theirs},
      [&](const Sqlite::Row& row) {
        return into.Run(
            "UPDATE points SET unit_us = ?, default_cost = ?, imported = 1 WHERE id = ?",
            {row.Real(0), row.Real(1), ours});
      }));
  // A rival that has lost or failed must not become one again.
  WHET_RETURN_IF_ERROR(source.ForEach("SELECT schedule FROM rivals WHERE point = ? AND timed",
                                      {theirs}, [&](const Sqlite::Row& row) {
                                        return into.Run("REPLACE INTO rivals VALUES (?, ?, 1)",
                                                        {ours, row.Text(0)});
                                      }));
  return source.ForEach(
      Cat("SELECT r.id, worker, unix_ms, confirm, calibration_us, ", kRoundUnit,
          " FROM points JOIN rounds AS r ON point = points.id WHERE points.id = ? ORDER BY r.id"),
      {theirs}, [&](const Sqlite::Row& row) { return CopyRound(source, row, into, ours); });
}

absl::StatusOr<int64_t> CopyWorker(Sqlite& source, int64_t theirs, Sqlite& into) {
  v1::Worker worker;
  WHET_RETURN_IF_ERROR(source.Run("SELECT name, machine, whet_version FROM workers WHERE id = ?",
                                  {theirs}, [&](const Sqlite::Row& row) {
                                    worker.set_name(row.Text(0));
                                    worker.set_machine(row.Text(1));
                                    worker.set_whet_version(row.Text(2));
                                  }));
  return FindOrAddWorker(into, worker);
}

}  // namespace whet
