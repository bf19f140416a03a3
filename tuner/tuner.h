// Hands the jobs' work to workers, and stores what comes back.
//
// The tuner has no thread of its own. It searches inside the call that asks for work, so it never
// computes while that worker is timing, and it notices deadlines whenever it is called.
//
// One mutex covers searching and writing. Status, watching and renewing never wait for it: the
// Fleet and the JobStatusCache answer them. A job is loaded, without that mutex, only when it has a
// slot (job_queue.h), so the time to start does not grow with the number of jobs.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "database/database.h"
#include "database/reader.h"
#include "tuner/background_jobs.h"
#include "tuner/fleet.h"
#include "tuner/job_queue.h"
#include "tuner/job_status_cache.h"
#include "tuner/jobs/parsed_job.h"
#include "tuner/jobs/point_pool.h"
#include "tuner/steady_clock.h"
#include "tuner/store_results.h"
#include "tuner/wait_list.h"

namespace whet {

// Limits on jobs that have not ended. Jobs with the same needs cannot fill the queue, and stranded
// jobs are counted apart from the others, so neither kind can block other submissions.
inline constexpr int kMostJobsWithSameNeeds = 1000;
inline constexpr int kMostJobs = 10'000;

struct TunerOptions {
  // Whether jobs outlive the process. If not, the tuner ignores the durable jobs in its database. A
  // user is then waiting, so no worker is set aside, and on a full disk jobs fail and do not pause.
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

  // `found` is passed to ParseJob.
  absl::StatusOr<v1::Job> Submit(const v1::JobSpec& spec, const Alternatives* found = nullptr);
  // Waits up to `wait` for the job to end, and returns its state at that time.
  absl::StatusOr<v1::Job> Await(int64_t id, absl::Duration wait);
  absl::StatusOr<v1::Job> Cancel(int64_t id);
  // If the filter names a job that does not exist, none is cancelled.
  absl::StatusOr<v1::JobList> Cancel(const v1::JobFilter& filter);
  // `after_finals` is as in v1::JobId.
  absl::StatusOr<v1::Job> Withdraw(int64_t id, bool after_finals = false);
  absl::StatusOr<v1::StatusResponse> GetStatus();

  // `abandoned` is called now and then, and returns whether the caller has gone.
  absl::StatusOr<v1::LeaseResponse> TakeLease(const v1::Worker& worker, absl::Duration wait,
                                              double calibration_us = 0,
                                              const std::function<bool()>& abandoned = nullptr);
  bool RenewLease(uint64_t id);
  // True once the results are on disk. False if the lease was not known.
  absl::StatusOr<bool> Report(const v1::Results& results);
  // Forgets a worker that is leaving, and frees its lease.
  void RemoveWorker(const std::string& name);

  // Does what every call does about the passing of time, unless another call is in progress.
  void HandleTimeouts();
  // Calls `edit` as the database's only writer. Jobs see the records that it imports.
  absl::Status EditDatabase(const std::function<absl::Status(Database&)>& edit);

  // TakeLease fails with Unavailable from now on. Returns when every outstanding lease has been
  // stored or lost, or after `limit`.
  void Drain(absl::Duration limit);
  // Ends every wait. TakeLease and Await fail with Unavailable from now on.
  void Stop();

 private:
  Tuner(std::unique_ptr<Database> database, DatabaseReader reader, DatabaseReader status_reader,
        TunerOptions options);

  // As absl::MutexLock, and counts the thread in `waiters` while it waits.
  class ABSL_SCOPED_LOCKABLE CountingLock {
   public:
    CountingLock(absl::Mutex* mutex, std::atomic<int>& waiters) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex)
        : lock_((++waiters, mutex)) {
      --waiters;
    }
    ~CountingLock() ABSL_UNLOCK_FUNCTION() = default;

   private:
    absl::MutexLock lock_;
  };

  absl::Status ResumeJobs() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::shared_ptr<QueuedJob> Enqueue(v1::Job summary, Capabilities needs)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status CheckQueueLimits(const Capabilities& needs) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status CountSubmissions(QueuedJob& queued, int change)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<v1::Job> Join(QueuedJob& queued) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status CancelAll(const std::vector<std::shared_ptr<QueuedJob>>& jobs)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void UpdateQueue(absl::Time stranded_since) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void StoreStrandedTimes(absl::Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Publish(QueuedJob& queued) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool RemoveEndedJobs() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Tick() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool PauseIfTransient(const absl::Status& failure) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void TryToResume() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void StopClocks() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  v1::Lease Grant(Lease lease, const Fleet::Poll& poll) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool ExcludeWorker(const Fleet::CompletedLease& completed, const std::string& error)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void StorePendingResults() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // These release `mutex_` to parse, so the job may end meanwhile. If it cannot be loaded it fails.
  void LoadStored(QueuedJob& queued) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Load(QueuedJob& queued, const std::function<absl::StatusOr<ParsedJob>()>& parse,
            uint64_t seed) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // These never wait for `mutex_`.
  void TickUnlessBusy(std::optional<int64_t> only_job) ABSL_LOCKS_EXCLUDED(mutex_);
  v1::Job WithWaitReason(JobStatusCache::Entry entry);

  // Lock order: `mutex_` comes before `pending_mutex_` and the mutexes of `fleet_` and `statuses_`.
  // Only the admin service's mutexes (service/admin.cc) come before it.
  absl::Mutex mutex_ ABSL_ACQUIRED_BEFORE(pending_mutex_);
  // The calls that are waiting for `mutex_`: those that take or report leases, and all others.
  std::atomic<int> waiting_workers_ = 0;
  std::atomic<int> waiting_others_ = 0;

  const std::unique_ptr<Database> database_ ABSL_PT_GUARDED_BY(mutex_);  // Outlives its readers.
  const TunerOptions options_;
  Fleet fleet_;
  JobStatusCache statuses_;
  DatabaseReader reader_ ABSL_GUARDED_BY(mutex_);
  PointPool points_ ABSL_GUARDED_BY(mutex_);
  JobQueue queue_ ABSL_GUARDED_BY(mutex_);
  EndedBackgroundJobs ended_background_jobs_ ABSL_GUARDED_BY(mutex_);
  WaitList idle_workers_ ABSL_GUARDED_BY(mutex_);
  Random lease_ids_ ABSL_GUARDED_BY(mutex_);
  std::optional<absl::Time> paused_until_ ABSL_GUARDED_BY(mutex_);  // When to try writing again.
  absl::Time stranded_times_stored_at_ ABSL_GUARDED_BY(mutex_) = options_.clock();
  bool draining_ ABSL_GUARDED_BY(mutex_) = false;

  absl::Mutex pending_mutex_;
  // Each belongs to a call of Report that is waiting for `mutex_`.
  std::vector<PendingResults*> pending_results_ ABSL_GUARDED_BY(pending_mutex_);
};

}  // namespace whet
