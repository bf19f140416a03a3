// The workers, and the leases that they hold.
//
// A worker is one name, whatever becomes of its connections. It joins by asking for work, and is
// forgotten when it says so, when it abandons a call, or when it is silent for too long.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "proto/whet.pb.h"
#include "tuner/capabilities.h"
#include "tuner/job_queue.h"
#include "tuner/pace.h"

namespace whet {

// Safe to call from several threads, and never slow: no lease expires because its renewal waits for
// a search or for the disk. It reads only the id and the needs of a lease's job.
class Fleet {
 public:
  Fleet(Clock clock, absl::Duration lease_expiry, bool sets_aside);

  // One request for work. The worker is not silent while it lasts.
  struct Visit {
    std::string name;
    uint64_t number = 0;
    Capabilities capabilities;
    std::string set_aside;  // Why the worker is to get no work. Empty if it may.
    absl::Time waiting_since;
  };
  // The worker loses any lease that it holds. Every visit must end in Depart or Abandon.
  absl::StatusOr<Visit> Arrive(const v1::Worker& description, double calibration_us);
  // False once the worker has left or asked again, as it does when a connection is cut.
  bool IsCurrent(const Visit& visit);
  void Depart(const Visit& visit, std::optional<Lease> lease);
  void Abandon(const Visit& visit);
  void Dismiss(const std::string& name);

  bool Renew(uint64_t lease);

  struct Return {
    Lease lease;
    v1::Worker worker;
    absl::Duration taken;
    double calibration_us = 0;  // 0 if unknown.
    double slowdown = 1;
  };
  // Takes back a lease whose results have come, even if they are a little late.
  std::optional<Return> Claim(uint64_t lease, double calibration_us);
  void CountStored(const std::string& worker, const Point::Tally& tally);
  void CountRefused();

  // What has happened since the last call. The caller must release the leases.
  struct Losses {
    std::vector<Lease> leases;
    // If workers have gone or been set aside: when the last of them was last of use.
    std::optional<absl::Time> workers_at;
  };
  Losses TakeLosses();
  // The caller must release these too.
  std::vector<Lease> Recall(const QueuedJob& job);

  // All kinds of workers, if any worker has come or gone since the last call.
  std::optional<std::vector<Crew>> TakeCrews();

  // Why no worker can take such a job. Empty if one can.
  std::string Shortage(const Capabilities& needs);
  // Whether a worker that is not one of `these` can take it.
  bool HasAnother(const Capabilities& needs, const std::set<std::string>& these);
  // Fills in the workers and the totals.
  void Describe(v1::StatusResponse& status);

 private:
  // Workers with the same capabilities.
  struct Kind {
    Capabilities capabilities;
    int members = 0;
    int set_aside = 0;
  };
  using Kinds = std::map<std::string, Kind>;
  struct Worker {
    v1::Worker description;
    Kinds::iterator kind;
    uint64_t visit = 0;  // The number of the one under way, or 0.
    absl::Time last_heard;
    std::optional<Lease> lease;
    absl::Time leased_at;
    std::optional<absl::Time> reported_at;  // If it has not asked for work since.
    Pace pace;
    std::optional<absl::Time> set_aside_at;
    int64_t trials = 0;
    absl::Duration measuring;
    absl::Duration waiting;

    std::string WhySetAside() const;
  };
  using Workers = std::map<std::string, Worker>;

  absl::StatusOr<Worker*> Enrol(const v1::Worker& description);
  Workers::iterator Visitor(const Visit& visit);
  void Hear(Worker& worker, absl::Time now);
  absl::Time SilentAt(const Worker& worker) const;
  Lease TakeLease(Worker& worker);
  void LoseLease(Worker& worker);
  void NoteLoss(absl::Time when);
  Workers::iterator Forget(Workers::iterator entry, absl::Time last_of_use);
  void ForgetSilent(absl::Time now);
  void ReviewPace(Worker& worker, absl::Time now);

  const Clock clock_;
  const absl::Duration lease_expiry_;
  const bool sets_aside_;

  std::mutex mutex_;
  Workers workers_;
  Kinds kinds_;
  absl::flat_hash_map<uint64_t, Worker*> holders_;     // By lease.
  absl::Time first_silence_ = absl::InfiniteFuture();  // None comes sooner than this.
  uint64_t visits_ = 0;
  Losses losses_;
  bool crews_changed_ = false;
  v1::StatusResponse::Totals totals_;
};

}  // namespace whet
