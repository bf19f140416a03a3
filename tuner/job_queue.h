// The jobs that have not ended: which of them are worked on, and whose turn it is.
//
// A loaded job takes tens of megabytes and seconds to load, and a stored one a few hundred bytes.
// So each kind of worker has a few *seats*, which go to the most urgent jobs that it can take, and
// only seated jobs are loaded and get turns. A job that has had its seat for some minutes goes
// behind its equals, so that long jobs do not keep short ones waiting. A job that no kind of worker
// can take is *stranded*.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <ranges>
#include <vector>

#include "absl/time/time.h"
#include "tuner/capabilities.h"
#include "tuner/queued_job.h"

namespace whet {

using Clock = std::function<absl::Time()>;

// The seats of a kind of worker, unless it has more than twice as many members.
inline constexpr int kFewestSeats = 8;
// By the job's own clock.
inline constexpr absl::Duration kTimeInASeat = absl::Minutes(5);

// The workers of one kind.
struct Crew {
  Capabilities capabilities;
  int members = 0;
};

// An assignment in the hands of a worker.
struct Lease {
  uint64_t id = 0;
  std::shared_ptr<QueuedJob> job;
  Job::Assignment assignment;
};

class JobQueue {
 public:
  // Oldest first.
  auto jobs() const { return std::views::values(jobs_); }
  // Null if there is none.
  std::shared_ptr<QueuedJob> Find(int64_t id) const;
  bool IsStranded(const Capabilities& needs) const;
  bool IsSeated(const QueuedJob& job) const;

  // The job is last among its equals. These three take effect in the next Reseat.
  void Add(std::shared_ptr<QueuedJob> job);
  void Remove(int64_t id);
  void SetCrews(std::vector<Crew> crews);

  // Hands out the seats, if anything has changed, and stops the clocks of jobs without one. Jobs
  // that it finds stranded have been so from `stranded_since`. Returns the jobs that should be put
  // away.
  std::vector<QueuedJob*> Reseat(absl::Time now, absl::Time stranded_since);

  // At most one of these is set.
  struct Turn {
    std::optional<Lease> lease;          // As yet without an id.
    std::shared_ptr<QueuedJob> to_load;  // Its turn has come, but it is only stored.
  };
  // From the first seated job that has work for this worker. Jobs may end here. The clocks stop of
  // those that are left with nothing because they are outranked.
  Turn Next(const v1::Worker& worker, const Capabilities& capabilities, const Clock& clock);

 private:
  // Both numbers come from `tickets_`, and the lower goes first.
  struct Place {
    int64_t in_line = 0;
    int64_t last_turn = 0;
    std::optional<absl::Time> seated_since;  // By the job's own clock, from its first turn.
  };

  void HandOutSeats(absl::Time stranded_since);

  std::map<int64_t, std::shared_ptr<QueuedJob>> jobs_;
  std::map<int64_t, Place> places_;
  std::map<int64_t, std::shared_ptr<QueuedJob>> seated_;
  std::vector<Crew> crews_;
  int64_t tickets_ = 0;
  bool changed_ = false;  // Since the seats were handed out.
};

}  // namespace whet
