// The jobs that have not ended: whose turn it is, and whose time is running.
#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "absl/time/time.h"
#include "tuner/equipment.h"
#include "tuner/job.h"

namespace whet {

using Clock = std::function<absl::Time()>;

// A job with a clock of its own, which stands still while the job cannot be worked on. Every time
// that the Job is given or gives is by that clock; those in this interface are the tuner's.
class QueuedJob {
 public:
  // Jobs with one `identity`, unless it is empty, tune the same thing.
  QueuedJob(std::unique_ptr<Job> job, std::string identity);

  Job& job() { return *job_; }
  int64_t id() const { return id_; }
  const Equipment& needs() const { return needs_; }
  const std::string& identity() const { return identity_; }

  absl::Time OwnTime(absl::Time now) const { return stopped_at_.value_or(now) - stood_still_; }
  v1::Job Summary(absl::Time now) const { return job_->Summary(OwnTime(now)); }
  // When the job's time will be up, if its clock is not stopped before.
  absl::Time deadline() const;
  // `since` may be in the past, but time that the job has made use of stays spent.
  void StopClock(absl::Time since);

  // As in Job. Asking for an assignment starts the clock.
  std::optional<Job::Assignment> Next(absl::Time now, const v1::Worker& worker);
  void Release(const Job::Assignment& assignment, const Point::Tally& tally = {});
  int assignments_out() const { return assignments_out_; }
  // The workers that get none, having failed at something that others may be able to measure.
  std::set<std::string>& excused() { return excused_; }

 private:
  const std::unique_ptr<Job> job_;
  const int64_t id_;
  const Equipment needs_;
  const std::string identity_;
  absl::Duration stood_still_;
  std::optional<absl::Time> stopped_at_;
  absl::Time last_asked_ = absl::InfinitePast();
  int assignments_out_ = 0;
  std::set<std::string> excused_;
};

// An assignment in the hands of a worker.
struct Lease {
  uint64_t id = 0;
  std::shared_ptr<QueuedJob> job;
  Job::Assignment assignment;
};

class JobQueue {
 public:
  using Jobs = std::list<std::shared_ptr<QueuedJob>>;

  // Highest priority first, and among equals the one whose turn is next.
  const Jobs& jobs() const { return jobs_; }
  QueuedJob* Find(int64_t id) const;
  // One that is at least as urgent.
  QueuedJob* FindTwin(const std::string& identity, int priority) const;

  // The job is next among its equals.
  void Add(std::shared_ptr<QueuedJob> job);
  void Remove(const std::shared_ptr<QueuedJob>& job) { jobs_.remove(job); }

  // Work from the first job that has some for this worker, as yet without an id. Jobs may end here.
  // The clocks stop of those that are left with nothing because they are outranked.
  std::optional<Lease> Next(const v1::Worker& worker, const Equipment& equipment,
                            const Clock& clock);

 private:
  Jobs jobs_;
};

}  // namespace whet
