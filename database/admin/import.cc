#include "database/admin/import.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "absl/strings/str_join.h"
#include "database/copy_point.h"
#include "database/inherit.h"
#include "database/mixes.h"
#include "database/reader.h"
#include "database/rows.h"
#include "proto/status.h"

namespace whet {
namespace {

constexpr int64_t kPointsInABatch = 50;

// Checks the text that will be sent in responses or shown, and that no other check reads.
absl::Status CheckPlainText(Sqlite& source) {
  constexpr std::pair<const char*, const char*> kColumns[] = {{"workloads", "label"},
                                                              {"workloads", "family"},
                                                              {"workers", "name"},
                                                              {"workers", "machine"},
                                                              {"workers", "whet_version"},
                                                              {"trials", "schedule"},
                                                              {"trials", "library_version"},
                                                              {"confirmed", "backend"},
                                                              {"confirmed", "implementation"},
                                                              {"confirmed", "weight_layout"},
                                                              {"plans", "key"},
                                                              {"plans", "target"},
                                                              {"mixes", "model"},
                                                              {"mixes", "target"}};
  for (const auto& [table, column] : kColumns) {
    WHET_ASSIGN_OR_RETURN(
        const int64_t odd,
        source.Integer(Cat("SELECT 1 FROM (SELECT ", column, " AS text FROM ", table,
                           ") WHERE length(text) > 16384 OR text GLOB '*[^ -~]*' "
                           "OR length(text) != length(CAST(text AS BLOB)) LIMIT 1")));
    if (odd != 0) {
      return BadInput(source.path(), " cannot be imported: ", table, ".", column,
                      " holds text that is too long, or is not printable ASCII");
    }
  }
  return absl::OkStatus();
}

class Merger {
 public:
  Merger(Sqlite& source, const RecordRules& rules, const Editor& editor)
      : source_(source), rules_(rules), editor_(editor) {}

  absl::StatusOr<v1::ImportResponse> Merge() {
    WHET_RETURN_IF_ERROR(EditInBatches(editor_, [&](Sqlite& into, int64_t& last) {
      Inheritance inheritance(into, rules_);
      return source_.ForEach(
          Cat(kSelectPoints,
              "WHERE points.id > ? AND EXISTS (SELECT 1 FROM confirmed WHERE point = points.id) "
              "ORDER BY points.id LIMIT ?"),
          {last, kPointsInABatch}, [&](const Row& row) {
            last = row.Integer(kPointIdColumn);
            return MergePoint(into, inheritance, ReadPointKey(row), last);
          });
    }));
    if (oldest_key_version_ < rules_.key_version || has_stale_points_) {
      WHET_RETURN_IF_ERROR(AddRivalsToSuccessors());
    }
    WHET_RETURN_IF_ERROR(source_.ForEach(
        "SELECT key, target, trial FROM plans ORDER BY trial", {}, [&](const Row& row) {
          return EditInTransaction(editor_, [&](Sqlite& into) {
            return MergePlan(into, row.Text(0), row.Text(1), row.Integer(2));
          });
        }));
    WHET_RETURN_IF_ERROR(
        source_.ForEach("SELECT DISTINCT model, target FROM mixes", {}, [&](const Row& row) {
          return EditInTransaction(editor_, [&](Sqlite& into) {
            return CopyMixes(source_, {row.Text(0), row.Text(1)}, into);
          });
        }));
    return counts_;
  }

 private:
  using Row = Sqlite::Row;

  absl::Status MergePoint(Sqlite& into, Inheritance& inheritance, const PointKey& key,
                          int64_t theirs) {
    WHET_ASSIGN_OR_RETURN(
        const int64_t records,
        source_.Integer("SELECT count(*) FROM records WHERE point = ?", {theirs}));
    if (!rules_.Covers(key)) {
      counts_.set_skipped(counts_.skipped() + records);
      return absl::OkStatus();
    }
    WHET_ASSIGN_OR_RETURN(const int64_t ours, FindOrAddPoint(into, key));
    oldest_key_version_ = std::min(oldest_key_version_, key.key_version);
    has_stale_points_ |= key.generator_version < rules_.generator_version;
    WHET_ASSIGN_OR_RETURN(const bool measured, HasTrials(into, ours));
    if (!measured) {
      WHET_RETURN_IF_ERROR(CopyPoint(source_, theirs, into, ours));
      counts_.set_added(counts_.added() + records);
    }
    WHET_RETURN_IF_ERROR(
        source_.ForEach("SELECT schedule FROM records WHERE point = ?1 AND ?2 UNION "
                        "SELECT schedule FROM rivals WHERE point = ?1 AND NOT timed",
                        {theirs, int64_t{measured}},
                        [&](const Row& row) { return AddRival(into, key, ours, row.Text(0)); }));
    // The copied records would otherwise hide those that the point's predecessors have here.
    const bool is_current = key.generator_version == rules_.generator_version;
    return !measured && is_current ? Inherit(inheritance, key, ours) : absl::OkStatus();
  }

  absl::Status Inherit(Inheritance& inheritance, const PointKey& key, int64_t point) {
    WHET_ASSIGN_OR_RETURN(const int64_t rivals, inheritance.Inherit(key, point));
    counts_.set_rivals(counts_.rivals() + rivals);
    return absl::OkStatus();
  }

  absl::Status AddRival(Sqlite& into, const PointKey& key, int64_t point,
                        const std::string& schedule) {
    WHET_ASSIGN_OR_RETURN(const bool known, IsKnownAt(into, point, schedule));
    if (known) {
      counts_.set_known(counts_.known() + 1);
    } else if (key.generator_version != rules_.generator_version) {
      counts_.set_skipped(counts_.skipped() + 1);
    } else {
      counts_.set_rivals(counts_.rivals() + 1);
      return into.Run("INSERT INTO rivals VALUES (?, ?, 0)", {point, schedule});
    }
    return absl::OkStatus();
  }

  // An imported point may be the predecessor (inherit.h) of one that was measured here, under a
  // later key or by a later code generator.
  absl::Status AddRivalsToSuccessors() {
    return EditInBatches(editor_, [&](Sqlite& into, int64_t& last) {
      Inheritance inheritance(into, rules_);
      return into.ForEach(
          Cat(kSelectPoints,
              "WHERE points.id > ? AND EXISTS (SELECT 1 FROM confirmed WHERE point = points.id) "
              "AND key_version > ? AND generator_version = ? ORDER BY points.id LIMIT ?"),
          {last, has_stale_points_ ? 0 : oldest_key_version_, rules_.generator_version,
           kPointsInABatch},
          [&](const Row& row) {
            last = row.Integer(kPointIdColumn);
            return Inherit(inheritance, ReadPointKey(row), last);
          });
    });
  }

  // A plan is copied if its key has none here, and all its schedules are confirmed here.
  absl::Status MergePlan(Sqlite& into, const std::string& key, const std::string& target,
                         int64_t theirs) {
    WHET_ASSIGN_OR_RETURN(const int64_t stored, StoredPlanTrial(into, key, target));
    if (stored != 0) return absl::OkStatus();
    std::vector<std::pair<int64_t, std::string>> uses;
    bool confirmed = true;
    WHET_RETURN_IF_ERROR(source_.ForEach(
        "SELECT key, target, sizes, generator_version, schedule FROM plan_records "
        "JOIN points ON points.id = point JOIN workloads ON workloads.id = workload "
        "WHERE trial = ? ORDER BY position",
        {theirs}, [&](const Row& row) -> absl::Status {
          WHET_ASSIGN_OR_RETURN(
              const int64_t point,
              into.Integer("SELECT point FROM workloads JOIN points ON workload = workloads.id "
                           "JOIN confirmed ON point = points.id "
                           "WHERE (key, target, sizes, generator_version, schedule) "
                           "= (?, ?, ?, ?, ?)",
                           {row.Text(0), row.Text(1), row.Text(2), row.Integer(3), row.Text(4)}));
          confirmed = confirmed && point != 0;
          uses.emplace_back(point, row.Text(4));
          return absl::OkStatus();
        }));
    if (!confirmed) return absl::OkStatus();
    WHET_ASSIGN_OR_RETURN(const int64_t trial, CopyPlanTrial(into, theirs));
    int64_t position = 0;
    for (const auto& [point, schedule] : uses) {
      WHET_RETURN_IF_ERROR(into.Run("INSERT INTO plan_records VALUES (?, ?, ?, ?)",
                                    {trial, position++, point, schedule}));
    }
    counts_.set_plans(counts_.plans() + 1);
    return into.Run("INSERT INTO plans VALUES (?, ?, ?)", {key, target, trial});
  }

  absl::StatusOr<int64_t> CopyPlanTrial(Sqlite& into, int64_t theirs) {
    absl::StatusOr<int64_t> round;
    WHET_RETURN_IF_ERROR(source_.ForEach(
        "SELECT worker, key, target, unix_ms, calibration_us FROM plan_rounds "
        "WHERE id = (SELECT round FROM plan_trials WHERE id = ?)",
        {theirs}, [&](const Row& row) -> absl::Status {
          WHET_ASSIGN_OR_RETURN(const int64_t worker, CopyWorker(source_, row.Integer(0), into));
          round = into.Insert("INSERT INTO plan_rounds VALUES (NULL, NULL, NULL, ?, ?, ?, ?, ?)",
                              {worker}, row, 1);
          return absl::OkStatus();
        }));
    WHET_RETURN_IF_ERROR(round.status());
    absl::StatusOr<int64_t> trial;
    WHET_RETURN_IF_ERROR(
        source_.Run("SELECT * FROM plan_trials WHERE id = ?", {theirs}, [&](const Row& row) {
          trial = into.Insert("INSERT INTO plan_trials VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                              {*round}, row, 2);
        }));
    return trial;
  }

  Sqlite& source_;
  const RecordRules& rules_;
  const Editor& editor_;
  v1::ImportResponse counts_;
  // These two are of the points merged so far.
  int oldest_key_version_ = rules_.key_version;
  bool has_stale_points_ = false;
};

}  // namespace

absl::StatusOr<v1::ImportResponse> ImportDatabase(const std::string& path, const RecordRules& rules,
                                                  const Editor& editor) {
  WHET_ASSIGN_OR_RETURN(const std::unique_ptr<Sqlite> source, OpenExisting(path));
  if (std::error_code ignored; std::filesystem::file_size(path, ignored) > kLargestImportBytes) {
    return ImportTooLarge();
  }
  absl::StatusOr<v1::ImportResponse> counts;
  WHET_RETURN_IF_ERROR(source->Transaction([&]() -> absl::Status {
    WHET_ASSIGN_OR_RETURN(const std::vector<std::string> faults, FindFaults(*source, rules));
    if (!faults.empty()) {
      return BadInput(path, " cannot be imported:\n  ", absl::StrJoin(faults, "\n  "));
    }
    WHET_RETURN_IF_ERROR(CheckPlainText(*source));
    counts = Merger(*source, rules, editor).Merge();
    return counts.status();
  }));
  return counts;
}

absl::Status ImportTooLarge() {
  return BadInput("a file to import may have up to ", kLargestImportBytes >> 30,
                  " GiB: prune it, or export some models from it");
}

absl::StatusOr<std::vector<RivalPoint>> FindRivalPoints(Database& database,
                                                        const RecordRules& rules) {
  Sqlite& sqlite = database.sqlite();
  std::vector<RivalPoint> points;
  WHET_RETURN_IF_ERROR(sqlite.ForEach(
      Cat(kSelectPoints,
          "WHERE points.id IN (SELECT point FROM rivals WHERE NOT timed) "
          "AND key_version <= ? AND generator_version = ? ORDER BY points.id"),
      {rules.key_version, rules.generator_version}, [&](const Sqlite::Row& row) -> absl::Status {
        RivalPoint& entry = points.emplace_back(RivalPoint{ReadPointKey(row)});
        WHET_ASSIGN_OR_RETURN(entry.rivals, UntimedRivals(sqlite, row.Integer(kPointIdColumn)));
        return absl::OkStatus();
      }));
  return points;
}

}  // namespace whet
