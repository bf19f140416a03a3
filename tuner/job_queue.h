// Schedules the jobs that have not ended: by priority, and round robin within a priority.
//
// A loaded job takes tens of megabytes and seconds to load, and a stored one a few hundred bytes.
// So each group of workers has a few *slots*, which go to the most urgent jobs that it can take,
// and only a job with a slot is loaded and gets leases. When its time slice ends, a job goes behind
// the others of its priority, so that long jobs do not keep short ones waiting. A job that no group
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

// A group has this many slots, or one for every two workers if that is more.
inline constexpr int kFewestSlots = 8;
// How long a job keeps its place in the queue, by the job's own clock.
inline constexpr absl::Duration kTimeSlice = absl::Minutes(5);

// The workers that have the same capabilities.
struct WorkerGroup {
  Capabilities capabilities;
  int members = 0;
  int set_aside = 0;  // Of the members.
};

// An assignment that has been given to a worker.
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
  bool HasSlot(const QueuedJob& job) const;

  // These three take effect in the next AssignSlots. A new job is the last of its priority.
  void Add(std::shared_ptr<QueuedJob> job);
  void Remove(int64_t id);
  void SetGroups(std::vector<WorkerGroup> groups);

  // Reassigns the slots if anything has changed, and stops the clocks of jobs without one. A newly
  // stranded job counts as such from `stranded_since`. Returns the jobs that should be unloaded.
  std::vector<QueuedJob*> AssignSlots(absl::Time now, absl::Time stranded_since);

  // At most one of these is set.
  struct Turn {
    std::optional<Lease> lease;          // It has no id yet.
    std::shared_ptr<QueuedJob> to_load;  // This job is next, but must be loaded first.
  };
  // Takes work from the first job with a slot that has some for this worker. Jobs may end during
  // the call. The clock of an idle job of lower priority is stopped.
  Turn Next(const v1::Worker& worker, const Capabilities& capabilities, const Clock& clock);

 private:
  // Both numbers come from `sequence_`, and the lower goes first.
  struct Position {
    int64_t queue_order = 0;
    int64_t last_served = 0;
    std::optional<absl::Time> slice_start;  // Its first lease, by the job's own clock.
  };

  void FillSlots(absl::Time stranded_since);

  std::map<int64_t, std::shared_ptr<QueuedJob>> jobs_;
  std::map<int64_t, Position> positions_;
  std::map<int64_t, std::shared_ptr<QueuedJob>> with_slot_;
  std::vector<WorkerGroup> groups_;
  int64_t sequence_ = 0;
  bool changed_ = false;  // Since the slots were last filled.
};

}  // namespace whet
