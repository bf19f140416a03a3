// How the tuner keeps its queue: taking up stored jobs, loading them, and letting them go.
#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "database/planning/stored.h"
#include "database/write_faults.h"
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
  const absl::Time now = options_.clock();
  const auto store_all = [&]() -> absl::Status {
    for (const auto& queued : queue_.jobs()) {
      if (!options_.durable_jobs) queued->End(v1::Job::CANCELLED, "interrupted", now);
      WHET_RETURN_IF_ERROR(database_->UpdateJob(queued->Summary(now)));
    }
    return absl::OkStatus();
  };
  database_->sqlite().Transaction(store_all).IgnoreError();
}

// Takes up the stored jobs that are not in the queue, without reading their graphs. May be called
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
      Enqueue(std::move(summary), *std::move(needs));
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
  Post(*queued);
  waiting_.WakeOneOfEachKind();
  return queued;
}

void Tuner::LoadStored(QueuedJob& queued, std::unique_lock<std::mutex>& lock) {
  const absl::StatusOr<v1::JobSpec> spec = database_->SpecOf(queued.id());
  Load(
      queued, [&] { return spec.ok() ? ParseJob(*spec) : spec.status(); },
      spec.ok() ? spec->seed() : 0, lock);
}

void Tuner::Load(QueuedJob& queued, const std::function<absl::StatusOr<ParsedJob>()>& parsed,
                 uint64_t seed, std::unique_lock<std::mutex>& lock) {
  queued.state().On(JobEvent::kWanted);
  Post(queued);
  lock.unlock();
  absl::StatusOr<ParsedJob> made = parsed();
  lock = Lock();
  if (queued.ended()) return;

  const absl::Status status = [&]() -> absl::Status {
    WHET_RETURN_IF_ERROR(made.status());
    const auto open = [this](const ParsedJob& of, std::span<const int> positions) {
      auto points = points_.Open(of, positions);
      PauseFor(points.status());
      return points;
    };
    // A job that an earlier release stored has none.
    queued.state().summary().set_identity(made->Identity());
    WHET_ASSIGN_OR_RETURN(v1::LookupResponse known, reader_.Lookup(made->request));
    AdoptEarlierPlan(made->alternatives, made->target, known);
    return queued.Load(*std::move(made), known, open, seed);
  }();
  if (status.ok()) {
    LogInfo("loaded a job", {{"job", queued.id()}});
  } else if (PauseFor(status)) {
    queued.PutAway(options_.clock());
  } else {
    queued.End(v1::Job::FAILED, CannotLoad(status), options_.clock());
  }
  Post(queued);
  waiting_.WakeOneOfEachKind();
}

// Jobs that are newly stranded have been so from `stranded_since`.
void Tuner::Reseat(absl::Time stranded_since) {
  Retire();
  if (std::optional<std::vector<Crew>> crews = fleet_.TakeCrews()) {
    queue_.SetCrews(*std::move(crews));
  }
  const absl::Time now = options_.clock();
  for (QueuedJob* idle : queue_.Reseat(now, stranded_since)) {
    if (!options_.durable_jobs) break;  // There is nothing to load it from.
    idle->PutAway(now);
    Post(*idle);
    LogInfo("put a job away", {{"job", idle->id()}});
  }
  for (const auto& queued : queue_.jobs()) {
    if (now - queued->stranded_since().value_or(now) < options_.stranded_expiry) continue;
    queued->End(v1::Job::EXPIRED,
                Cat("waited ", absl::FormatDuration(options_.stranded_expiry),
                    " for a worker with ", queued->needs().ToString()),
                now);
  }
  Retire();
}

// A job's end is made known only by Retire, once it is stored.
void Tuner::Post(QueuedJob& queued) {
  if (queued.ended()) return;
  board_.Post({queued.Summary(options_.clock()), queued.needs(), queued.deadline(),
               queued.state().phase() == JobPhase::kStored});
}

// Lets go of the jobs that have ended, and says whether there were any. While tuning is paused they
// stay, with no leases.
bool Tuner::Retire() {
  std::vector<std::shared_ptr<QueuedJob>> ended;
  std::ranges::copy_if(queue_.jobs(), std::back_inserter(ended), &QueuedJob::ended);
  for (const auto& queued : ended) {
    if (queued->assignments_out() == 0) continue;
    for (const Lease& lease : fleet_.Recall(*queued)) queued->Release(lease.assignment);
  }
  if (ended.empty() || paused_until_) return false;

  const absl::Time now = options_.clock();
  const absl::Status stored = database_->sqlite().Transaction([&]() -> absl::Status {
    for (const auto& queued : ended) {
      const v1::Job summary = queued->Summary(now);
      if (const auto key = queued->loaded() ? queued->job().OutdatedPlan() : std::nullopt) {
        WHET_RETURN_IF_ERROR(database_->DropPlan(*key, summary.target()));
      }
      WHET_RETURN_IF_ERROR(database_->UpdateJob(summary));
    }
    return absl::OkStatus();
  });
  if (PauseFor(stored)) return false;
  for (const auto& queued : ended) {
    const v1::Job summary = queued->Summary(now);
    if (stored.ok()) {
      board_.Withdraw(summary.id());
    } else {
      board_.Post({summary});
    }
    LogEnd(summary);
    queue_.Remove(summary.id());
  }
  waiting_.WakeOneOfEachKind();
  return true;
}

}  // namespace whet
