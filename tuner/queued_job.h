// One job that the tuner holds, whether it is loaded or only stored.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "tuner/capabilities.h"
#include "tuner/jobs/job.h"
#include "tuner/jobs/job_state.h"

namespace whet {

// A job has a clock of its own, which is stopped while the job cannot be worked on. The times in
// Job's interface are by that clock, and those in this one by the tuner's. Tuner::mutex_ guards
// everything but id() and needs().
class QueuedJob {
 public:
  // The job starts as stored, and as stranded for as long as `summary` says.
  QueuedJob(v1::Job summary, Capabilities needs, absl::Time now);

  int64_t id() const { return id_; }
  const Capabilities& needs() const { return needs_; }
  int priority() const { return state_.summary().priority(); }
  JobState& state() { return state_; }
  const JobState& state() const { return state_; }
  bool ended() const { return state_.ended(); }
  v1::Job Summary(absl::Time now) const;

  bool loaded() const { return job_ != nullptr; }
  // REQUIRES: loaded().
  Job& job() { return *job_; }
  // Calls Job::Make. REQUIRES: the phase is kLoading, which a failure does not change.
  absl::Status Load(ParsedJob parsed, const v1::LookupResponse& known, PointOpener open,
                    uint64_t seed);
  // Frees all but the summary. Once loaded again, the job goes on from its stored trials, as it
  // does after a restart. REQUIRES: assignments_out() == 0.
  void Unload(absl::Time now);
  // Does nothing to a job that has ended.
  void End(v1::Job::State outcome, const std::string& message, absl::Time now);

  // When the last worker that could take the job left. Absent while there is such a worker.
  const std::optional<absl::Time>& stranded_since() const { return stranded_since_; }
  void SetStranded(bool stranded, absl::Time since);
  // After a restart every job is stranded until its workers reconnect. IsKnownStranded is false for
  // a resumed job while that may be the only reason.
  void NoteResumed() { awaits_reconnection_ = true; }
  bool IsKnownStranded(absl::Time now) const;

  absl::Time JobTime(absl::Time now) const { return stopped_at_.value_or(now) - stopped_for_; }
  // When the job's time will be up, if its clock is not stopped before.
  absl::Time deadline() const;
  // `since` may be in the past, but the clock never goes back before the last call of Next.
  void StopClock(absl::Time since);

  // These call the Job's. Next also restarts the clock. REQUIRES: loaded().
  std::optional<Job::Assignment> Next(absl::Time now, const v1::Worker& worker);
  void Release(const Job::Assignment& assignment, const Point::TrialCounts& counts = {});
  int assignments_out() const { return assignments_out_; }
  // The workers that get no work from this job, because they failed where others may succeed.
  std::set<std::string>& excluded_workers() { return excluded_workers_; }

 private:
  const int64_t id_;
  const Capabilities needs_;
  JobState state_;
  std::unique_ptr<Job> job_;  // Refers to `state_`.
  std::optional<absl::Time> stranded_since_;
  bool awaits_reconnection_ = false;
  absl::Duration stopped_for_;
  std::optional<absl::Time> stopped_at_;
  absl::Time last_asked_ = absl::InfinitePast();
  int assignments_out_ = 0;
  std::set<std::string> excluded_workers_;
};

}  // namespace whet
