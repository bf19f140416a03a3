// Trials, records and jobs in one SQLite file.
//
// Times from different moments cannot be compared, so what is stored as a schedule's cost is a
// ratio: its time over that of the first schedule measured at the same point, by a chain of
// side-by-side rounds. The point's scale turns costs into microseconds.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "database/sqlite/sqlite.h"
#include "database/sqlite/writer_lock.h"
#include "proto/whet.pb.h"

namespace whet {

// A workload at a size on a target, as one version of the code generator compiles it.
struct PointKey {
  int key_version = 0;
  std::string key;
  std::string family;
  std::map<std::string, int64_t> sizes;
  std::string target;
  int generator_version = 0;
  std::string label;  // For people. May be empty.
};

struct Scale {
  double unit_us = 0;       // The time of cost 1. 0 until something is measured.
  double default_cost = 0;  // Of the default schedule. 0 if unknown.
};

struct Trial {
  std::string schedule;
  bool is_incumbent = false;
  v1::Measurement measurement;
  double cost = 0;  // 0 for a failure.
  // A point has one record for each combination of these three.
  std::string backend;
  std::string implementation;
  std::string weight_layout;
};

// The results of one lease.
struct Round {
  uint64_t lease = 0;
  v1::Worker worker;
  bool confirm = false;
  double calibration_us = 0;
  double unit_us = 0;  // Scale::unit_us by this round alone. 0 if the incumbent failed.
  std::vector<Trial> trials;
};

// Whether the trial may become a record.
bool IsConfirmed(const Round& round, const Trial& trial);

struct PointHistory {
  int64_t id = 0;
  Scale scale;
  // Oldest first. A trial has only its schedule, is_incumbent, outcome and cost. Rounds from before
  // the latest PlanRound::units_us have that as their `unit_us`.
  std::vector<Round> rounds;
  std::map<std::string, double> confirmed_costs;  // By schedule.
  // For each library call in `confirmed_costs`, the version that it was timed with.
  std::map<std::string, std::string> library_versions;
  // Records, imported or inherited, that have not yet been timed beside the point's own.
  std::vector<std::string> rivals;
};

// The results of a lease that timed whole models.
struct PlanRound {
  struct Entry {
    // Each of its records has only the key, sizes, target, generator version and schedule.
    v1::Plan plan;
    v1::Measurement measurement;
  };

  uint64_t lease = 0;
  v1::Worker worker;
  double calibration_us = 0;
  std::vector<Entry> entries;  // The incumbent first. All have one key and target.
  // The entry that becomes the stored plan. Without a winner, the key is left with no plan.
  std::optional<int> winner;
  // By point: Scale::unit_us, as measured inside the models.
  std::map<int64_t, double> units_us;
};

bool HasEnded(const v1::Job& job);

class DatabaseReader;
struct RecordRules;

// The one writer of a file, for one thread at a time. When a call returns, its changes are on disk.
// On a full disk it fails with ResourceExhausted, has changed nothing, and may be tried again.
class Database {
 public:
  // Creates or migrates the file. Fails with AlreadyExists while it has another writer. `rules`
  // must outlive the result. Without them, no key has ancestors.
  static absl::StatusOr<std::unique_ptr<Database>> Open(const std::string& path,
                                                        const RecordRules* rules = nullptr);
  Database(const Database&) = delete;
  Database& operator=(const Database&) = delete;
  ~Database();

  const std::string& path() const { return sqlite_->path(); }
  const WriterLock& lock() const { return *lock_; }
  // For importing and pruning. Calls made inside its Transaction share one commit.
  Sqlite& sqlite() { return *sqlite_; }

  // Another connection to the file, which finds ancestors by the same rules.
  absl::StatusOr<DatabaseReader> OpenReader() const;

  // One history for each key. Adds the points that are new, and gives each what it inherits.
  absl::StatusOr<std::vector<PointHistory>> OpenPoints(const std::vector<PointKey>& keys);

  // Stores the round, the point's new scale and the job's progress in one transaction. A schedule's
  // cost is that of its latest confirmed trial, but generated code keeps its cost as the incumbent.
  // A wrong result deletes any record that the schedule has.
  absl::Status AddRound(int64_t point, const Round& round, const Scale& scale, const v1::Job& job);

  // Stores the round, its winning plan, the points' new scales and the job's progress in one
  // transaction. A stored plan is dropped when one of its schedules is found wrong.
  absl::Status AddPlanRound(const PlanRound& round, const v1::Job& job);
  // Drops the key's stored plan, and keeps those of earlier key versions from taking its place, so
  // that builds plan from the records.
  absl::Status DropPlan(const std::string& key, const std::string& target);

  // Returns the new job's id. A job without `spec` cannot be resumed.
  absl::StatusOr<int64_t> AddJob(const v1::JobSpec* spec, const v1::Job& summary);
  absl::Status UpdateJob(const v1::Job& summary);
  // Oldest first. Reads no spec, which may be large.
  absl::StatusOr<std::vector<v1::Job>> UnfinishedSummaries();
  // NotFound if the job has ended, or was added without one.
  absl::StatusOr<v1::JobSpec> SpecOf(int64_t job);
  // The unfinished jobs that cannot be resumed.
  absl::StatusOr<std::vector<int64_t>> JobsWithoutSpec();

  // Tests whether writes succeed again: writes about as much as a few rounds, and changes nothing.
  absl::Status TryWriting();

 private:
  Database(std::unique_ptr<WriterLock> lock, std::unique_ptr<Sqlite> sqlite,
           const RecordRules& rules)
      : lock_(std::move(lock)), sqlite_(std::move(sqlite)), rules_(rules) {}

  std::unique_ptr<WriterLock> lock_;
  std::unique_ptr<Sqlite> sqlite_;
  const RecordRules& rules_;
};

}  // namespace whet
