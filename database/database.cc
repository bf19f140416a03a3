#include "database/database.h"

#include <algorithm>
#include <cmath>

#include "absl/time/clock.h"
#include "database/columns.h"
#include "database/earlier_plans.h"
#include "database/inherit.h"
#include "database/reader.h"
#include "database/rows.h"
#include "database/schema.h"
#include "database/sqlite/errors.h"
#include "database/sqlite/local_storage.h"
#include "proto/status.h"

namespace whet {
namespace {

using Row = Sqlite::Row;

// The compiler's kGeneratedBackend, as it is stored. Every other backend is a library.
constexpr char kGeneratedCode[] = "llvm";

int64_t NowUnixMs() { return absl::ToUnixMillis(absl::Now()); }

absl::Status ReadRounds(Sqlite& sqlite, PointHistory& history) {
  int64_t last_round = 0;
  return sqlite.Run(
      Cat("SELECT r.id, confirm, ", kRoundUnit,
          ", schedule, is_incumbent, outcome, cost "
          "FROM points JOIN rounds AS r ON point = points.id JOIN trials ON round = r.id "
          "WHERE points.id = ? ORDER BY r.id, trials.id"),
      {history.id}, [&](const Row& row) {
        if (std::exchange(last_round, row.Integer(0)) != row.Integer(0)) {
          history.rounds.push_back({.confirm = row.Integer(1) != 0, .unit_us = row.Real(2)});
        }
        Trial trial{
            .schedule = row.Text(3), .is_incumbent = row.Integer(4) != 0, .cost = row.Real(6)};
        v1::Measurement::Outcome outcome = v1::Measurement::SKIPPED;
        v1::Measurement::Outcome_Parse(row.Text(5), &outcome);
        trial.measurement.set_outcome(outcome);
        history.rounds.back().trials.push_back(std::move(trial));
      });
}

absl::StatusOr<PointHistory> OpenPoint(Sqlite& sqlite, const PointKey& key,
                                       Inheritance& inheritance) {
  PointHistory history;
  WHET_ASSIGN_OR_RETURN(history.id, FindOrAddPoint(sqlite, key));
  WHET_RETURN_IF_ERROR(inheritance.Inherit(key, history.id).status());
  WHET_RETURN_IF_ERROR(
      sqlite.Run("UPDATE workloads SET family = ?1, label = iif(?2 = '', label, ?2) "
                 "WHERE id = (SELECT workload FROM points WHERE id = ?3) "
                 "  AND (family != ?1 OR ?2 NOT IN ('', label))",
                 {key.family, key.label, history.id}));
  WHET_RETURN_IF_ERROR(sqlite.Run(
      "SELECT unit_us, default_cost FROM points WHERE id = ?", {history.id}, [&](const Row& row) {
        history.scale = {.unit_us = row.Real(0), .default_cost = row.Real(1)};
      }));
  WHET_RETURN_IF_ERROR(ReadRounds(sqlite, history));
  WHET_RETURN_IF_ERROR(
      sqlite.Run("SELECT c.schedule, c.cost, backend != ?, library_version "
                 "FROM confirmed AS c JOIN trials ON trials.id = trial WHERE point = ?",
                 {kGeneratedCode, history.id}, [&](const Row& row) {
                   history.confirmed_costs[row.Text(0)] = row.Real(1);
                   if (row.Integer(2) != 0) history.library_versions[row.Text(0)] = row.Text(3);
                 }));
  WHET_ASSIGN_OR_RETURN(history.rivals, UntimedRivals(sqlite, history.id));
  return history;
}

// A job that had the point open during an import does not know of the imported records, and starts
// a scale of its own. Their costs cannot be compared with that scale, so they become rivals.
absl::Status ReconcileImport(Sqlite& sqlite, int64_t point, const Round& round,
                             const Scale& scale) {
  if (round.trials.empty() || !IsConfirmed(round, round.trials[0])) return absl::OkStatus();
  WHET_ASSIGN_OR_RETURN(
      const int64_t imported,
      sqlite.Integer("UPDATE points SET imported = 0 WHERE id = ? AND imported RETURNING 1",
                     {point}));
  const bool starts_scale = round.trials[0].cost == 1 && scale.unit_us == round.unit_us;
  if (imported == 0 || !starts_scale) return absl::OkStatus();
  WHET_ASSIGN_OR_RETURN(
      const int64_t joins_scale,
      sqlite.Integer("SELECT 1 FROM records WHERE point = ? AND schedule = ? AND cost = 1",
                     {point, round.trials[0].schedule}));
  if (joins_scale != 0) return absl::OkStatus();
  WHET_RETURN_IF_ERROR(sqlite.Run(
      "INSERT OR IGNORE INTO rivals SELECT point, schedule, 0 FROM records WHERE point = ?",
      {point}));
  return sqlite.Run("DELETE FROM confirmed WHERE point = ?", {point});
}

absl::Status AddTrial(Sqlite& sqlite, int64_t point, int64_t round_id, const Round& round,
                      const Trial& trial) {
  const v1::Measurement& measured = trial.measurement;
  WHET_ASSIGN_OR_RETURN(
      const int64_t id,
      sqlite.Insert(
          "INSERT INTO trials VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
          {round_id, int64_t{trial.is_incumbent}, trial.schedule, measured.library_version(),
           v1::Measurement::Outcome_Name(measured.outcome()), measured.message(), trial.cost,
           SamplesText(measured.samples_us()), SamplesText(measured.incumbent_samples_us()),
           int64_t{measured.fully_checked()}, measured.build_ms()}));
  WHET_RETURN_IF_ERROR(sqlite.Run("UPDATE rivals SET timed = 1 WHERE point = ? AND schedule = ?",
                                  {point, trial.schedule}));
  if (trial.backend != kGeneratedCode) {
    WHET_RETURN_IF_ERROR(
        measured.outcome() == v1::Measurement::OK
            ? sqlite.Run("DELETE FROM refuted WHERE point = ? AND schedule = ?",
                         {point, trial.schedule})
            : sqlite.Run("REPLACE INTO refuted VALUES (?, ?, ?)", {point, trial.schedule, id}));
  }
  if (measured.outcome() == v1::Measurement::WRONG_RESULT) {
    return Unconfirm(sqlite, point, trial.schedule);
  }
  if (!IsConfirmed(round, trial)) return absl::OkStatus();
  return sqlite.Run(
      "INSERT INTO confirmed VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (point, schedule) "
      "DO UPDATE SET cost = excluded.cost, trial = excluded.trial WHERE backend != ? OR NOT ?",
      {point, trial.schedule, trial.backend, trial.implementation, trial.weight_layout, trial.cost,
       id, kGeneratedCode, int64_t{trial.is_incumbent}});
}

absl::StatusOr<int64_t> AddPlanTrial(Sqlite& sqlite, int64_t round, bool is_incumbent,
                                     const PlanRound::Entry& entry) {
  v1::Plan rest = entry.plan;
  rest.clear_key();
  rest.clear_target();
  rest.clear_records();
  const v1::Measurement& measured = entry.measurement;
  WHET_ASSIGN_OR_RETURN(
      const int64_t trial,
      sqlite.Insert(
          "INSERT INTO plan_trials VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
          {round, int64_t{is_incumbent}, Sqlite::Blob{rest.SerializeAsString()},
           v1::Measurement::Outcome_Name(measured.outcome()), measured.message(),
           SamplesText(measured.samples_us()), SamplesText(measured.incumbent_samples_us()),
           SamplesText(measured.step_us()), int64_t{measured.fully_checked()},
           std::isfinite(measured.build_ms()) ? measured.build_ms() : 0}));
  int64_t position = 0;
  for (const v1::Record& record : entry.plan.records()) {
    WHET_ASSIGN_OR_RETURN(
        const int64_t point,
        sqlite.Integer("SELECT points.id FROM workloads JOIN points ON workload = workloads.id "
                       "WHERE (key, target, sizes, generator_version) = (?, ?, ?, ?) "
                       "ORDER BY key_version LIMIT 1",
                       {record.key(), record.target(),
                        SizesText({record.sizes().begin(), record.sizes().end()}),
                        record.generator_version()}));
    if (point == 0) return BadInput("a plan names a point that ", sqlite.path(), " does not have");
    WHET_RETURN_IF_ERROR(sqlite.Run("INSERT INTO plan_records VALUES (?, ?, ?, ?)",
                                    {trial, position++, point, record.schedule()}));
  }
  return trial;
}

}  // namespace

bool IsConfirmed(const Round& round, const Trial& trial) {
  return round.confirm && trial.measurement.outcome() == v1::Measurement::OK &&
         trial.measurement.fully_checked();
}

bool HasEnded(const v1::Job& job) {
  return job.state() != v1::Job::QUEUED && job.state() != v1::Job::RUNNING;
}

absl::StatusOr<std::unique_ptr<Database>> Database::Open(const std::string& path,
                                                         const RecordRules* rules) {
  static const RecordRules& no_rules = *new RecordRules;
  WHET_RETURN_IF_ERROR(DatabaseExists(path).status());
  WHET_ASSIGN_OR_RETURN(std::unique_ptr<WriterLock> lock, WriterLock::Take(path));
  WHET_ASSIGN_OR_RETURN(std::unique_ptr<Sqlite> sqlite, Sqlite::Open(path, Sqlite::Mode::kWrite));
  WHET_RETURN_IF_ERROR(Migrate(*sqlite, Migrations()));
  WHET_RETURN_IF_ERROR(sqlite->Script("PRAGMA foreign_keys = ON; PRAGMA synchronous = FULL"));
  if (IsOnLocalStorage(path)) {
    // With no room to start a log, the file still answers lookups, and is only slower to write.
    const absl::Status logging =
        sqlite->Script("PRAGMA journal_size_limit = 8388608; PRAGMA journal_mode = WAL");
    if (!absl::IsResourceExhausted(logging)) WHET_RETURN_IF_ERROR(logging);
  }
  return std::unique_ptr<Database>(
      new Database(std::move(lock), std::move(sqlite), rules != nullptr ? *rules : no_rules));
}

absl::StatusOr<DatabaseReader> Database::OpenReader() const {
  return DatabaseReader::Open(path(), rules_.stem);
}

// A closed file has no log, so that it can be copied alone, and reading it creates no files. SQLite
// does not wait for readers here, hence the retries. If they all fail, the file is still intact.
Database::~Database() {
  for (int attempt = 0; attempt < 50; ++attempt) {
    if (sqlite_->Script("PRAGMA busy_timeout = 20; PRAGMA journal_mode = DELETE").ok()) break;
    absl::SleepFor(absl::Milliseconds(20));
  }
}

absl::StatusOr<std::vector<PointHistory>> Database::OpenPoints(const std::vector<PointKey>& keys) {
  std::vector<PointHistory> histories;
  WHET_RETURN_IF_ERROR(sqlite_->Transaction([&]() -> absl::Status {
    Inheritance inheritance(*sqlite_, rules_);
    for (const PointKey& key : keys) {
      WHET_ASSIGN_OR_RETURN(histories.emplace_back(), OpenPoint(*sqlite_, key, inheritance));
    }
    return absl::OkStatus();
  }));
  return histories;
}

absl::Status Database::AddRound(int64_t point, const Round& round, const Scale& scale,
                                const v1::Job& job) {
  return sqlite_->Transaction([&]() -> absl::Status {
    WHET_RETURN_IF_ERROR(ReconcileImport(*sqlite_, point, round, scale));
    WHET_ASSIGN_OR_RETURN(const int64_t worker, FindOrAddWorker(*sqlite_, round.worker));
    WHET_ASSIGN_OR_RETURN(
        const int64_t id,
        sqlite_->Insert("INSERT INTO rounds VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)",
                        {static_cast<int64_t>(round.lease), point, job.id(), worker, NowUnixMs(),
                         int64_t{round.confirm}, round.calibration_us, round.unit_us}));
    for (const Trial& trial : round.trials) {
      WHET_RETURN_IF_ERROR(AddTrial(*sqlite_, point, id, round, trial));
      if (trial.measurement.outcome() != v1::Measurement::WRONG_RESULT) continue;
      WHET_RETURN_IF_ERROR(
          Inheritance(*sqlite_, rules_).DeleteFromPredecessors(point, trial.schedule));
    }
    // A round that timed nothing says nothing of the scale, which an import may have set.
    if (scale.unit_us > 0) {
      WHET_RETURN_IF_ERROR(
          sqlite_->Run("UPDATE points SET unit_us = ?, default_cost = ? WHERE id = ?",
                       {scale.unit_us, scale.default_cost, point}));
    }
    return UpdateJob(job);
  });
}

absl::Status Database::AddPlanRound(const PlanRound& round, const v1::Job& job) {
  if (round.entries.empty()) return UpdateJob(job);
  const std::string& key = round.entries[0].plan.key();
  const std::string& target = round.entries[0].plan.target();
  return sqlite_->Transaction([&]() -> absl::Status {
    WHET_ASSIGN_OR_RETURN(const int64_t worker, FindOrAddWorker(*sqlite_, round.worker));
    WHET_ASSIGN_OR_RETURN(
        const int64_t id,
        sqlite_->Insert("INSERT INTO plan_rounds VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)",
                        {static_cast<int64_t>(round.lease), job.id(), worker, key, target,
                         NowUnixMs(), round.calibration_us}));
    WHET_RETURN_IF_ERROR(DropPlan(key, target));
    for (int i = 0; i < std::ssize(round.entries); ++i) {
      WHET_ASSIGN_OR_RETURN(const int64_t trial,
                            AddPlanTrial(*sqlite_, id, i == 0, round.entries[i]));
      if (round.winner != i) continue;
      // One of its schedules may have been found wrong while it was being timed.
      WHET_RETURN_IF_ERROR(sqlite_->Run(
          "INSERT INTO plans SELECT ?1, ?2, ?3 WHERE NOT EXISTS ("
          "  SELECT 1 FROM plan_records AS named LEFT JOIN confirmed USING (point, schedule) "
          "  WHERE named.trial = ?3 AND cost IS NULL)",
          {key, target, trial}));
    }
    for (const auto& [point, unit_us] : round.units_us) {
      if (!std::isfinite(unit_us) || unit_us <= 0) continue;
      WHET_RETURN_IF_ERROR(
          sqlite_->Run("UPDATE points SET unit_us = ?1, model_unit_us = ?1, model_round = "
                       "  (SELECT ifnull(max(id), 0) FROM rounds WHERE point = ?2) WHERE id = ?2",
                       {unit_us, point}));
    }
    return UpdateJob(job);
  });
}

absl::Status Database::DropPlan(const std::string& key, const std::string& target) {
  return sqlite_->Transaction([&] {
    WHET_RETURN_IF_ERROR(
        sqlite_->Run("DELETE FROM plans WHERE key = ? AND target = ?", {key, target}));
    return SupersedeEarlierPlans(*sqlite_, key, target);
  });
}

absl::StatusOr<int64_t> Database::AddJob(const v1::JobSpec* spec, const v1::Job& summary) {
  int64_t id = 0;
  WHET_RETURN_IF_ERROR(sqlite_->Transaction([&]() -> absl::Status {
    WHET_ASSIGN_OR_RETURN(
        id, sqlite_->Insert("INSERT INTO jobs VALUES (NULL, ?, 0, ?)",
                            {NowUnixMs(), Sqlite::Blob{summary.SerializeAsString()}}));
    if (spec == nullptr) return absl::OkStatus();
    return sqlite_->Run("INSERT INTO job_specs VALUES (?, ?)",
                        {id, Sqlite::Blob{spec->SerializeAsString()}});
  }));
  return id;
}

absl::Status Database::UpdateJob(const v1::Job& summary) {
  return sqlite_->Transaction([&] {
    WHET_RETURN_IF_ERROR(sqlite_->Run("UPDATE jobs SET summary = ? WHERE id = ?",
                                      {Sqlite::Blob{summary.SerializeAsString()}, summary.id()}));
    if (!HasEnded(summary)) return absl::OkStatus();
    WHET_RETURN_IF_ERROR(sqlite_->Run("UPDATE jobs SET ended = 1 WHERE id = ?", {summary.id()}));
    return sqlite_->Run("DELETE FROM job_specs WHERE job = ?", {summary.id()});
  });
}

absl::StatusOr<std::vector<v1::Job>> Database::UnfinishedSummaries() {
  std::vector<v1::Job> jobs;
  WHET_RETURN_IF_ERROR(sqlite_->Run(
      "SELECT id, summary FROM jobs WHERE NOT ended ORDER BY id", {},
      [&](const Row& row) { jobs.push_back(ParseSummary(row.Integer(0), row.Text(1))); }));
  return jobs;
}

absl::StatusOr<v1::JobSpec> Database::SpecOf(int64_t job) {
  absl::StatusOr<v1::JobSpec> spec = absl::NotFoundError(Cat("job ", job, " has no stored graph"));
  WHET_RETURN_IF_ERROR(
      sqlite_->Run("SELECT spec FROM job_specs WHERE job = ?", {job}, [&](const Row& row) {
        if (!spec.emplace().ParseFromString(row.Text(0))) {
          spec = Damaged(path(), Cat("job ", job, " cannot be read"));
        }
      }));
  return spec;
}

absl::StatusOr<std::vector<int64_t>> Database::JobsWithoutSpec() {
  return sqlite_->Integers(
      "SELECT id FROM jobs WHERE NOT ended "
      "AND NOT EXISTS (SELECT 1 FROM job_specs WHERE job = id) ORDER BY id");
}

// The row's pages reach the disk although it is deleted, and later rows use them.
absl::Status Database::TryWriting() {
  return sqlite_->Transaction([&] {
    WHET_RETURN_IF_ERROR(sqlite_->Run("INSERT INTO jobs VALUES (-1, 0, 1, randomblob(256 << 10))"));
    return sqlite_->Run("DELETE FROM jobs WHERE id = -1");
  });
}

}  // namespace whet
