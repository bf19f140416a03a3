#include "database/check.h"

#include <map>

#include "database/columns.h"
#include "database/mixes.h"
#include "database/reader.h"
#include "database/rows.h"
#include "database/sqlite/errors.h"
#include "proto/status.h"

namespace whet {
namespace {

constexpr int64_t kFaultsOfAKind = 10;
constexpr size_t kLongestFault = 400;

// The query `rows` selects the ids of the rows that break the invariant.
struct Invariant {
  const char* row;
  const char* fault;
  const char* rows;
};

constexpr Invariant kInvariants[] = {
    {"point", "its scale is not a time",
     "SELECT id FROM points WHERE min(unit_us, default_cost, model_unit_us) < 0 "
     "OR max(unit_us, default_cost, model_unit_us) > 1e30 "
     "OR (unit_us = 0 AND EXISTS (SELECT 1 FROM confirmed WHERE point = points.id))"},
    {"round", "its scale is not a time",
     "SELECT id FROM rounds WHERE unit_us NOT BETWEEN 0 AND 1e30"},
    {"trial", "its outcome is unknown",
     "SELECT id FROM trials "
     "WHERE outcome NOT IN ('OK', 'BUILD_ERROR', 'CRASH', 'TIMEOUT', 'WRONG_RESULT')"},
    {"trial", "its cost does not fit its outcome",
     "SELECT id FROM trials WHERE cost NOT BETWEEN 0 AND 1e30 OR (outcome = 'OK' AND cost = 0)"},
    {"trial", "its samples are not JSON",
     "SELECT id FROM trials "
     "WHERE NOT (json_valid(samples_us) AND json_valid(incumbent_samples_us))"},
    {"trial", "it is listed as confirmed, but did not pass a confirming round",
     "SELECT trial FROM confirmed JOIN trials ON trials.id = trial "
     "JOIN rounds ON rounds.id = round WHERE NOT (outcome = 'OK' AND fully_checked AND confirm)"},
    {"trial", "it is listed as confirmed with another point, schedule or cost",
     "SELECT trial FROM confirmed AS c JOIN trials AS t ON t.id = trial "
     "JOIN rounds AS r ON r.id = round "
     "WHERE (c.point, c.schedule, c.cost) != (r.point, t.schedule, t.cost)"},
    {"trial", "it is listed as confirmed, but its schedule was found wrong later",
     "SELECT c.trial FROM trials AS t CROSS JOIN rounds AS r ON r.id = round "
     "CROSS JOIN confirmed AS c ON (c.point, c.schedule) = (r.point, t.schedule) "
     "WHERE outcome = 'WRONG_RESULT' AND t.id > c.trial"},
    {"trial", "it is listed as refuting a schedule that it did not fail at",
     "SELECT trial FROM refuted AS f JOIN trials AS t ON t.id = trial "
     "JOIN rounds AS r ON r.id = round "
     "WHERE outcome = 'OK' OR (f.point, f.schedule) != (r.point, t.schedule)"},
    {"plan trial", "it is the stored plan, but uses a schedule that is not confirmed",
     "SELECT DISTINCT plans.trial FROM plans JOIN plan_records USING (trial) "
     "LEFT JOIN confirmed USING (point, schedule) WHERE cost IS NULL"},
    {"plan trial", "it is stored under another key or target than it was timed for",
     "SELECT trial FROM plans JOIN plan_trials AS t ON t.id = trial "
     "JOIN plan_rounds AS r ON r.id = round WHERE (plans.key, plans.target) != (r.key, r.target)"},
    {"point", "its records are missing from lookup_index",
     "SELECT point FROM (SELECT * FROM latest_points EXCEPT SELECT * FROM lookup_index)"},
    {"point", "lookup_index lists it wrongly",
     "SELECT point FROM (SELECT * FROM lookup_index EXCEPT SELECT * FROM latest_points)"},
    {"job", "it has ended, but its graph is still stored",
     "SELECT id FROM jobs JOIN job_specs ON job = id WHERE ended"},
};

class Checker {
 public:
  Checker(Sqlite& sqlite, const RecordRules& rules) : sqlite_(sqlite), rules_(rules) {}

  // A stage runs only if those before it have found nothing, since it relies on what they check.
  absl::StatusOr<std::vector<std::string>> Check() {
    for (const auto stage : {&Checker::CheckSchema, &Checker::CheckPages, &Checker::CheckRows}) {
      const absl::Status status = (this->*stage)();
      if (!IsDamage(status)) WHET_RETURN_IF_ERROR(status);
      if (!status.ok()) Add(status.message());
      if (!faults_.empty()) break;
    }
    return std::move(faults_);
  }

 private:
  using Row = Sqlite::Row;

  // A fault may quote any bytes of the file, so it is shortened and made printable.
  template <typename... Parts>
  void Add(const Parts&... parts) {
    std::string fault = Cat(parts...).substr(0, kLongestFault);
    for (char& byte : fault) byte = byte >= ' ' && byte <= '~' ? byte : byte == '\n' ? ' ' : '?';
    faults_.push_back(std::move(fault));
  }

  static absl::StatusOr<std::map<std::string, std::string>> Definitions(Sqlite& sqlite) {
    std::map<std::string, std::string> definitions;
    WHET_RETURN_IF_ERROR(
        sqlite.Run("SELECT type || ' ' || name, sql FROM sqlite_schema "
                   "WHERE name NOT IN ('sqlite_stat1', 'sqlite_stat4')",
                   {}, [&](const Row& row) { definitions[row.Text(0)] = row.Text(1); }));
    return definitions;
  }

  // This comes before any query, since a foreign view or index could compute anything.
  absl::Status CheckSchema() {
    WHET_ASSIGN_OR_RETURN(const std::unique_ptr<Sqlite> fresh, Sqlite::OpenPrivate("the schema"));
    WHET_RETURN_IF_ERROR(Migrate(*fresh, Migrations()));
    WHET_ASSIGN_OR_RETURN(const auto wanted, Definitions(*fresh));
    WHET_ASSIGN_OR_RETURN(const auto found, Definitions(sqlite_));
    for (const auto& [name, sql] : wanted) {
      if (!found.contains(name)) {
        Add("schema: ", name, " is missing");
      } else if (found.at(name) != sql) {
        Add("schema: ", name, " has been changed");
      }
    }
    for (const auto& [name, sql] : found) {
      if (!wanted.contains(name) && std::ssize(faults_) < kFaultsOfAKind) {
        Add("schema: ", name, " is not Whet's");
      }
    }
    return absl::OkStatus();
  }

  absl::Status CheckPages() {
    return sqlite_.Run(Cat("PRAGMA integrity_check(", kFaultsOfAKind, ")"), {},
                       [&](const Row& row) {
                         if (row.Text(0) != "ok") Add("integrity: ", row.Text(0));
                       });
  }

  absl::Status CheckRows() {
    WHET_RETURN_IF_ERROR(
        sqlite_.Run("SELECT [table], parent, count(*) FROM pragma_foreign_key_check GROUP BY 1, 2",
                    {}, [&](const Row& row) {
                      Add("foreign key: ", row.Text(0), " refers to missing rows of ", row.Text(1),
                          " (", row.Integer(2), " in all)");
                    }));
    for (const Invariant& invariant : kInvariants) {
      WHET_RETURN_IF_ERROR(sqlite_.Run(
          Cat(invariant.rows, " LIMIT ?"), {kFaultsOfAKind},
          [&](const Row& row) { Add(invariant.row, " ", row.Integer(0), ": ", invariant.fault); }));
    }
    WHET_RETURN_IF_ERROR(CheckMessages());
    return CheckPoints();
  }

  absl::Status CheckMessages() {
    int64_t count = 0;
    WHET_RETURN_IF_ERROR(sqlite_.Run("SELECT id, plan FROM plan_trials", {}, [&](const Row& row) {
      if (v1::Plan().ParseFromString(row.Text(1)) || ++count > kFaultsOfAKind) return;
      Add("plan trial ", row.Integer(0), ": its plan cannot be read");
    }));
    WHET_RETURN_IF_ERROR(sqlite_.Run("SELECT id, tag, mix FROM mixes", {}, [&](const Row& row) {
      v1::Mix mix;
      const bool sound = mix.ParseFromString(row.Text(2)) && CheckMix(mix).ok() &&
                         !mix.points().empty() && mix.tag() == row.Text(1);
      if (sound || ++count > kFaultsOfAKind) return;
      Add("mix ", row.Integer(0), ": its sizes cannot be read, or are not valid");
    }));
    return sqlite_.Run("SELECT id, summary, ended, spec FROM jobs LEFT JOIN job_specs ON job = id",
                       {}, [&](const Row& row) {
                         v1::Job job;
                         const bool sound = job.ParseFromString(row.Text(1)) &&
                                            HasEnded(job) == (row.Integer(2) != 0) &&
                                            v1::JobSpec().ParseFromString(row.Text(3));
                         if (sound || ++count > kFaultsOfAKind) return;
                         Add("job ", row.Integer(0),
                             ": it cannot be read, or its state contradicts itself");
                       });
  }

  absl::Status CheckPoints() {
    int64_t count = 0;
    return sqlite_.ForEach(kSelectPoints, {}, [&](const Row& row) -> absl::Status {
      const PointKey key = ReadPointKey(row);
      if (count >= kFaultsOfAKind || !rules_.Covers(key)) return absl::OkStatus();
      WHET_ASSIGN_OR_RETURN(const std::vector<Trial> trials,
                            TrialsToCheck(sqlite_, row.Integer(kPointIdColumn)));
      if (trials.empty()) return absl::OkStatus();
      const absl::Status status = SizesText(key.sizes) == row.Text(3)
                                      ? rules_.check(key, trials)
                                      : BadInput("its sizes cannot be read");
      if (status.ok()) return absl::OkStatus();
      ++count;
      Add("point ", row.Integer(kPointIdColumn), ": ", status.message());
      return absl::OkStatus();
    });
  }

  Sqlite& sqlite_;
  const RecordRules& rules_;
  std::vector<std::string> faults_;
};

}  // namespace

absl::StatusOr<std::vector<Trial>> TrialsToCheck(Sqlite& sqlite, int64_t point) {
  std::vector<Trial> trials;
  WHET_RETURN_IF_ERROR(
      sqlite.Run("SELECT schedule, backend, implementation, weight_layout, cost "
                 "FROM confirmed WHERE point = ?1 UNION ALL "
                 "SELECT schedule, '', '', '', 0 FROM rivals WHERE point = ?1 AND NOT timed",
                 {point}, [&](const Sqlite::Row& row) {
                   trials.push_back({.schedule = row.Text(0),
                                     .cost = row.Real(4),
                                     .backend = row.Text(1),
                                     .implementation = row.Text(2),
                                     .weight_layout = row.Text(3)});
                 }));
  return trials;
}

absl::StatusOr<std::vector<std::string>> FindFaults(Sqlite& sqlite, const RecordRules& rules) {
  return Checker(sqlite, rules).Check();
}

absl::StatusOr<std::vector<std::string>> CheckDatabase(const std::string& path,
                                                       const RecordRules& rules) {
  const absl::StatusOr<std::unique_ptr<Sqlite>> sqlite = OpenExisting(path);
  if (IsDamage(sqlite.status())) return std::vector{std::string(sqlite.status().message())};
  WHET_RETURN_IF_ERROR(sqlite.status());
  // Closing the connection ends the transaction. In a damaged file, committing it may fail.
  WHET_RETURN_IF_ERROR((*sqlite)->Run("BEGIN"));
  return FindFaults(**sqlite, rules);
}

}  // namespace whet
