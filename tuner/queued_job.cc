#include "tuner/queued_job.h"

#include <algorithm>
#include <utility>

#include "proto/status.h"

namespace whet {
namespace {

// A worker redials every two seconds, but may first finish the candidate that it is timing.
constexpr absl::Duration kTimeToReconnect = absl::Seconds(30);

}  // namespace

QueuedJob::QueuedJob(v1::Job summary, Capabilities needs, absl::Time now)
    : id_(summary.id()),
      needs_(std::move(needs)),
      state_(std::move(summary)),
      stranded_since_(now - absl::Milliseconds(state_.summary().stranded_ms())) {}

v1::Job QueuedJob::Summary(absl::Time now) const {
  v1::Job summary = loaded() ? job_->Summary(JobTime(now)) : state_.summary();
  summary.set_stranded_ms(absl::ToInt64Milliseconds(now - stranded_since_.value_or(now)));
  return summary;
}

absl::Status QueuedJob::Load(ParsedJob parsed, const v1::LookupResponse& known, PointOpener open,
                             uint64_t seed) {
  WHET_ASSIGN_OR_RETURN(job_, Job::Make(state_, std::move(parsed), known, std::move(open), seed));
  state_.On(JobEvent::kLoaded);
  return absl::OkStatus();
}

void QueuedJob::Unload(absl::Time now) {
  WHET_CHECK(assignments_out_ == 0, "job ", id_, " has work out");
  state_.summary() = Summary(now);
  state_.On(JobEvent::kUnloaded);
  job_.reset();
}

void QueuedJob::End(v1::Job::State outcome, const std::string& message, absl::Time now) {
  if (ended()) return;
  if (loaded()) {
    job_->End(outcome, message, JobTime(now));
  } else {
    state_.End(outcome, message);
  }
}

void QueuedJob::SetStranded(bool stranded, absl::Time since) {
  stranded_since_ = stranded ? std::optional(stranded_since_.value_or(since)) : std::nullopt;
  if (!stranded) awaits_reconnection_ = false;
}

bool QueuedJob::IsKnownStranded(absl::Time now) const {
  return stranded_since_ && (!awaits_reconnection_ || now - *stranded_since_ >= kTimeToReconnect);
}

absl::Time QueuedJob::deadline() const {
  return stopped_at_ || !loaded() ? absl::InfiniteFuture() : job_->deadline() + stopped_for_;
}

void QueuedJob::StopClock(absl::Time since) {
  if (!stopped_at_) stopped_at_ = std::max(since, last_asked_);
}

std::optional<Job::Assignment> QueuedJob::Next(absl::Time now, const v1::Worker& worker) {
  stopped_for_ += now - std::exchange(stopped_at_, std::nullopt).value_or(now);
  last_asked_ = now;
  std::optional<Job::Assignment> assignment = job_->Next(JobTime(now), worker);
  if (assignment) ++assignments_out_;
  return assignment;
}

void QueuedJob::Release(const Job::Assignment& assignment, const Point::TrialCounts& counts) {
  job_->Release(assignment, counts);
  --assignments_out_;
}

}  // namespace whet
