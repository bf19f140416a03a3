// The tuner's dealings with jobs, from their arrival to their end.
#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "database/write_faults.h"
#include "proto/log.h"
#include "proto/status.h"
#include "tuner/tuner.h"

namespace whet {
namespace {

constexpr size_t kMostJobs = 1000;
// Between looks at a job whose end is due, or that is not in the queue.
constexpr absl::Duration kShortestWatch = absl::Milliseconds(10);

v1::Job NewSummary(const v1::JobSpec& spec, const Target& target) {
  v1::Job summary;
  summary.set_name(spec.name());
  summary.set_target(target.ToString());
  summary.set_state(v1::Job::QUEUED);
  summary.set_time_limit_ms(spec.time_limit_ms());
  summary.set_trial_limit(spec.trial_limit());
  summary.set_priority(spec.priority());
  return summary;
}

std::string IdentityOf(const JobOutline& outline) {
  if (outline.is_contest) return "";
  return Cat(outline.request.plan_key(), " ", outline.target.ToString(), " ",
             absl::StrJoin(outline.scope.backends, ","));
}

void LogEnd(const v1::Job& job) {
  LogInfo("a job ended", {{"job", job.id()},
                          {"state", absl::AsciiStrToLower(v1::Job::State_Name(job.state()))},
                          {"trials", job.trials()},
                          {"reason", job.message()}});
}

}  // namespace

Tuner::~Tuner() {
  const absl::Time now = options_.clock();
  for (const auto& queued : queue_.jobs()) {
    if (!options_.durable_jobs && !queued->job().ended()) {
      queued->job().End(v1::Job::CANCELLED, "interrupted", queued->OwnTime(now));
    }
    database_->UpdateJob(queued->Summary(now)).IgnoreError();
  }
}

// Takes up the stored jobs that are not in the queue. May be called again after a failure.
absl::Status Tuner::ResumeJobs() {
  WHET_ASSIGN_OR_RETURN(std::vector<StoredJob> unfinished, database_->UnfinishedJobs());
  // Each goes ahead of its equals, and the oldest is to be first.
  std::ranges::reverse(unfinished);
  for (auto& [spec, summary] : unfinished) {
    if (queue_.Find(summary.id()) != nullptr) continue;
    if (spec.graph().empty() && spec.contests().empty()) {
      summary.set_state(v1::Job::CANCELLED);
      summary.set_message("interrupted");
    } else if (options_.durable_jobs) {
      absl::StatusOr<JobOutline> outline = OutlineJob(spec);
      absl::Status status = outline.ok() ? Enqueue(spec, *std::move(outline), summary, {}).status()
                                         : outline.status();
      if (MayPass(status)) return status;
      if (!status.ok()) {
        summary.set_state(v1::Job::FAILED);
        summary.set_message(Cat("cannot be resumed: ", status.message()));
      }
    }
    if (!HasEnded(summary)) continue;
    WHET_RETURN_IF_ERROR(database_->UpdateJob(summary));
    LogEnd(summary);
  }
  return absl::OkStatus();
}

// A `summary` without an id is of a new job, which is stored.
absl::StatusOr<QueuedJob*> Tuner::Enqueue(const v1::JobSpec& spec, JobOutline outline,
                                          v1::Job summary, Spaces spaces) {
  const auto open = [this, ready = std::move(spaces)](const JobOutline& of,
                                                      std::span<const int> positions) {
    auto points = points_.Open(of, positions, ready);
    PauseFor(points.status());
    return points;
  };
  const bool is_new = summary.id() == 0;
  std::string identity = IdentityOf(outline);
  WHET_ASSIGN_OR_RETURN(const v1::LookupResponse known, reader_.Lookup(outline.request));
  WHET_ASSIGN_OR_RETURN(std::unique_ptr<Job> job, Job::Make(std::move(summary), std::move(outline),
                                                            known, open, spec.seed()));
  if (is_new) {
    WHET_ASSIGN_OR_RETURN(
        const int64_t id,
        database_->AddJob(options_.durable_jobs ? &spec : nullptr, job->Summary(options_.clock())));
    job->set_id(id);
  }
  LogInfo(is_new ? "a job was submitted" : "a job was resumed",
          {{"job", job->id()}, {"name", spec.name()}, {"target", job->target().ToString()}});
  const auto queued = std::make_shared<QueuedJob>(std::move(job), std::move(identity));
  queue_.Add(queued);
  Post(*queued);
  lobby_.WakeOneOfEachKind();
  return queued.get();
}

absl::StatusOr<v1::Job> Tuner::Submit(const v1::JobSpec& spec) {
  const absl::Time arrival = options_.clock();
  WHET_ASSIGN_OR_RETURN(JobOutline outline, OutlineJob(spec));
  const auto answer = [this](const QueuedJob& queued) {
    return Explain({queued.Summary(options_.clock()), queued.needs()});
  };
  const std::string identity = spec.unless_queued() ? IdentityOf(outline) : "";

  std::unique_lock lock(mutex_);
  Advance();
  if (const QueuedJob* twin = queue_.FindTwin(identity, spec.priority())) return answer(*twin);
  lock.unlock();
  Spaces spaces = FirstSpaces(outline);
  lock.lock();
  if (const QueuedJob* twin = queue_.FindTwin(identity, spec.priority())) return answer(*twin);
  if (queue_.jobs().size() >= kMostJobs) {
    return absl::ResourceExhaustedError(Cat("the daemon has ", kMostJobs, " jobs already"));
  }
  v1::Job summary = NewSummary(spec, outline.target);
  summary.set_elapsed_ms(absl::ToInt64Milliseconds(options_.clock() - arrival));
  const absl::StatusOr<QueuedJob*> queued =
      Enqueue(spec, std::move(outline), std::move(summary), std::move(spaces));
  if (queued.ok()) return answer(**queued);
  PauseFor(queued.status());
  return queued.status();
}

// A job's end is made known only by Retire, once it is stored.
void Tuner::Post(QueuedJob& queued) {
  if (queued.job().ended()) return;
  board_.Post({queued.Summary(options_.clock()), queued.needs(), queued.deadline()});
}

// Lets go of the jobs that have ended. While tuning is paused they stay, with no leases.
void Tuner::Retire() {
  JobQueue::Jobs ended;
  std::ranges::copy_if(queue_.jobs(), std::back_inserter(ended),
                       [](const auto& queued) { return queued->job().ended(); });
  for (const auto& queued : ended) {
    for (const Lease& lease : fleet_.Recall(*queued)) queued->Release(lease.assignment);
    if (paused_until_) continue;
    const v1::Job summary = queued->Summary(options_.clock());
    const absl::Status stored = database_->sqlite().Transaction([&] {
      if (const std::optional<std::string> key = queued->job().OutdatedPlan()) {
        WHET_RETURN_IF_ERROR(database_->DropPlan(*key, summary.target()));
      }
      return database_->UpdateJob(summary);
    });
    if (PauseFor(stored)) continue;
    if (stored.ok()) {
      board_.Withdraw(summary.id());
    } else {
      board_.Post({summary});
    }
    LogEnd(summary);
    queue_.Remove(queued);
    lobby_.WakeOneOfEachKind();
  }
}

// If the tuner is busy, its calls advance it and post the jobs that they work on.
void Tuner::AdvanceUnlessBusy(std::optional<int64_t> only_job) {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return;
  Advance();
  for (const auto& queued : queue_.jobs()) {
    if (!only_job || queued->id() == only_job) Post(*queued);
  }
}

v1::Job Tuner::Explain(JobBoard::Notice notice) {
  if (HasEnded(notice.summary)) return std::move(notice.summary);
  if (const std::string paused = board_.paused(); !paused.empty()) {
    notice.summary.set_message(Cat("paused: ", paused));
  } else if (notice.needs) {
    notice.summary.set_message(fleet_.Shortage(*notice.needs));
  }
  return std::move(notice.summary);
}

absl::StatusOr<v1::Job> Tuner::Await(int64_t id, absl::Duration wait) {
  const absl::Time until = SteadyNow() + wait;
  for (absl::Duration nap; board_.AwaitEnd(id, nap);) {
    AdvanceUnlessBusy(id);
    WHET_ASSIGN_OR_RETURN(JobBoard::Notice notice, board_.Find(id));
    const absl::Duration left = until - SteadyNow();
    if (HasEnded(notice.summary) || left <= absl::ZeroDuration()) return Explain(std::move(notice));
    if (!notice.needs) absl::SleepFor(kShortestWatch);
    nap = std::min(left, std::max(notice.deadline - options_.clock(), kShortestWatch));
  }
  return absl::UnavailableError("the daemon is stopping");
}

absl::StatusOr<v1::Job> Tuner::Cancel(int64_t id) {
  {
    const std::scoped_lock lock(mutex_);
    Advance();
    if (QueuedJob* queued = queue_.Find(id); queued != nullptr && !queued->job().ended()) {
      queued->job().End(v1::Job::CANCELLED, "", queued->OwnTime(options_.clock()));
    }
    Retire();
    if (queue_.Find(id) != nullptr) {
      return absl::ResourceExhaustedError(
          Cat("job ", id, " gets no more work, but will go on if the daemon restarts before its ",
              "end is stored: ", board_.paused()));
    }
  }
  return Await(id, absl::ZeroDuration());
}

absl::StatusOr<v1::StatusResponse> Tuner::GetStatus() {
  AdvanceUnlessBusy(std::nullopt);
  v1::StatusResponse status;
  fleet_.Describe(status);
  WHET_ASSIGN_OR_RETURN(std::vector<JobBoard::Notice> notices, board_.Recent());
  for (JobBoard::Notice& notice : notices) *status.add_jobs() = Explain(std::move(notice));
  status.set_paused(board_.paused());
  return status;
}

}  // namespace whet
