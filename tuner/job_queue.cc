#include "tuner/job_queue.h"

#include <algorithm>
#include <utility>

namespace whet {

QueuedJob::QueuedJob(std::unique_ptr<Job> job, std::string identity)
    : job_(std::move(job)),
      id_(job_->id()),
      needs_{job_->target(), job_->libraries()},
      identity_(std::move(identity)) {}

absl::Time QueuedJob::deadline() const {
  return stopped_at_ ? absl::InfiniteFuture() : job_->deadline() + stood_still_;
}

void QueuedJob::StopClock(absl::Time since) {
  if (!stopped_at_) stopped_at_ = std::max(since, last_asked_);
}

std::optional<Job::Assignment> QueuedJob::Next(absl::Time now, const v1::Worker& worker) {
  stood_still_ += now - std::exchange(stopped_at_, std::nullopt).value_or(now);
  last_asked_ = now;
  std::optional<Job::Assignment> assignment = job_->Next(OwnTime(now), worker);
  if (assignment) ++assignments_out_;
  return assignment;
}

void QueuedJob::Release(const Job::Assignment& assignment, const Point::Tally& tally) {
  job_->Release(assignment, tally);
  --assignments_out_;
}

QueuedJob* JobQueue::Find(int64_t id) const {
  const auto found = std::ranges::find(jobs_, id, &QueuedJob::id);
  return found == jobs_.end() ? nullptr : found->get();
}

QueuedJob* JobQueue::FindTwin(const std::string& identity, int priority) const {
  const auto found = std::ranges::find_if(jobs_, [&](const auto& queued) {
    return queued->identity() == identity && queued->job().priority() >= priority &&
           !queued->job().ended();
  });
  return identity.empty() || found == jobs_.end() ? nullptr : found->get();
}

void JobQueue::Add(std::shared_ptr<QueuedJob> job) {
  const int priority = job->job().priority();
  const auto place = std::ranges::find_if(
      jobs_, [&](const auto& other) { return other->job().priority() <= priority; });
  jobs_.insert(place, std::move(job));
}

std::optional<Lease> JobQueue::Next(const v1::Worker& worker, const Equipment& equipment,
                                    const Clock& clock) {
  for (auto entry = jobs_.begin(); entry != jobs_.end(); ++entry) {
    QueuedJob& queued = **entry;
    if (queued.job().ended() || !equipment.Covers(queued.needs())) continue;
    if (queued.excused().contains(worker.name())) continue;
    std::optional<Job::Assignment> assignment = queued.Next(clock(), worker);
    if (!assignment) continue;

    const auto outranked = std::find_if(entry, jobs_.end(), [&](const auto& other) {
      return other->job().priority() < queued.job().priority();
    });
    const absl::Time now = clock();
    std::for_each(outranked, jobs_.end(), [&](const auto& other) {
      if (other->assignments_out() == 0 && equipment.Covers(other->needs())) other->StopClock(now);
    });
    jobs_.splice(outranked, jobs_, entry);
    return Lease{.job = *entry, .assignment = *std::move(assignment)};
  }
  return std::nullopt;
}

}  // namespace whet
