// Jobs, workers and the leases between them.
//
// The tuner has no thread of its own. It searches inside the call that asks for work, so it never
// computes while that worker is timing, and it notices deadlines whenever it is called.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "database/database.h"
#include "database/reader.h"
#include "tuner/job.h"
#include "tuner/outline.h"

namespace whet {

// Time that never jumps, from an arbitrary start.
absl::Time SteadyNow();

struct TunerOptions {
  // Whether jobs outlive the process. Those that do are left alone by a tuner whose jobs do not.
  bool durable_jobs = true;
  absl::Duration lease_expiry = absl::Seconds(10);
  std::function<absl::Time()> clock = SteadyNow;
  // Told of jobs and workers as they come and go.
  std::function<void(const std::string&)> log = [](const std::string&) {};
};

// Safe to call from several threads. The calls mirror those in proto/whet.proto.
class Tuner {
 public:
  static absl::StatusOr<std::unique_ptr<Tuner>> Start(std::unique_ptr<Database> database,
                                                      TunerOptions options);
  Tuner(const Tuner&) = delete;
  Tuner& operator=(const Tuner&) = delete;
  ~Tuner();

  const WriterLock& lock() const { return database_->lock(); }

  absl::StatusOr<v1::Job> Submit(const v1::JobSpec& spec);
  // Waits up to `wait` for the job to end, and says how it is then.
  absl::StatusOr<v1::Job> Await(int64_t id, absl::Duration wait);
  absl::StatusOr<v1::Job> Cancel(int64_t id);
  absl::StatusOr<v1::StatusResponse> GetStatus();

  absl::StatusOr<v1::LeaseResponse> TakeLease(const v1::Worker& description, absl::Duration wait);
  bool RenewLease(uint64_t id);
  // Returns whether the lease was known.
  absl::StatusOr<bool> Report(const v1::Results& results);
  // Forgets a worker whose connection is gone, and frees its lease.
  void Dismiss(const std::string& name);

  // Calls `edit` as the database's only writer. Points that no job holds are read afresh
  // afterwards.
  absl::Status EditDatabase(const std::function<absl::Status(Database&)>& edit);

  // Ends every wait. TakeLease and Await fail with Unavailable from now on.
  void Stop();

 private:
  struct Lease {
    uint64_t id;
    Job* job;
    Job::Assignment assignment;
    absl::Time start;
  };
  struct Worker {
    v1::Worker description;
    Target machine;
    absl::Time last_heard;
    int64_t trials = 0;
    std::optional<Lease> lease;
    std::map<int, std::deque<double>> calibrations_us;  // The latest, by thread count.
  };

  Tuner(std::unique_ptr<Database> database, DatabaseReader reader, TunerOptions options);

  absl::Status ResumeJobs();
  absl::StatusOr<v1::Job> AddJob(const v1::JobSpec& spec, const std::optional<v1::Job>& resumed);
  absl::StatusOr<std::vector<std::shared_ptr<Point>>> SharePoints(const JobOutline& outline,
                                                                  std::span<const int> positions);
  void Advance();
  void Retire();
  static void Drop(Worker& worker);
  absl::StatusOr<Worker*> Greet(const v1::Worker& description);
  std::optional<v1::Lease> Grant(Worker& worker);
  Worker* HolderOf(uint64_t lease);
  Job* FindJob(int64_t id);
  v1::Job Describe(const Job& job) const;
  void WaitFor(std::unique_lock<std::mutex>& lock, absl::Duration wait);

  const std::unique_ptr<Database> database_;
  DatabaseReader reader_;  // Closes before the writer does.
  const TunerOptions options_;

  std::mutex mutex_;
  std::condition_variable changed_;
  bool stopped_ = false;
  std::list<std::unique_ptr<Job>> jobs_;  // Those not ended. The one served last is last.
  std::map<int64_t, v1::Job> unstored_;   // Ended jobs that the database would not take.
  std::map<std::string, Worker> workers_;
  std::map<int64_t, std::weak_ptr<Point>> points_;
  std::map<std::string, std::shared_ptr<CostModel>> models_;  // By target.
  Random lease_ids_;
};

}  // namespace whet
