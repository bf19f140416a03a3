// The tuner's dealings with workers. Those with jobs are in tuner_jobs.cc and tuner_queue.cc.
#include "tuner/tuner.h"

#include <algorithm>
#include <chrono>
#include <random>
#include <utility>

#include "absl/time/clock.h"
#include "database/write_faults.h"
#include "proto/log.h"
#include "proto/status.h"
#include "tuner/worker_input.h"

namespace whet {
namespace {

// How long a call waits for work before it looks at the time, and whether its caller is there.
constexpr absl::Duration kLongestWait = absl::Seconds(1);
constexpr absl::Duration kPauseBetweenTries = absl::Seconds(1);
constexpr absl::Duration kDrainPoll = absl::Milliseconds(10);

}  // namespace

absl::Time SteadyNow() {
  return absl::UnixEpoch() + absl::FromChrono(std::chrono::steady_clock::now().time_since_epoch());
}

Tuner::Tuner(std::unique_ptr<Database> database, DatabaseReader reader, DatabaseReader board_reader,
             TunerOptions options)
    : database_(std::move(database)),
      options_(std::move(options)),
      fleet_(options_.clock, options_.lease_expiry, /*sets_aside=*/options_.durable_jobs),
      board_(std::move(board_reader)),
      reader_(std::move(reader)),
      points_(*database_, reader_),
      // Random, so that results from before a restart match no lease after it.
      lease_ids_(uint64_t{std::random_device()()} << 32 | std::random_device()()) {}

absl::StatusOr<std::unique_ptr<Tuner>> Tuner::Start(std::unique_ptr<Database> database,
                                                    TunerOptions options) {
  WHET_ASSIGN_OR_RETURN(DatabaseReader reader, database->OpenReader());
  WHET_ASSIGN_OR_RETURN(DatabaseReader board_reader, database->OpenReader());
  std::unique_ptr<Tuner> tuner(new Tuner(std::move(database), std::move(reader),
                                         std::move(board_reader), std::move(options)));
  if (absl::Status resumed = tuner->ResumeJobs(); !resumed.ok() && !tuner->PauseFor(resumed)) {
    return resumed;
  }
  return tuner;
}

// Applies whatever the passing of time has brought about.
void Tuner::Advance() {
  const Fleet::Losses losses = fleet_.TakeLosses();
  for (const Lease& lease : losses.leases) lease.job->Release(lease.assignment);
  if (!losses.leases.empty()) waiting_.WakeOneOfEachKind();

  const absl::Time now = options_.clock();
  for (const auto& queued : queue_.jobs()) {
    if (losses.workers_at && !queued->excused().empty() &&
        !fleet_.HasAnother(queued->needs(), queued->excused())) {
      queued->excused().clear();
    }
    if (!queued->loaded()) continue;
    if (losses.workers_at && !fleet_.Shortage(queued->needs()).empty()) {
      queued->StopClock(*losses.workers_at);
    }
    if (now < queued->deadline() || queued->job().awaits_first_results()) continue;
    StoreInbox();
    if (!queued->ended()) queued->job().Finish(queued->OwnTime(now));
  }
  if (paused_until_ && now >= *paused_until_) TryToResume();
  Reseat(losses.workers_at.value_or(now));
}

void Tuner::StopClocks() {
  for (const auto& queued : queue_.jobs()) {
    if (!queued->loaded()) continue;
    queued->StopClock(options_.clock());
    Post(*queued);
  }
}

// Pauses if waiting may mend the database's `failure`, and says whether it did.
bool Tuner::PauseFor(const absl::Status& failure) {
  if (!options_.durable_jobs || !MayPass(failure)) return false;
  const std::string reason = Cat("cannot write to ", failure.message());
  if (!paused_until_) LogWarning("tuning is paused", {{"reason", reason}});
  paused_until_ = options_.clock() + kPauseBetweenTries;
  board_.SetPaused(reason);
  StopClocks();
  return true;
}

void Tuner::TryToResume() {
  absl::Status status = TryWriting(*database_);
  if (status.ok()) status = ResumeJobs();
  if (PauseFor(status)) return;
  LogInfo("tuning goes on");
  paused_until_.reset();
  board_.SetPaused("");
  waiting_.WakeOneOfEachKind();
}

std::unique_lock<std::mutex> Tuner::Lock() {
  ++waiters_;
  std::unique_lock lock(mutex_);
  --waiters_;
  return lock;
}

std::unique_lock<std::mutex> Tuner::LockForWorker() {
  ++crowd_;
  std::unique_lock lock = Lock();
  --crowd_;
  return lock;
}

// Ends the visit.
v1::Lease Tuner::Grant(Lease lease, const Fleet::Visit& visit) {
  QueuedJob& queued = *lease.job;
  lease.id = lease_ids_();
  v1::Lease message = queued.job().LeaseFor(lease.assignment, queued.OwnTime(options_.clock()));
  message.set_id(lease.id);
  message.set_expiry_ms(absl::ToInt64Milliseconds(options_.lease_expiry));
  Post(queued);
  fleet_.Depart(visit, std::move(lease));
  waiting_.WakeOneOfEachKind();
  return message;
}

absl::StatusOr<v1::LeaseResponse> Tuner::TakeLease(const v1::Worker& worker, absl::Duration wait,
                                                   double calibration_us,
                                                   const std::function<bool()>& abandoned) {
  const absl::Time until = SteadyNow() + wait;
  WHET_ASSIGN_OR_RETURN(Fleet::Visit visit, fleet_.Arrive(worker, calibration_us));
  v1::LeaseResponse response;
  response.set_set_aside(visit.set_aside);

  std::unique_lock lock = LockForWorker();
  for (Advance(); !draining_ && visit.set_aside.empty(); Advance()) {
    if ((abandoned != nullptr && abandoned()) || !fleet_.IsCurrent(visit)) {
      fleet_.Abandon(visit);
      waiting_.WakeOneOfEachKind();  // This call may have been woken for work.
      return absl::CancelledError("the worker has gone, or has asked again");
    }
    JobQueue::Turn turn;
    if (!paused_until_ && !PauseFor(points_.Refresh())) {
      points_.SetCrowd(crowd_);
      turn = queue_.Next(worker, visit.capabilities, options_.clock);
    }
    if (turn.lease) *response.mutable_lease() = Grant(*std::move(turn.lease), visit);
    // Opening points may have met a full disk, which must not spend the time of the job that did.
    if (paused_until_) StopClocks();
    const bool freed_a_seat = Retire();
    if (response.has_lease()) return response;
    if (turn.to_load != nullptr) LoadStored(*turn.to_load, lock);
    if (turn.to_load != nullptr || freed_a_seat) continue;
    if (SteadyNow() >= until) break;
    waiting_.Wait(visit.capabilities.ToString(), lock, std::min(until - SteadyNow(), kLongestWait));
    visit.waiting_since = options_.clock();
  }
  fleet_.Depart(visit, std::nullopt);
  if (draining_) return absl::UnavailableError("the daemon is stopping");
  return response;
}

bool Tuner::RenewLease(uint64_t id) {
  if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) Advance();
  return fleet_.Renew(id);
}

// A worker that could measure nothing may lack only memory. While another is left to try, the job
// goes on without it; the error of the last counts against the workload.
bool Tuner::Excuse(const Fleet::Return& back, const std::string& error) {
  constexpr size_t kLongestLoggedError = 1000;
  QueuedJob& queued = *back.lease.job;
  queued.excused().insert(back.worker.name());
  if (!fleet_.HasAnother(queued.needs(), queued.excused())) {
    queued.excused().erase(back.worker.name());
    return false;
  }
  LogWarning("excused a worker from a job", {{"worker", back.worker.name()},
                                             {"job", queued.id()},
                                             {"error", error.substr(0, kLongestLoggedError)}});
  queued.Release(back.lease.assignment);
  waiting_.WakeOneOfEachKind();
  return true;
}

void Tuner::StoreInbox() {
  std::vector<Delivery*> deliveries;
  {
    const std::scoped_lock lock(inbox_mutex_);
    deliveries.swap(inbox_);
  }
  if (deliveries.empty()) return;
  const absl::Time now = options_.clock();
  StoreDeliveries(deliveries, *database_, now);
  for (const Delivery* delivery : deliveries) {
    QueuedJob& queued = *delivery->back.lease.job;
    const absl::Status& status = delivery->stored.status();
    if (!status.ok() && !PauseFor(status)) {
      queued.End(v1::Job::FAILED, Cat("cannot store trials: ", status.message()), now);
    }
    fleet_.CountStored(delivery->back.worker.name(), delivery->tally);
    Post(queued);
  }
  waiting_.WakeOneOfEachKind();
}

// Whichever call gets the lock stores all results that are waiting, so a slow disk makes groups
// larger and not the queue longer.
absl::StatusOr<bool> Tuner::Report(const v1::Results& results) {
  const absl::StatusOr<bool> stored = [&]() -> absl::StatusOr<bool> {
    WHET_RETURN_IF_ERROR(CheckResults(results));
    std::optional<Fleet::Return> back = fleet_.Claim(results.lease(), results.calibration_us());
    if (!back) return false;
    if (!results.error().empty() && back->lease.assignment.point != nullptr) {
      const std::unique_lock lock = LockForWorker();
      if (Excuse(*back, results.error())) return false;
    }
    Delivery delivery{*std::move(back), results};
    {
      const std::scoped_lock lock(inbox_mutex_);
      inbox_.push_back(&delivery);
    }
    const std::unique_lock lock = LockForWorker();
    if (!delivery.settled) StoreInbox();
    Retire();
    return delivery.stored;
  }();
  if (!stored.value_or(false)) fleet_.CountRefused();
  return stored;
}

void Tuner::Dismiss(const std::string& name) {
  fleet_.Dismiss(name);
  const std::unique_lock lock = Lock();
  Advance();
}

absl::Status Tuner::EditDatabase(const std::function<absl::Status(Database&)>& edit) {
  const std::unique_lock lock = Lock();
  points_.NoteEdit();
  return edit(*database_);
}

void Tuner::Drain(absl::Duration limit) {
  const absl::Time until = SteadyNow() + limit;
  std::unique_lock lock = Lock();
  draining_ = true;
  waiting_.WakeAll();
  StopClocks();
  const auto is_out = [](const auto& queued) { return queued->assignments_out() > 0; };
  for (Advance(); std::ranges::any_of(queue_.jobs(), is_out) && SteadyNow() < until; Advance()) {
    lock.unlock();
    absl::SleepFor(kDrainPoll);
    lock.lock();
  }
}

void Tuner::Stop() {
  Drain(absl::ZeroDuration());
  board_.Close();
}

}  // namespace whet
