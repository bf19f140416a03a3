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

// A job has a clock of its own, which stands still while the job cannot be worked on. Every time
// that the Job is given or gives is by that clock; those in this interface are the tuner's.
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
  // As Job::Make. REQUIRES: the job is loading, which it still is after a failure.
  absl::Status Load(ParsedJob parsed, const v1::LookupResponse& known, PointOpener open,
                    uint64_t seed);
  // Frees all but the summary. Once loaded again, the job goes on from its stored trials, as it
  // does after a restart. REQUIRES: no assignment is out.
  void PutAway(absl::Time now);
  // Does nothing to a job that has ended.
  void End(v1::Job::State outcome, const std::string& message, absl::Time now);

  // Since when no worker that could take the job has been there.
  const std::optional<absl::Time>& stranded_since() const { return stranded_since_; }
  void SetStranded(bool stranded, absl::Time since);

  absl::Time OwnTime(absl::Time now) const { return stopped_at_.value_or(now) - stood_still_; }
  // When the job's time will be up, if its clock is not stopped before.
  absl::Time deadline() const;
  // `since` may be in the past, but time that the job has made use of stays spent.
  void StopClock(absl::Time since);

  // As in Job. Asking for an assignment starts the clock. REQUIRES: loaded().
  std::optional<Job::Assignment> Next(absl::Time now, const v1::Worker& worker);
  void Release(const Job::Assignment& assignment, const Point::Tally& tally = {});
  int assignments_out() const { return assignments_out_; }
  // The workers that get none, having failed at something that others may be able to measure.
  std::set<std::string>& excused() { return excused_; }

 private:
  const int64_t id_;
  const Capabilities needs_;
  JobState state_;
  std::unique_ptr<Job> job_;  // Refers to `state_`.
  std::optional<absl::Time> stranded_since_;
  absl::Duration stood_still_;
  std::optional<absl::Time> stopped_at_;
  absl::Time last_asked_ = absl::InfinitePast();
  int assignments_out_ = 0;
  std::set<std::string> excused_;
};

}  // namespace whet
