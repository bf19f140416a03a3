#include "tuner/job_queue.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace whet {

std::shared_ptr<QueuedJob> JobQueue::Find(int64_t id) const {
  const auto found = jobs_.find(id);
  return found == jobs_.end() ? nullptr : found->second;
}

bool JobQueue::IsStranded(const Capabilities& needs) const {
  return std::ranges::none_of(crews_,
                              [&](const Crew& crew) { return crew.capabilities.Covers(needs); });
}

bool JobQueue::IsSeated(const QueuedJob& job) const { return seated_.contains(job.id()); }

void JobQueue::Add(std::shared_ptr<QueuedJob> job) {
  const int64_t id = job->id();
  places_[id] = {.in_line = ++tickets_};
  jobs_[id] = std::move(job);
  changed_ = true;
}

void JobQueue::Remove(int64_t id) {
  jobs_.erase(id);
  places_.erase(id);
  seated_.erase(id);
  changed_ = true;
}

void JobQueue::SetCrews(std::vector<Crew> crews) {
  crews_ = std::move(crews);
  changed_ = true;
}

void JobQueue::HandOutSeats(absl::Time stranded_since) {
  std::vector<std::tuple<int64_t, int64_t, std::shared_ptr<QueuedJob>>> line;
  for (const auto& [id, job] : jobs_) {
    if (!job->ended()) line.emplace_back(-int64_t{job->priority()}, places_[id].in_line, job);
  }
  std::ranges::sort(line);
  std::vector<int> seats;
  seats.reserve(crews_.size());
  for (const Crew& crew : crews_) seats.push_back(std::max(kFewestSeats, crew.members / 2));
  seated_.clear();
  for (const auto& [rank, in_line, job] : line) {
    bool stranded = true;
    for (size_t i = 0; i < crews_.size(); ++i) {
      if (!crews_[i].capabilities.Covers(job->needs())) continue;
      stranded = false;
      if (seats[i]-- > 0) seated_[job->id()] = job;
    }
    job->SetStranded(stranded, stranded_since);
  }
}

std::vector<QueuedJob*> JobQueue::Reseat(absl::Time now, absl::Time stranded_since) {
  for (const auto& [id, job] : seated_) {
    Place& place = places_[id];
    // The finals would have to start again.
    if (!place.seated_since || job->state().in_finals()) continue;
    if (job->OwnTime(now) - *place.seated_since < kTimeInASeat) continue;
    place.in_line = ++tickets_;
    place.seated_since.reset();
    changed_ = true;
  }
  if (std::exchange(changed_, false)) HandOutSeats(stranded_since);

  int loaded = 0;
  std::vector<QueuedJob*> idle;
  for (const auto& [id, job] : jobs_) {
    if (!job->loaded() || job->ended()) continue;
    ++loaded;
    if (IsSeated(*job) || job->assignments_out() > 0) continue;
    job->StopClock(now);
    idle.push_back(job.get());
  }
  // While there is room a job stays loaded, since its worker may be only restarting.
  idle.resize(std::clamp<ptrdiff_t>(loaded - kFewestSeats, 0, std::ssize(idle)));
  return idle;
}

JobQueue::Turn JobQueue::Next(const v1::Worker& worker, const Capabilities& capabilities,
                              const Clock& clock) {
  std::vector<std::shared_ptr<QueuedJob>> order;
  for (const auto& [id, job] : seated_) {
    if (!job->ended() && capabilities.Covers(job->needs())) order.push_back(job);
  }
  std::ranges::stable_sort(order, {}, [&](const auto& job) {
    return std::pair(-int64_t{job->priority()}, places_[job->id()].last_turn);
  });
  for (const std::shared_ptr<QueuedJob>& job : order) {
    const JobPhase phase = job->state().phase();
    if (phase == JobPhase::kLoading || job->excused().contains(worker.name())) continue;
    if (phase == JobPhase::kStored) return {.to_load = job};
    std::optional<Job::Assignment> assignment = job->Next(clock(), worker);
    if (!assignment) continue;

    const absl::Time now = clock();
    for (const std::shared_ptr<QueuedJob>& other : order) {
      const bool outranked = other->priority() < job->priority();
      if (outranked && other->assignments_out() == 0) other->StopClock(now);
    }
    Place& place = places_[job->id()];
    place.last_turn = ++tickets_;
    if (!place.seated_since) place.seated_since = job->OwnTime(now);
    return {.lease = Lease{.job = job, .assignment = *std::move(assignment)}};
  }
  return {};
}

}  // namespace whet
