// The part of Tuner that keeps the queue: it resumes, loads, unloads and removes jobs.
#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "database/planning/stored.h"
#include "proto/log.h"
#include "proto/status.h"
#include "tuner/tuner.h"

namespace whet {
namespace {

void LogEnd(const v1::Job& job) {
  LogInfo("a job ended", {{"job", job.id()},
                          {"state", absl::AsciiStrToLower(v1::Job::State_Name(job.state()))},
                          {"trials", job.trials()},
                          {"reason", job.message()}});
}

std::string CannotLoad(const absl::Status& cause) {
  return Cat("cannot be loaded: ", cause.message());
}

}  // namespace

Tuner::~Tuner() {
  const absl::MutexLock lock(&mutex_);
  const absl::Time now = options_.clock();
  const auto store_all = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) -> absl::Status {
    for (const auto& queued : queue_.jobs()) {
      if (!options_.durable_jobs) queued->End(v1::Job::CANCELLED, "interrupted", now);
      WHET_RETURN_IF_ERROR(database_->UpdateJob(queued->Summary(now)));
    }
    return absl::OkStatus();
  };
  database_->sqlite().Transaction(store_all).IgnoreError();
}

// Enqueues the stored jobs that are not in the queue, without reading their graphs. May be called
// again after a failure.
absl::Status Tuner::ResumeJobs() {
  WHET_ASSIGN_OR_RETURN(std::vector<v1::Job> unfinished, database_->UnfinishedSummaries());
  WHET_ASSIGN_OR_RETURN(const std::vector<int64_t> orphans, database_->JobsWithoutSpec());
  std::vector<v1::Job> ended;
  for (v1::Job& summary : unfinished) {
    if (queue_.Find(summary.id()) != nullptr) continue;
    const bool is_orphan = std::ranges::count(orphans, summary.id()) > 0;
    if (!is_orphan && !options_.durable_jobs) continue;
    absl::StatusOr<Capabilities> needs = NeedsOf(summary);
    if (!is_orphan && needs.ok()) {
      Enqueue(std::move(summary), *std::move(needs))->NoteResumed();
      continue;
    }
    JobState state(std::move(summary));
    state.End(is_orphan ? v1::Job::CANCELLED : v1::Job::FAILED,
              is_orphan ? "interrupted" : CannotLoad(needs.status()));
    ended.push_back(state.summary());
  }
  for (const v1::Job& summary : ended) {
    WHET_RETURN_IF_ERROR(database_->UpdateJob(summary));
    LogEnd(summary);
  }
  return absl::OkStatus();
}

std::shared_ptr<QueuedJob> Tuner::Enqueue(v1::Job summary, Capabilities needs) {
  auto queued = std::make_shared<QueuedJob>(std::move(summary), std::move(needs), options_.clock());
  queue_.Add(queued);
  Publish(*queued);
  idle_workers_.WakeOnePerGroup();
  return queued;
}

void Tuner::LoadStored(QueuedJob& queued) {
  const absl::StatusOr<v1::JobSpec> spec = database_->SpecOf(queued.id());
  const auto parse = [&] { return spec.ok() ? ParseJob(*spec) : spec.status(); };
  Load(queued, parse, spec.ok() ? spec->seed() : 0);
}

void Tuner::Load(QueuedJob& queued, const std::function<absl::StatusOr<ParsedJob>()>& parse,
                 uint64_t seed) {
  queued.state().On(JobEvent::kLoadStarted);
  Publish(queued);
  mutex_.Unlock();
  absl::StatusOr<ParsedJob> parsed = parse();
  ++waiting_others_;
  mutex_.Lock();
  --waiting_others_;
  if (queued.ended()) return;

  // The job keeps this, and calls it only from calls that are made under `mutex_`.
  const auto open = [this](const ParsedJob& job, std::span<const int> positions) {
    mutex_.AssertHeld();
    auto points = points_.Open(job, positions);
    PauseIfTransient(points.status());
    return points;
  };
  const absl::Status status = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) -> absl::Status {
    WHET_RETURN_IF_ERROR(parsed.status());
    // A job that an earlier release stored has no identity yet.
    queued.state().summary().set_identity(parsed->Identity());
    WHET_ASSIGN_OR_RETURN(v1::LookupResponse known, reader_.Lookup(parsed->request));
    AdoptEarlierPlan(parsed->alternatives, parsed->target, known);
    return queued.Load(*std::move(parsed), known, open, seed);
  }();
  if (status.ok()) {
    LogInfo("loaded a job", {{"job", queued.id()}});
  } else if (PauseIfTransient(status)) {
    queued.Unload(options_.clock());
  } else {
    queued.End(v1::Job::FAILED, CannotLoad(status), options_.clock());
  }
  Publish(queued);
  idle_workers_.WakeOnePerGroup();
}

// Reassigns slots and expires jobs. A newly stranded job counts as such from `stranded_since`.
void Tuner::UpdateQueue(absl::Time stranded_since) {
  RemoveEndedJobs();
  if (auto groups = fleet_.TakeChangedGroups()) queue_.SetGroups(*std::move(groups));
  const absl::Time now = options_.clock();
  for (QueuedJob* idle : queue_.AssignSlots(now, stranded_since)) {
    if (!options_.durable_jobs) break;  // Its spec is not stored, so it could not be loaded again.
    idle->Unload(now);
    Publish(*idle);
    LogInfo("put a job away", {{"job", idle->id()}});
  }
  for (const auto& queued : queue_.jobs()) {
    if (now - queued->stranded_since().value_or(now) < options_.stranded_expiry) continue;
    queued->End(v1::Job::EXPIRED,
                Cat("waited ", absl::FormatDuration(options_.stranded_expiry),
                    " for a worker with ", queued->needs().ToString()),
                now);
  }
  RemoveEndedJobs();
  StoreStrandedTimes(now);
}

// Nothing else stores a job that only waits, so a crash would otherwise restart its expiry.
void Tuner::StoreStrandedTimes(absl::Time now) {
  const absl::Duration interval = std::min(options_.stranded_expiry / 16, absl::Minutes(1));
  if (!options_.durable_jobs || paused_until_ || now - stranded_times_stored_at_ < interval) return;
  stranded_times_stored_at_ = now;
  std::vector<std::pair<QueuedJob*, v1::Job>> changed;
  for (const auto& queued : queue_.jobs()) {
    if (queued->stranded_since() || queued->state().summary().stranded_ms() > 0) {
      changed.emplace_back(queued.get(), queued->Summary(now));
    }
  }
  if (changed.empty()) return;
  Database& database = *database_;
  const absl::Status stored = database.sqlite().Transaction([&]() -> absl::Status {
    for (const auto& [queued, summary] : changed) WHET_RETURN_IF_ERROR(database.UpdateJob(summary));
    return absl::OkStatus();
  });
  if (PauseIfTransient(stored)) return;
  for (const auto& [queued, summary] : changed) {
    queued->state().summary().set_stranded_ms(summary.stranded_ms());
  }
}

// A job's end is published only by RemoveEndedJobs, once it is stored.
void Tuner::Publish(QueuedJob& queued) {
  if (queued.ended()) return;
  statuses_.Put({queued.Summary(options_.clock()), queued.needs(), queued.deadline(),
                 queued.state().phase() == JobPhase::kStored});
}

// Stores and removes the jobs that have ended, and returns whether it removed any. While tuning is
// paused they only lose their leases.
bool Tuner::RemoveEndedJobs() {
  std::vector<std::shared_ptr<QueuedJob>> ended;
  std::ranges::copy_if(queue_.jobs(), std::back_inserter(ended), &QueuedJob::ended);
  for (const auto& queued : ended) {
    if (queued->assignments_out() == 0) continue;
    for (const Lease& lease : fleet_.RevokeLeases(*queued)) queued->Release(lease.assignment);
  }
  if (ended.empty() || paused_until_) return false;

  const absl::Time now = options_.clock();
  const absl::Status stored = database_->sqlite().Transaction([&]() -> absl::Status {
    mutex_.AssertHeld();
    for (const auto& queued : ended) {
      const v1::Job summary = queued->Summary(now);
      if (queued->loaded()) WHET_RETURN_IF_ERROR(queued->job().StoreMixOutcome(*database_));
      WHET_RETURN_IF_ERROR(database_->UpdateJob(summary));
    }
    return absl::OkStatus();
  });
  if (PauseIfTransient(stored)) return false;
  for (const auto& queued : ended) {
    const v1::Job summary = queued->Summary(now);
    if (stored.ok()) {
      statuses_.Erase(summary.id());
    } else {
      statuses_.Put({summary});
    }
    LogEnd(summary);
    ended_background_jobs_.Add(summary, now);
    queue_.Remove(summary.id());
  }
  idle_workers_.WakeOnePerGroup();
  return true;
}

}  // namespace whet
