#include "tuner/fleet.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "proto/log.h"
#include "proto/status.h"
#include "tuner/worker_input.h"

namespace whet {
namespace {

constexpr size_t kMostWorkers = 10'000;
// However short leases are, a worker without one may pause for this long.
constexpr absl::Duration kIdleSilence = absl::Seconds(10);
// After this long a slowness is taken to be lasting. Where no like worker can stand in, slow trials
// are soon better than none.
constexpr absl::Duration kLongestSetAside = absl::Minutes(5);
constexpr absl::Duration kLongestSetAsideAlone = absl::Seconds(15);

}  // namespace

std::string Fleet::Worker::WhySetAside() const {
  if (!set_aside_at) return "";
  return absl::StrFormat("throttled: its calibration took %.1f times as long as usual",
                         pace.slowdown());
}

Fleet::Fleet(Clock clock, absl::Duration lease_expiry, bool sets_aside)
    : clock_(std::move(clock)), lease_expiry_(lease_expiry), sets_aside_(sets_aside) {}

absl::Time Fleet::SilentAt(const Worker& worker) const {
  if (worker.visit != 0) return absl::InfiniteFuture();
  return worker.last_heard + (worker.lease ? lease_expiry_ : std::max(lease_expiry_, kIdleSilence));
}

void Fleet::Hear(Worker& worker, absl::Time now) {
  worker.last_heard = now;
  first_silence_ = std::min(first_silence_, SilentAt(worker));
}

Lease Fleet::TakeLease(Worker& worker) {
  Lease lease = std::exchange(worker.lease, std::nullopt).value_or(Lease());
  holders_.erase(lease.id);
  return lease;
}

void Fleet::LoseLease(Worker& worker) {
  if (!worker.lease) return;
  LogWarning("lost a lease",
             {{"worker", worker.description.name()}, {"job", worker.lease->job->id()}});
  totals_.set_lost_leases(totals_.lost_leases() + 1);
  losses_.leases.push_back(TakeLease(worker));
}

void Fleet::NoteLoss(absl::Time when) {
  losses_.workers_at = std::max(losses_.workers_at.value_or(when), when);
}

Fleet::Workers::iterator Fleet::Forget(Workers::iterator entry, absl::Time last_of_use) {
  Worker& worker = entry->second;
  LoseLease(worker);
  NoteLoss(last_of_use);
  crews_changed_ = true;
  Kind& kind = worker.kind->second;
  if (worker.set_aside_at) --kind.set_aside;
  if (--kind.members == 0) kinds_.erase(worker.kind);
  return workers_.erase(entry);
}

void Fleet::ForgetSilent(absl::Time now) {
  if (now <= first_silence_) return;
  first_silence_ = absl::InfiniteFuture();
  for (auto entry = workers_.begin(); entry != workers_.end();) {
    if (const absl::Time silent_at = SilentAt(entry->second); now <= silent_at) {
      first_silence_ = std::min(first_silence_, silent_at);
      ++entry;
    } else {
      LogWarning("a worker has gone silent", {{"worker", entry->first}});
      entry = Forget(entry, entry->second.last_heard);
    }
  }
}

void Fleet::ReviewPace(Worker& worker, absl::Time now) {
  Kind& kind = worker.kind->second;
  if (worker.set_aside_at) {
    const bool alone = kind.set_aside == kind.members;
    if (now - *worker.set_aside_at >= (alone ? kLongestSetAsideAlone : kLongestSetAside)) {
      worker.pace.Tolerate();
    }
    if (worker.pace.throttled()) return;
    worker.set_aside_at.reset();
    --kind.set_aside;
    LogInfo("took a worker back", {{"worker", worker.description.name()}});
  } else if (sets_aside_ && worker.pace.throttled()) {
    worker.set_aside_at = now;
    ++kind.set_aside;
    NoteLoss(now);
    LogWarning("set a worker aside",
               {{"worker", worker.description.name()}, {"slowdown", worker.pace.slowdown()}});
  }
}

absl::StatusOr<Fleet::Worker*> Fleet::Enrol(const v1::Worker& description) {
  WHET_ASSIGN_OR_RETURN(Capabilities capabilities, CapabilitiesOf(description));
  const std::string kind = capabilities.ToString();
  auto entry = workers_.find(description.name());
  // Another machine has taken over the name.
  if (entry != workers_.end() && entry->second.kind->first != kind) {
    Forget(entry, entry->second.last_heard);
    entry = workers_.end();
  }
  if (entry == workers_.end()) {
    if (workers_.size() >= kMostWorkers) {
      return absl::ResourceExhaustedError(Cat("the daemon has ", kMostWorkers, " workers already"));
    }
    entry = workers_.emplace(description.name(), Worker{}).first;
    entry->second.kind = kinds_.try_emplace(kind, Kind{std::move(capabilities)}).first;
    ++entry->second.kind->second.members;
    crews_changed_ = true;
    LogInfo("a worker joined", {{"worker", description.name()}, {"target", description.machine()}});
  }
  entry->second.description = description;
  return &entry->second;
}

absl::StatusOr<Fleet::Visit> Fleet::Arrive(const v1::Worker& description, double calibration_us) {
  const std::scoped_lock lock(mutex_);
  const absl::Time now = clock_();
  ForgetSilent(now);
  WHET_ASSIGN_OR_RETURN(Worker * worker, Enrol(description));
  LoseLease(*worker);
  worker->visit = ++visits_;
  worker->last_heard = now;
  worker->pace.NoteIdle(calibration_us);
  ReviewPace(*worker, now);
  return Visit{.name = description.name(),
               .number = worker->visit,
               .capabilities = worker->kind->second.capabilities,
               .set_aside = worker->WhySetAside(),
               .waiting_since = std::exchange(worker->reported_at, std::nullopt).value_or(now)};
}

Fleet::Workers::iterator Fleet::Visitor(const Visit& visit) {
  const auto entry = workers_.find(visit.name);
  return entry != workers_.end() && entry->second.visit == visit.number ? entry : workers_.end();
}

bool Fleet::IsCurrent(const Visit& visit) {
  const std::scoped_lock lock(mutex_);
  return Visitor(visit) != workers_.end();
}

void Fleet::Depart(const Visit& visit, std::optional<Lease> lease) {
  const std::scoped_lock lock(mutex_);
  const auto entry = Visitor(visit);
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
    worker.waiting += now - visit.waiting_since;
    totals_.set_leases(totals_.leases() + 1);
  }
  worker.visit = 0;
  Hear(worker, now);
}

void Fleet::Abandon(const Visit& visit) {
  const std::scoped_lock lock(mutex_);
  const auto entry = Visitor(visit);
  if (entry == workers_.end()) return;
  LogInfo("a worker hung up", {{"worker", visit.name}});
  Forget(entry, clock_());
}

void Fleet::Dismiss(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  const auto entry = workers_.find(name);
  if (entry == workers_.end()) return;
  LogInfo("a worker left", {{"worker", name}});
  Forget(entry, clock_());
}

bool Fleet::Renew(uint64_t lease) {
  const std::scoped_lock lock(mutex_);
  const absl::Time now = clock_();
  ForgetSilent(now);
  const auto holder = holders_.find(lease);
  if (holder == holders_.end()) return false;
  Hear(*holder->second, now);
  return true;
}

std::optional<Fleet::Return> Fleet::Claim(uint64_t lease, double calibration_us) {
  const std::scoped_lock lock(mutex_);
  const auto holder = holders_.find(lease);
  if (holder == holders_.end()) return std::nullopt;
  Worker& worker = *holder->second;
  const absl::Time now = clock_();
  Return back{.lease = TakeLease(worker),
              .worker = worker.description,
              .taken = now - worker.leased_at,
              .calibration_us = IsCalibration(calibration_us) ? calibration_us : 0};
  back.slowdown = worker.pace.NoteRound(back.lease.job->needs().target.threads, calibration_us);
  worker.measuring += back.taken;
  worker.reported_at = now;
  Hear(worker, now);
  ReviewPace(worker, now);
  return back;
}

void Fleet::CountStored(const std::string& worker, const Point::Tally& tally) {
  const std::scoped_lock lock(mutex_);
  totals_.set_trials(totals_.trials() + tally.new_trials);
  totals_.set_failed_trials(totals_.failed_trials() + tally.failures);
  if (const auto entry = workers_.find(worker); entry != workers_.end()) {
    entry->second.trials += tally.new_trials;
  }
}

void Fleet::CountRefused() {
  const std::scoped_lock lock(mutex_);
  totals_.set_refused_results(totals_.refused_results() + 1);
}

Fleet::Losses Fleet::TakeLosses() {
  const std::scoped_lock lock(mutex_);
  ForgetSilent(clock_());
  return std::exchange(losses_, {});
}

std::vector<Lease> Fleet::Recall(const QueuedJob& job) {
  const std::scoped_lock lock(mutex_);
  std::vector<Lease> leases;
  for (auto& [name, worker] : workers_) {
    if (worker.lease && worker.lease->job.get() == &job) leases.push_back(TakeLease(worker));
  }
  return leases;
}

std::optional<std::vector<Crew>> Fleet::TakeCrews() {
  const std::scoped_lock lock(mutex_);
  if (!std::exchange(crews_changed_, false)) return std::nullopt;
  std::vector<Crew> crews;
  crews.reserve(kinds_.size());
  for (const auto& [text, kind] : kinds_) crews.push_back({kind.capabilities, kind.members});
  return crews;
}

std::string Fleet::Shortage(const Capabilities& needs) {
  const std::scoped_lock lock(mutex_);
  bool some_set_aside = false;
  for (const auto& [text, kind] : kinds_) {
    if (!kind.capabilities.Covers(needs)) continue;
    if (kind.members > kind.set_aside) return "";
    some_set_aside = true;
  }
  return some_set_aside ? "waiting for a worker: all that suit it are set aside as throttled"
                        : Cat("waiting for a worker with ", needs.ToString());
}

bool Fleet::HasAnother(const Capabilities& needs, const std::set<std::string>& these) {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(workers_, [&](const auto& entry) {
    const Worker& worker = entry.second;
    return !these.contains(entry.first) && !worker.set_aside_at &&
           worker.kind->second.capabilities.Covers(needs);
  });
}

void Fleet::Describe(v1::StatusResponse& status) {
  const std::scoped_lock lock(mutex_);
  ForgetSilent(clock_());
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
