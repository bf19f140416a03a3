// Hands the jobs' work to workers, and stores what comes back.
//
// The tuner has no thread of its own. It searches inside the call that asks for work, so it never
// computes while that worker is timing, and it notices deadlines whenever it is called.
//
// One lock covers searching and writing. Status, watching and renewing never wait for it: they are
// answered by the Fleet and the JobBoard. A job is loaded, without that lock, only when its turn is
// near (job_queue.h), so starting takes no longer with jobs than without.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "database/database.h"
#include "database/reader.h"
#include "tuner/delivery.h"
#include "tuner/fleet.h"
#include "tuner/job_board.h"
#include "tuner/job_queue.h"
#include "tuner/jobs/parsed_job.h"
#include "tuner/jobs/point_pool.h"
#include "tuner/wait_list.h"

namespace whet {

// Time that never jumps, from an arbitrary start.
absl::Time SteadyNow();

// Limits on jobs that have not ended. Jobs for one kind of worker cannot fill the queue, and
// stranded jobs count apart from the others, so neither can shut anybody else out.
inline constexpr int kMostJobsOfAKind = 1000;
inline constexpr int kMostJobs = 10'000;

struct TunerOptions {
  // Whether jobs outlive the process. Those that do are left alone by a tuner whose jobs do not.
  // Somebody is waiting for such a tuner, so it sets no worker aside, and on a full disk its jobs
  // fail rather than pause.
  bool durable_jobs = true;
  absl::Duration lease_expiry = absl::Seconds(10);
  absl::Duration stranded_expiry = absl::InfiniteDuration();
  Clock clock = SteadyNow;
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

  // `found` is as for ParseJob.
  absl::StatusOr<v1::Job> Submit(const v1::JobSpec& spec, const Alternatives* found = nullptr);
  // Waits up to `wait` for the job to end, and says how it is then.
  absl::StatusOr<v1::Job> Await(int64_t id, absl::Duration wait);
  absl::StatusOr<v1::Job> Cancel(int64_t id);
  // If the filter names a job that does not exist, none is cancelled.
  absl::StatusOr<v1::JobList> Cancel(const v1::JobFilter& filter);
  absl::StatusOr<v1::Job> Withdraw(int64_t id);
  absl::StatusOr<v1::StatusResponse> GetStatus();

  // `abandoned` is asked now and then whether the caller has gone.
  absl::StatusOr<v1::LeaseResponse> TakeLease(const v1::Worker& worker, absl::Duration wait,
                                              double calibration_us = 0,
                                              const std::function<bool()>& abandoned = nullptr);
  bool RenewLease(uint64_t id);
  // True once the results are on disk. False if the lease was not known.
  absl::StatusOr<bool> Report(const v1::Results& results);
  // Forgets a worker that is leaving, and frees its lease.
  void Dismiss(const std::string& name);

  // Calls `edit` as the database's only writer. Jobs see the records that it imports.
  absl::Status EditDatabase(const std::function<absl::Status(Database&)>& edit);

  // TakeLease fails with Unavailable from now on. Returns when the leases that are out have been
  // stored or lost, or after `limit`.
  void Drain(absl::Duration limit);
  // Ends every wait. TakeLease and Await fail with Unavailable from now on.
  void Stop();

 private:
  Tuner(std::unique_ptr<Database> database, DatabaseReader reader, DatabaseReader board_reader,
        TunerOptions options);

  std::unique_lock<std::mutex> Lock();
  std::unique_lock<std::mutex> LockForWorker();

  // These require `mutex_`.
  absl::Status ResumeJobs();
  std::shared_ptr<QueuedJob> Enqueue(v1::Job summary, Capabilities needs);
  absl::Status CheckRoomFor(const Capabilities& needs) const;
  absl::Status CountSubmissions(QueuedJob& queued, int change);
  absl::Status CancelAll(const std::vector<std::shared_ptr<QueuedJob>>& jobs);
  void Reseat(absl::Time stranded_since);
  void Post(QueuedJob& queued);
  bool Retire();
  void Advance();
  bool PauseFor(const absl::Status& failure);
  void TryToResume();
  void StopClocks();
  v1::Lease Grant(Lease lease, const Fleet::Visit& visit);
  bool Excuse(const Fleet::Return& back, const std::string& error);
  void StoreInbox();

  // These hold `lock` only now and then. The job may end meanwhile, and fails if it cannot be
  // loaded.
  void LoadStored(QueuedJob& queued, std::unique_lock<std::mutex>& lock);
  void Load(QueuedJob& queued, const std::function<absl::StatusOr<ParsedJob>()>& parsed,
            uint64_t seed, std::unique_lock<std::mutex>& lock);

  // These take no lock for which they would have to wait long.
  void AdvanceUnlessBusy(std::optional<int64_t> only_job);
  v1::Job Explain(JobBoard::Notice notice);

  const std::unique_ptr<Database> database_;  // Closes after its readers.
  const TunerOptions options_;
  Fleet fleet_;
  JobBoard board_;

  std::atomic<int> waiters_ = 0;  // Calls that are waiting for `mutex_`.
  std::atomic<int> crowd_ = 0;    // The workers among them.
  std::mutex inbox_mutex_;
  std::vector<Delivery*> inbox_;  // Each belongs to a call that is waiting for `mutex_`.

  std::mutex mutex_;
  DatabaseReader reader_;
  PointPool points_;
  JobQueue queue_;
  WaitList waiting_;
  Random lease_ids_;
  std::optional<absl::Time> paused_until_;  // When writing is next tried.
  bool draining_ = false;
};

}  // namespace whet
