#include "database/database.h"

#include <linux/magic.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>

#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "database/columns.h"
#include "database/reader.h"
#include "database/schema.h"
#include "proto/status.h"

namespace whet {
namespace {

using Row = Sqlite::Row;

// A write-ahead log needs memory shared between all that use the file.
bool IsOnNetwork(const std::string& path) {
  constexpr std::array<uint32_t, 7> kNetworkSystems = {
      NFS_SUPER_MAGIC,  SMB_SUPER_MAGIC,  CIFS_SUPER_MAGIC, SMB2_SUPER_MAGIC,
      CEPH_SUPER_MAGIC, FUSE_SUPER_MAGIC, V9FS_MAGIC};
  struct statfs system{};
  return statfs(path.c_str(), &system) == 0 &&
         std::ranges::count(kNetworkSystems, static_cast<uint32_t>(system.f_type)) > 0;
}

std::string SamplesText(const google::protobuf::RepeatedField<double>& samples) {
  return Cat("[", absl::StrJoin(samples, ","), "]");
}

int64_t NowUnixMs() { return absl::ToUnixMillis(absl::Now()); }

absl::Status ReadRounds(Sqlite& sqlite, PointHistory& history) {
  int64_t last_round = 0;
  return sqlite.Run(
      "SELECT rounds.id, confirm, unit_us, schedule, is_incumbent, outcome, cost "
      "FROM rounds JOIN trials ON trials.round = rounds.id WHERE point = ? "
      "ORDER BY rounds.id, trials.id",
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

absl::StatusOr<PointHistory> OpenPoint(Sqlite& sqlite, const PointKey& key) {
  WHET_ASSIGN_OR_RETURN(
      const int64_t workload,
      sqlite.Integer("INSERT INTO workloads (key_version, key, family) VALUES (?, ?, ?) "
                     "ON CONFLICT DO UPDATE SET family = excluded.family RETURNING id",
                     {key.key_version, key.key, key.family}));
  PointHistory history;
  WHET_RETURN_IF_ERROR(sqlite.Run(
      "INSERT INTO points (workload, target, sizes, generator_version) VALUES (?, ?, ?, ?) "
      "ON CONFLICT DO UPDATE SET unit_us = unit_us RETURNING id, unit_us, default_cost",
      {workload, key.target, SizesText(key.sizes), key.generator_version}, [&](const Row& row) {
        history.id = row.Integer(0);
        history.scale = {.unit_us = row.Real(1), .default_cost = row.Real(2)};
      }));
  WHET_RETURN_IF_ERROR(ReadRounds(sqlite, history));
  WHET_RETURN_IF_ERROR(
      sqlite.Run("SELECT schedule, cost FROM confirmed WHERE point = ?", {history.id},
                 [&](const Row& row) { history.confirmed_costs[row.Text(0)] = row.Real(1); }));
  return history;
}

absl::Status AddTrial(Sqlite& sqlite, int64_t point, int64_t round_id, const Round& round,
                      const Trial& trial) {
  const v1::Measurement& measured = trial.measurement;
  WHET_ASSIGN_OR_RETURN(
      const int64_t id,
      sqlite.Integer(
          "INSERT INTO trials (round, is_incumbent, schedule, outcome, message, cost, samples_us, "
          "incumbent_samples_us, fully_checked, build_ms) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) "
          "RETURNING id",
          {round_id, int64_t{trial.is_incumbent}, trial.schedule,
           v1::Measurement::Outcome_Name(measured.outcome()), measured.message(), trial.cost,
           SamplesText(measured.samples_us()), SamplesText(measured.incumbent_samples_us()),
           int64_t{measured.fully_checked()}, measured.build_ms()}));
  if (measured.outcome() == v1::Measurement::WRONG_RESULT) {
    return sqlite.Run("DELETE FROM confirmed WHERE point = ? AND schedule = ?",
                      {point, trial.schedule});
  }
  if (!IsConfirmed(round, trial)) return absl::OkStatus();
  return sqlite.Run("INSERT INTO confirmed VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
                    {point, trial.schedule, trial.backend, trial.implementation,
                     trial.weight_layout, trial.cost, id});
}

}  // namespace

bool IsConfirmed(const Round& round, const Trial& trial) {
  return round.confirm && trial.measurement.outcome() == v1::Measurement::OK &&
         trial.measurement.fully_checked();
}

bool HasEnded(const v1::Job& job) {
  return job.state() != v1::Job::QUEUED && job.state() != v1::Job::RUNNING;
}

absl::StatusOr<std::unique_ptr<Database>> Database::Open(const std::string& path) {
  WHET_RETURN_IF_ERROR(DatabaseExists(path).status());
  WHET_ASSIGN_OR_RETURN(std::unique_ptr<WriterLock> lock, WriterLock::Take(path));
  WHET_ASSIGN_OR_RETURN(std::unique_ptr<Sqlite> sqlite, Sqlite::Open(path, Sqlite::Mode::kWrite));
  WHET_RETURN_IF_ERROR(Migrate(*sqlite, Migrations()));
  WHET_RETURN_IF_ERROR(sqlite->Script("PRAGMA foreign_keys = ON; PRAGMA synchronous = FULL"));
  if (!IsOnNetwork(path)) WHET_RETURN_IF_ERROR(sqlite->Script("PRAGMA journal_mode = WAL"));
  return std::unique_ptr<Database>(new Database(std::move(lock), std::move(sqlite)));
}

// At rest the file has no log, so that it can be copied alone and read without a trace. SQLite does
// not wait for readers here, and if one stays for long the file is whole all the same.
Database::~Database() {
  for (int attempt = 0; attempt < 50; ++attempt) {
    if (sqlite_->Script("PRAGMA busy_timeout = 20; PRAGMA journal_mode = DELETE").ok()) break;
    absl::SleepFor(absl::Milliseconds(20));
  }
}

absl::StatusOr<std::vector<PointHistory>> Database::OpenPoints(const std::vector<PointKey>& keys) {
  std::vector<PointHistory> histories;
  WHET_RETURN_IF_ERROR(sqlite_->Transaction([&]() -> absl::Status {
    for (const PointKey& key : keys) {
      WHET_ASSIGN_OR_RETURN(histories.emplace_back(), OpenPoint(*sqlite_, key));
    }
    return absl::OkStatus();
  }));
  return histories;
}

absl::Status Database::AddRound(int64_t point, const Round& round, const Scale& scale,
                                const v1::Job& job) {
  return sqlite_->Transaction([&]() -> absl::Status {
    WHET_ASSIGN_OR_RETURN(
        const int64_t worker,
        sqlite_->Integer(
            "INSERT INTO workers (name, machine, whet_version) VALUES (?, ?, ?) "
            "ON CONFLICT DO UPDATE SET name = name RETURNING id",
            {round.worker.name(), round.worker.machine(), round.worker.whet_version()}));
    WHET_ASSIGN_OR_RETURN(
        const int64_t id,
        sqlite_->Integer("INSERT INTO rounds VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING id",
                         {static_cast<int64_t>(round.lease), point, job.id(), worker, NowUnixMs(),
                          int64_t{round.confirm}, round.calibration_us, round.unit_us}));
    for (const Trial& trial : round.trials) {
      WHET_RETURN_IF_ERROR(AddTrial(*sqlite_, point, id, round, trial));
    }
    WHET_RETURN_IF_ERROR(
        sqlite_->Run("UPDATE points SET unit_us = ?, default_cost = ? WHERE id = ?",
                     {scale.unit_us, scale.default_cost, point}));
    return UpdateJob(job);
  });
}

absl::StatusOr<int64_t> Database::AddJob(const v1::JobSpec* spec, const v1::Job& summary) {
  int64_t id = 0;
  WHET_RETURN_IF_ERROR(sqlite_->Transaction([&]() -> absl::Status {
    WHET_ASSIGN_OR_RETURN(
        id, sqlite_->Integer("INSERT INTO jobs VALUES (NULL, ?, 0, ?) RETURNING id",
                             {NowUnixMs(), Sqlite::Blob{summary.SerializeAsString()}}));
    if (spec == nullptr) return absl::OkStatus();
    return sqlite_->Run("INSERT INTO job_specs VALUES (?, ?)",
                        {id, Sqlite::Blob{spec->SerializeAsString()}});
  }));
  return id;
}

absl::Status Database::UpdateJob(const v1::Job& summary) {
  WHET_RETURN_IF_ERROR(sqlite_->Run(
      "UPDATE jobs SET ended = ?, summary = ? WHERE id = ?",
      {int64_t{HasEnded(summary)}, Sqlite::Blob{summary.SerializeAsString()}, summary.id()}));
  if (!HasEnded(summary)) return absl::OkStatus();
  return sqlite_->Run("DELETE FROM job_specs WHERE job = ?", {summary.id()});
}

absl::StatusOr<std::vector<StoredJob>> Database::UnfinishedJobs() {
  std::vector<StoredJob> jobs;
  WHET_RETURN_IF_ERROR(sqlite_->Run(
      "SELECT id, summary, spec FROM jobs LEFT JOIN job_specs ON job = id WHERE NOT ended "
      "ORDER BY id",
      {}, [&](const Row& row) {
        jobs.push_back({.summary = ParseSummary(row.Integer(0), row.Text(1))});
        jobs.back().spec.ParseFromString(row.Text(2));
      }));
  return jobs;
}

}  // namespace whet
