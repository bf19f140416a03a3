// The workers, and the leases that they hold.
//
// A worker is identified by its name, across connections. It joins by polling for work, and is
// removed when it leaves, when it cancels a poll, or when it is silent for too long.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "proto/whet.pb.h"
#include "tuner/capabilities.h"
#include "tuner/job_queue.h"
#include "tuner/throttle_detector.h"

namespace whet {

// Safe to call from several threads. No call waits for a search or for the disk, so neither can
// delay a renewal. Of a lease's job it reads only the id and the needs, which are const.
class Fleet {
 public:
  Fleet(Clock clock, absl::Duration lease_expiry, bool sets_aside);

  // One request for work, which may wait long. A worker does not time out during its poll.
  struct Poll {
    std::string name;
    uint64_t number = 0;
    Capabilities capabilities;
    std::string set_aside;  // Why the worker is to get no work. Empty if it may.
    absl::Time waiting_since;
  };
  // The worker loses any lease that it holds. Every poll must end in EndPoll or AbandonPoll.
  absl::StatusOr<Poll> BeginPoll(const v1::Worker& description, double calibration_us);
  // False once the worker has left or polled again, as it does when its connection is cut.
  bool IsCurrent(const Poll& poll);
  void EndPoll(const Poll& poll, std::optional<Lease> lease);
  void AbandonPoll(const Poll& poll);
  void RemoveWorker(const std::string& name);

  bool Renew(uint64_t lease);

  struct CompletedLease {
    Lease lease;
    v1::Worker worker;
    absl::Duration taken;
    double calibration_us = 0;  // 0 if unknown.
    double slowdown = 1;
  };
  // Ends a lease whose results have come, even a little late. Returns nothing if it is unknown.
  std::optional<CompletedLease> CompleteLease(uint64_t lease, double calibration_us);
  void CountStored(const std::string& worker, const Point::TrialCounts& counts);
  void CountRefused();

  // What was lost since the last call. The caller must release the leases' assignments.
  struct Losses {
    std::vector<Lease> leases;
    // If workers were removed or set aside: the last time at which one of them was available.
    std::optional<absl::Time> workers_lost_at;
  };
  Losses TakeLosses();
  // Takes the job's leases from their workers. The caller must release their assignments.
  std::vector<Lease> RevokeLeases(const QueuedJob& job);

  // Returns all groups, or nothing if no worker has joined or left since the last call.
  std::optional<std::vector<WorkerGroup>> TakeChangedGroups();

  // Why no worker can take such a job. Empty if one can.
  std::string WhyNoWorker(const Capabilities& needs);
  // Whether a worker that is neither in `excluded` nor set aside can take such a job.
  bool HasWorkerExcept(const Capabilities& needs, const std::set<std::string>& excluded);
  // Fills in the workers and the totals.
  void Describe(v1::StatusResponse& status);

 private:
  using Groups = std::map<std::string, WorkerGroup>;  // By Capabilities::ToString.
  struct Worker {
    v1::Worker description;
    Groups::iterator group;
    uint64_t poll = 0;  // The number of the poll in progress, or 0.
    absl::Time last_heard;
    std::optional<Lease> lease;
    absl::Time leased_at;
    std::optional<absl::Time> reported_at;  // Of its last results, if it has not polled since.
    ThrottleDetector throttle;
    std::optional<absl::Time> set_aside_at;
    int64_t trials = 0;
    absl::Duration measuring;
    absl::Duration waiting;

    std::string WhySetAside() const;
  };
  using Workers = std::map<std::string, Worker>;

  absl::StatusOr<Worker*> Register(const v1::Worker& description)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Workers::iterator FindPoller(const Poll& poll) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void NoteHeartbeat(Worker& worker, absl::Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Time ExpiryOf(const Worker& worker) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Lease DetachLease(Worker& worker) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void LoseLease(Worker& worker) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void NoteWorkerLost(absl::Time when) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Workers::iterator Remove(Workers::iterator entry, absl::Time last_available)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RemoveExpired(absl::Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void UpdateSetAside(Worker& worker, absl::Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Clock clock_;
  const absl::Duration lease_expiry_;
  const bool sets_aside_;

  absl::Mutex mutex_;  // May be taken under Tuner::mutex_. No other is taken under it.
  Workers workers_ ABSL_GUARDED_BY(mutex_);
  Groups groups_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<uint64_t, Worker*> holders_ ABSL_GUARDED_BY(mutex_);   // By lease.
  absl::Time next_expiry_ ABSL_GUARDED_BY(mutex_) = absl::InfiniteFuture();  // A lower bound.
  uint64_t polls_ ABSL_GUARDED_BY(mutex_) = 0;
  Losses losses_ ABSL_GUARDED_BY(mutex_);
  bool groups_changed_ ABSL_GUARDED_BY(mutex_) = false;
  v1::StatusResponse::Totals totals_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace whet
