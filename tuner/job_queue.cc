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
  return std::ranges::none_of(
      groups_, [&](const WorkerGroup& group) { return group.capabilities.Covers(needs); });
}

bool JobQueue::HasSlot(const QueuedJob& job) const { return with_slot_.contains(job.id()); }

void JobQueue::Add(std::shared_ptr<QueuedJob> job) {
  const int64_t id = job->id();
  positions_[id] = {.queue_order = ++sequence_};
  jobs_[id] = std::move(job);
  changed_ = true;
}

void JobQueue::Remove(int64_t id) {
  jobs_.erase(id);
  positions_.erase(id);
  with_slot_.erase(id);
  changed_ = true;
}

void JobQueue::SetGroups(std::vector<WorkerGroup> groups) {
  groups_ = std::move(groups);
  changed_ = true;
}

void JobQueue::FillSlots(absl::Time stranded_since) {
  std::vector<std::tuple<int64_t, int64_t, std::shared_ptr<QueuedJob>>> order;
  for (const auto& [id, job] : jobs_) {
    if (job->ended()) continue;
    order.emplace_back(-int64_t{job->priority()}, positions_[id].queue_order, job);
  }
  std::ranges::sort(order);
  std::vector<int> slots;
  slots.reserve(groups_.size());
  for (const auto& group : groups_) slots.push_back(std::max(kFewestSlots, group.members / 2));
  with_slot_.clear();
  for (const auto& [rank, queue_order, job] : order) {
    bool stranded = true;
    for (size_t i = 0; i < groups_.size(); ++i) {
      if (!groups_[i].capabilities.Covers(job->needs())) continue;
      stranded = false;
      if (slots[i]-- > 0) with_slot_[job->id()] = job;
    }
    job->SetStranded(stranded, stranded_since);
  }
}

std::vector<QueuedJob*> JobQueue::AssignSlots(absl::Time now, absl::Time stranded_since) {
  for (const auto& [id, job] : with_slot_) {
    Position& position = positions_[id];
    // A job in its finals keeps its slot, since unloading it would restart them.
    if (!position.slice_start || job->state().in_finals()) continue;
    if (job->JobTime(now) - *position.slice_start < kTimeSlice) continue;
    position.queue_order = ++sequence_;
    position.slice_start.reset();
    changed_ = true;
  }
  if (std::exchange(changed_, false)) FillSlots(stranded_since);

  int loaded = 0;
  std::vector<QueuedJob*> idle;
  for (const auto& [id, job] : jobs_) {
    if (!job->loaded() || job->ended()) continue;
    ++loaded;
    if (HasSlot(*job) || job->assignments_out() > 0) continue;
    job->StopClock(now);
    idle.push_back(job.get());
  }
  // Up to kFewestSlots jobs stay loaded even without a slot, since a worker may be only restarting.
  idle.resize(std::clamp<ptrdiff_t>(loaded - kFewestSlots, 0, std::ssize(idle)));
  return idle;
}

JobQueue::Turn JobQueue::Next(const v1::Worker& worker, const Capabilities& capabilities,
                              const Clock& clock) {
  std::vector<std::shared_ptr<QueuedJob>> order;
  for (const auto& [id, job] : with_slot_) {
    if (!job->ended() && capabilities.Covers(job->needs())) order.push_back(job);
  }
  std::ranges::stable_sort(order, {}, [&](const auto& job) {
    return std::pair(-int64_t{job->priority()}, positions_[job->id()].last_served);
  });
  for (const std::shared_ptr<QueuedJob>& job : order) {
    const JobPhase phase = job->state().phase();
    if (phase == JobPhase::kLoading || job->excluded_workers().contains(worker.name())) continue;
    if (phase == JobPhase::kStored) return {.to_load = job};
    std::optional<Job::Assignment> assignment = job->Next(clock(), worker);
    if (!assignment) continue;

    const absl::Time now = clock();
    for (const std::shared_ptr<QueuedJob>& other : order) {
      const bool outranked = other->priority() < job->priority();
      if (outranked && other->assignments_out() == 0) other->StopClock(now);
    }
    Position& position = positions_[job->id()];
    position.last_served = ++sequence_;
    if (!position.slice_start) position.slice_start = job->JobTime(now);
    return {.lease = Lease{.job = job, .assignment = *std::move(assignment)}};
  }
  return {};
}

}  // namespace whet
