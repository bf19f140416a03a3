// The part of Tuner that serves workers. The rest is in tuner_jobs.cc and tuner_queue.cc.
#include "tuner/tuner.h"

#include <algorithm>
#include <random>
#include <utility>

#include "absl/time/clock.h"
#include "database/sqlite/errors.h"
#include "proto/log.h"
#include "proto/status.h"
#include "tuner/worker_input.h"

namespace whet {
namespace {

// A waiting poll wakes this often, to handle timeouts and to see whether its caller has gone.
constexpr absl::Duration kLongestWait = absl::Seconds(1);
constexpr absl::Duration kPauseBetweenTries = absl::Seconds(1);
constexpr absl::Duration kDrainPoll = absl::Milliseconds(10);

}  // namespace

Tuner::Tuner(std::unique_ptr<Database> database, DatabaseReader reader,
             DatabaseReader status_reader, TunerOptions options)
    : database_(std::move(database)),
      options_(std::move(options)),
      fleet_(options_.clock, options_.lease_expiry, /*sets_aside=*/options_.durable_jobs),
      statuses_(std::move(status_reader)),
      reader_(std::move(reader)),
      points_(*database_, reader_),
      // Random, so that results from before a restart match no lease after it.
      lease_ids_(uint64_t{std::random_device()()} << 32 | std::random_device()()) {}

absl::StatusOr<std::unique_ptr<Tuner>> Tuner::Start(std::unique_ptr<Database> database,
                                                    TunerOptions options) {
  WHET_ASSIGN_OR_RETURN(DatabaseReader reader, database->OpenReader());
  WHET_ASSIGN_OR_RETURN(DatabaseReader status_reader, database->OpenReader());
  std::unique_ptr<Tuner> tuner(new Tuner(std::move(database), std::move(reader),
                                         std::move(status_reader), std::move(options)));
  const absl::MutexLock lock(&tuner->mutex_);
  if (absl::Status resumed = tuner->ResumeJobs();
      !resumed.ok() && !tuner->PauseIfTransient(resumed)) {
    return resumed;
  }
  return tuner;
}

// Handles what has come due: lost leases and workers, deadlines, time slices and a pause's retry.
void Tuner::Tick() {
  const Fleet::Losses losses = fleet_.TakeLosses();
  for (const Lease& lease : losses.leases) lease.job->Release(lease.assignment);
  if (!losses.leases.empty()) idle_workers_.WakeOnePerGroup();

  const absl::Time now = options_.clock();
  for (const auto& queued : queue_.jobs()) {
    if (losses.workers_lost_at && !queued->excluded_workers().empty() &&
        !fleet_.HasWorkerExcept(queued->needs(), queued->excluded_workers())) {
      queued->excluded_workers().clear();
    }
    if (!queued->loaded()) continue;
    if (losses.workers_lost_at && !fleet_.WhyNoWorker(queued->needs()).empty()) {
      queued->StopClock(*losses.workers_lost_at);
    }
    if (now < queued->deadline() || queued->job().outlasts_deadline()) continue;
    StorePendingResults();
    if (!queued->ended()) queued->job().Finish(queued->JobTime(now));
  }
  if (paused_until_ && now >= *paused_until_) TryToResume();
  UpdateQueue(losses.workers_lost_at.value_or(now));
}

void Tuner::StopClocks() {
  for (const auto& queued : queue_.jobs()) {
    if (!queued->loaded()) continue;
    queued->StopClock(options_.clock());
    Publish(*queued);
  }
}

// Pauses tuning if the database's `failure` is transient, and returns whether it did.
bool Tuner::PauseIfTransient(const absl::Status& failure) {
  if (!options_.durable_jobs || !IsTransient(failure)) return false;
  const std::string reason = Cat("cannot write to ", failure.message());
  if (!paused_until_) LogWarning("tuning is paused", {{"reason", reason}});
  paused_until_ = options_.clock() + kPauseBetweenTries;
  statuses_.SetPaused(reason);
  StopClocks();
  return true;
}

void Tuner::TryToResume() {
  absl::Status status = database_->TryWriting();
  if (status.ok()) status = ResumeJobs();
  if (PauseIfTransient(status)) return;
  LogInfo("tuning goes on");
  paused_until_.reset();
  statuses_.SetPaused("");
  idle_workers_.WakeOnePerGroup();
}

// Ends the poll with `lease`, and returns the message for the worker.
v1::Lease Tuner::Grant(Lease lease, const Fleet::Poll& poll) {
  QueuedJob& queued = *lease.job;
  lease.id = lease_ids_();
  v1::Lease message = queued.job().LeaseFor(lease.assignment, queued.JobTime(options_.clock()));
  message.set_id(lease.id);
  message.set_expiry_ms(absl::ToInt64Milliseconds(options_.lease_expiry));
  Publish(queued);
  fleet_.EndPoll(poll, std::move(lease));
  idle_workers_.WakeOnePerGroup();
  return message;
}

absl::StatusOr<v1::LeaseResponse> Tuner::TakeLease(const v1::Worker& worker, absl::Duration wait,
                                                   double calibration_us,
                                                   const std::function<bool()>& abandoned) {
  const absl::Time until = SteadyNow() + wait;
  WHET_ASSIGN_OR_RETURN(Fleet::Poll poll, fleet_.BeginPoll(worker, calibration_us));
  v1::LeaseResponse response;
  response.set_set_aside(poll.set_aside);

  const CountingLock lock(&mutex_, waiting_workers_);
  for (Tick(); !draining_ && poll.set_aside.empty(); Tick()) {
    if ((abandoned != nullptr && abandoned()) || !fleet_.IsCurrent(poll)) {
      fleet_.AbandonPoll(poll);
      idle_workers_.WakeOnePerGroup();  // This call may have been woken for work.
      return absl::CancelledError("the worker has gone, or has asked again");
    }
    JobQueue::Turn turn;
    if (!paused_until_ && !PauseIfTransient(points_.Refresh())) {
      points_.SetWaitingWorkers(waiting_workers_);
      turn = queue_.Next(worker, poll.capabilities, options_.clock);
    }
    if (turn.lease) *response.mutable_lease() = Grant(*std::move(turn.lease), poll);
    // Opening points may have paused tuning, after Next had restarted the job's clock.
    if (paused_until_) StopClocks();
    const bool freed_a_slot = RemoveEndedJobs();
    if (response.has_lease()) return response;
    if (turn.to_load != nullptr) LoadStored(*turn.to_load);
    if (turn.to_load != nullptr || freed_a_slot) continue;
    if (SteadyNow() >= until) break;
    idle_workers_.WaitUntil(poll.capabilities.ToString(), mutex_,
                            std::min(until, SteadyNow() + kLongestWait));
    poll.waiting_since = options_.clock();
  }
  fleet_.EndPoll(poll, std::nullopt);
  if (draining_) return absl::UnavailableError("the daemon is stopping");
  return response;
}

void Tuner::HandleTimeouts() {
  if (!mutex_.TryLock()) return;
  Tick();
  mutex_.Unlock();
}

bool Tuner::RenewLease(uint64_t id) {
  HandleTimeouts();
  return fleet_.Renew(id);
}

// A worker that could measure nothing may only be short of memory, so it is excluded from the job
// if another can take that. Otherwise returns false, and the error counts against the point.
bool Tuner::ExcludeWorker(const Fleet::CompletedLease& completed, const std::string& error) {
  constexpr size_t kLongestLoggedError = 1000;
  QueuedJob& queued = *completed.lease.job;
  queued.excluded_workers().insert(completed.worker.name());
  if (!fleet_.HasWorkerExcept(queued.needs(), queued.excluded_workers())) {
    queued.excluded_workers().erase(completed.worker.name());
    return false;
  }
  LogWarning("excused a worker from a job", {{"worker", completed.worker.name()},
                                             {"job", queued.id()},
                                             {"error", error.substr(0, kLongestLoggedError)}});
  queued.Release(completed.lease.assignment);
  idle_workers_.WakeOnePerGroup();
  return true;
}

void Tuner::StorePendingResults() {
  pending_mutex_.Lock();
  const std::vector<PendingResults*> all_pending = std::exchange(pending_results_, {});
  pending_mutex_.Unlock();
  if (all_pending.empty()) return;
  const absl::Time now = options_.clock();
  StoreResults(all_pending, *database_, now);
  for (const PendingResults* pending : all_pending) {
    QueuedJob& queued = *pending->completed.lease.job;
    const absl::Status& status = pending->stored.status();
    if (!status.ok() && !PauseIfTransient(status)) {
      queued.End(v1::Job::FAILED, Cat("cannot store trials: ", status.message()), now);
    }
    fleet_.CountStored(pending->completed.worker.name(), pending->counts);
    Publish(queued);
  }
  idle_workers_.WakeOnePerGroup();
}

// A group commit: whichever call gets the mutex stores all results that are waiting, so a slow disk
// makes the groups larger and not the queue longer.
absl::StatusOr<bool> Tuner::Report(const v1::Results& results) {
  const absl::StatusOr<bool> stored = [&]() -> absl::StatusOr<bool> {
    WHET_RETURN_IF_ERROR(CheckResults(results));
    std::optional<Fleet::CompletedLease> completed =
        fleet_.CompleteLease(results.lease(), results.calibration_us());
    if (!completed) return false;
    if (!results.error().empty() && completed->lease.assignment.point != nullptr) {
      const CountingLock lock(&mutex_, waiting_workers_);
      if (ExcludeWorker(*completed, results.error())) return false;
    }
    PendingResults pending{*std::move(completed), results};
    pending_mutex_.Lock();
    pending_results_.push_back(&pending);
    pending_mutex_.Unlock();
    const CountingLock lock(&mutex_, waiting_workers_);
    if (!pending.processed) StorePendingResults();
    RemoveEndedJobs();
    return pending.stored;
  }();
  if (!stored.value_or(false)) fleet_.CountRefused();
  return stored;
}

void Tuner::RemoveWorker(const std::string& name) {
  fleet_.RemoveWorker(name);
  const CountingLock lock(&mutex_, waiting_others_);
  Tick();
}

absl::Status Tuner::EditDatabase(const std::function<absl::Status(Database&)>& edit) {
  const CountingLock lock(&mutex_, waiting_others_);
  points_.NoteEdit();
  return edit(*database_);
}

void Tuner::Drain(absl::Duration limit) {
  const absl::Time until = SteadyNow() + limit;
  const CountingLock lock(&mutex_, waiting_others_);
  draining_ = true;
  idle_workers_.WakeAll();
  StopClocks();
  const auto is_out = [](const auto& queued) { return queued->assignments_out() > 0; };
  for (Tick(); std::ranges::any_of(queue_.jobs(), is_out) && SteadyNow() < until; Tick()) {
    mutex_.Unlock();
    absl::SleepFor(kDrainPoll);
    mutex_.Lock();
  }
}

void Tuner::Stop() {
  Drain(absl::ZeroDuration());
  statuses_.Close();
}

}  // namespace whet
