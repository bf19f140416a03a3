#include "tuner/fleet.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "proto/log.h"
#include "proto/status.h"
#include "tuner/jobs/point_samples.h"
#include "tuner/worker_input.h"

namespace whet {
namespace {

constexpr size_t kMostWorkers = 10'000;
// A worker that holds no lease may be silent for this long, even if leases expire sooner.
constexpr absl::Duration kIdleSilence = absl::Seconds(10);
// After this long, a throttled worker gets work again. That comes much sooner if its whole group is
// set aside, since slow trials are better than none.
constexpr absl::Duration kLongestSetAside = absl::Minutes(5);
constexpr absl::Duration kLongestSetAsideAlone = absl::Seconds(15);

}  // namespace

std::string Fleet::Worker::WhySetAside() const {
  if (!set_aside_at) return "";
  return absl::StrFormat("throttled: its calibration took %.1f times as long as usual",
                         throttle.slowdown());
}

Fleet::Fleet(Clock clock, absl::Duration lease_expiry, bool sets_aside)
    : clock_(std::move(clock)), lease_expiry_(lease_expiry), sets_aside_(sets_aside) {}

absl::Time Fleet::ExpiryOf(const Worker& worker) const {
  if (worker.poll != 0) return absl::InfiniteFuture();
  return worker.last_heard + (worker.lease ? lease_expiry_ : std::max(lease_expiry_, kIdleSilence));
}

void Fleet::NoteHeartbeat(Worker& worker, absl::Time now) {
  worker.last_heard = now;
  next_expiry_ = std::min(next_expiry_, ExpiryOf(worker));
}

Lease Fleet::DetachLease(Worker& worker) {
  Lease lease = std::exchange(worker.lease, std::nullopt).value_or(Lease());
  holders_.erase(lease.id);
  return lease;
}

void Fleet::LoseLease(Worker& worker) {
  if (!worker.lease) return;
  LogWarning("lost a lease",
             {{"worker", worker.description.name()}, {"job", worker.lease->job->id()}});
  totals_.set_lost_leases(totals_.lost_leases() + 1);
  losses_.leases.push_back(DetachLease(worker));
}

void Fleet::NoteWorkerLost(absl::Time when) {
  losses_.workers_lost_at = std::max(losses_.workers_lost_at.value_or(when), when);
}

Fleet::Workers::iterator Fleet::Remove(Workers::iterator entry, absl::Time last_available) {
  Worker& worker = entry->second;
  LoseLease(worker);
  NoteWorkerLost(last_available);
  groups_changed_ = true;
  WorkerGroup& group = worker.group->second;
  if (worker.set_aside_at) --group.set_aside;
  if (--group.members == 0) groups_.erase(worker.group);
  return workers_.erase(entry);
}

void Fleet::RemoveExpired(absl::Time now) {
  if (now <= next_expiry_) return;
  next_expiry_ = absl::InfiniteFuture();
  for (auto entry = workers_.begin(); entry != workers_.end();) {
    if (const absl::Time expiry = ExpiryOf(entry->second); now <= expiry) {
      next_expiry_ = std::min(next_expiry_, expiry);
      ++entry;
    } else {
      LogWarning("a worker has gone silent", {{"worker", entry->first}});
      entry = Remove(entry, entry->second.last_heard);
    }
  }
}

void Fleet::UpdateSetAside(Worker& worker, absl::Time now) {
  WorkerGroup& group = worker.group->second;
  if (worker.set_aside_at) {
    const bool alone = group.set_aside == group.members;
    if (now - *worker.set_aside_at >= (alone ? kLongestSetAsideAlone : kLongestSetAside)) {
      worker.throttle.AcceptSlowdown();
    }
    if (worker.throttle.throttled()) return;
    worker.set_aside_at.reset();
    --group.set_aside;
    LogInfo("took a worker back", {{"worker", worker.description.name()}});
  } else if (sets_aside_ && worker.throttle.throttled()) {
    worker.set_aside_at = now;
    ++group.set_aside;
    NoteWorkerLost(now);
    LogWarning("set a worker aside",
               {{"worker", worker.description.name()}, {"slowdown", worker.throttle.slowdown()}});
  }
}

absl::StatusOr<Fleet::Worker*> Fleet::Register(const v1::Worker& description) {
  WHET_ASSIGN_OR_RETURN(Capabilities capabilities, CapabilitiesOf(description));
  const std::string group = capabilities.ToString();
  auto entry = workers_.find(description.name());
  // Another machine has taken over the name.
  if (entry != workers_.end() && entry->second.group->first != group) {
    Remove(entry, entry->second.last_heard);
    entry = workers_.end();
  }
  if (entry == workers_.end()) {
    if (workers_.size() >= kMostWorkers) {
      return absl::ResourceExhaustedError(Cat("the daemon has ", kMostWorkers, " workers already"));
    }
    entry = workers_.emplace(description.name(), Worker{}).first;
    entry->second.group = groups_.try_emplace(group, WorkerGroup{std::move(capabilities)}).first;
    ++entry->second.group->second.members;
    groups_changed_ = true;
    LogInfo("a worker joined", {{"worker", description.name()}, {"target", description.machine()}});
  }
  entry->second.description = description;
  return &entry->second;
}

absl::StatusOr<Fleet::Poll> Fleet::BeginPoll(const v1::Worker& description, double calibration_us) {
  const absl::MutexLock lock(&mutex_);
  const absl::Time now = clock_();
  RemoveExpired(now);
  WHET_ASSIGN_OR_RETURN(Worker * worker, Register(description));
  LoseLease(*worker);
  worker->poll = ++polls_;
  worker->last_heard = now;
  worker->throttle.NoteIdle(calibration_us);
  UpdateSetAside(*worker, now);
  return Poll{.name = description.name(),
              .number = worker->poll,
              .capabilities = worker->group->second.capabilities,
              .set_aside = worker->WhySetAside(),
              .waiting_since = std::exchange(worker->reported_at, std::nullopt).value_or(now)};
}

Fleet::Workers::iterator Fleet::FindPoller(const Poll& poll) {
  const auto entry = workers_.find(poll.name);
  return entry != workers_.end() && entry->second.poll == poll.number ? entry : workers_.end();
}

bool Fleet::IsCurrent(const Poll& poll) {
  const absl::MutexLock lock(&mutex_);
  return FindPoller(poll) != workers_.end();
}

void Fleet::EndPoll(const Poll& poll, std::optional<Lease> lease) {
  const absl::MutexLock lock(&mutex_);
  const auto entry = FindPoller(poll);
  if (entry == workers_.end()) {
    if (lease) losses_.leases.push_back(*std::move(lease));
    return;
  }
  Worker& worker = entry->second;
  const absl::Time now = clock_();
  if (lease) {
    holders_[lease->id] = &worker;
    worker.lease = std::move(lease);
    worker.leased_at = now;
    worker.waiting += now - poll.waiting_since;
    totals_.set_leases(totals_.leases() + 1);
  }
  worker.poll = 0;
  NoteHeartbeat(worker, now);
}

void Fleet::AbandonPoll(const Poll& poll) {
  const absl::MutexLock lock(&mutex_);
  const auto entry = FindPoller(poll);
  if (entry == workers_.end()) return;
  LogInfo("a worker hung up", {{"worker", poll.name}});
  Remove(entry, clock_());
}

void Fleet::RemoveWorker(const std::string& name) {
  const absl::MutexLock lock(&mutex_);
  const auto entry = workers_.find(name);
  if (entry == workers_.end()) return;
  LogInfo("a worker left", {{"worker", name}});
  Remove(entry, clock_());
}

bool Fleet::Renew(uint64_t lease) {
  const absl::MutexLock lock(&mutex_);
  const absl::Time now = clock_();
  RemoveExpired(now);
  const auto holder = holders_.find(lease);
  if (holder == holders_.end()) return false;
  NoteHeartbeat(*holder->second, now);
  return true;
}

std::optional<Fleet::CompletedLease> Fleet::CompleteLease(uint64_t lease, double calibration_us) {
  const absl::MutexLock lock(&mutex_);
  const auto holder = holders_.find(lease);
  if (holder == holders_.end()) return std::nullopt;
  Worker& worker = *holder->second;
  const absl::Time now = clock_();
  CompletedLease completed{.lease = DetachLease(worker),
                           .worker = worker.description,
                           .taken = now - worker.leased_at,
                           .calibration_us = IsTime(calibration_us) ? calibration_us : 0};
  completed.slowdown =
      worker.throttle.NoteRound(completed.lease.job->needs().target.threads, calibration_us);
  worker.measuring += completed.taken;
  worker.reported_at = now;
  NoteHeartbeat(worker, now);
  UpdateSetAside(worker, now);
  return completed;
}

void Fleet::CountStored(const std::string& worker, const Point::TrialCounts& counts) {
  const absl::MutexLock lock(&mutex_);
  totals_.set_trials(totals_.trials() + counts.new_trials);
  totals_.set_failed_trials(totals_.failed_trials() + counts.failures);
  if (const auto entry = workers_.find(worker); entry != workers_.end()) {
    entry->second.trials += counts.new_trials;
  }
}

void Fleet::CountRefused() {
  const absl::MutexLock lock(&mutex_);
  totals_.set_refused_results(totals_.refused_results() + 1);
}

Fleet::Losses Fleet::TakeLosses() {
  const absl::MutexLock lock(&mutex_);
  RemoveExpired(clock_());
  return std::exchange(losses_, {});
}

std::vector<Lease> Fleet::RevokeLeases(const QueuedJob& job) {
  const absl::MutexLock lock(&mutex_);
  std::vector<Lease> leases;
  for (auto& [name, worker] : workers_) {
    if (worker.lease && worker.lease->job.get() == &job) leases.push_back(DetachLease(worker));
  }
  return leases;
}

std::optional<std::vector<WorkerGroup>> Fleet::TakeChangedGroups() {
  const absl::MutexLock lock(&mutex_);
  if (!std::exchange(groups_changed_, false)) return std::nullopt;
  const auto groups = std::views::values(groups_);
  return std::vector(groups.begin(), groups.end());
}

std::string Fleet::WhyNoWorker(const Capabilities& needs) {
  const absl::MutexLock lock(&mutex_);
  bool some_set_aside = false;
  for (const auto& [text, group] : groups_) {
    if (!group.capabilities.Covers(needs)) continue;
    if (group.members > group.set_aside) return "";
    some_set_aside = true;
  }
  return some_set_aside ? "waiting for a worker: all that suit it are set aside as throttled"
                        : Cat("waiting for a worker with ", needs.ToString());
}

bool Fleet::HasWorkerExcept(const Capabilities& needs, const std::set<std::string>& excluded) {
  const absl::MutexLock lock(&mutex_);
  return std::ranges::any_of(workers_, [&](const auto& entry) {
    const Worker& worker = entry.second;
    return !excluded.contains(entry.first) && !worker.set_aside_at &&
           worker.group->second.capabilities.Covers(needs);
  });
}

void Fleet::Describe(v1::StatusResponse& status) {
  const absl::MutexLock lock(&mutex_);
  RemoveExpired(clock_());
  for (const auto& [name, worker] : workers_) {
    v1::StatusResponse::WorkerStatus& entry = *status.add_workers();
    *entry.mutable_worker() = worker.description;
    entry.set_job(worker.lease ? worker.lease->job->id() : 0);
    entry.set_trials(worker.trials);
    entry.set_set_aside(worker.WhySetAside());
    entry.set_measuring_ms(absl::ToInt64Milliseconds(worker.measuring));
    entry.set_waiting_ms(absl::ToInt64Milliseconds(worker.waiting));
  }
  *status.mutable_totals() = totals_;
}

}  // namespace whet
