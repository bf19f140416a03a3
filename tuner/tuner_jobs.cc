// The tuner's dealings with those who submit, watch and cancel jobs.
#include <algorithm>
#include <set>
#include <utility>

#include "absl/time/clock.h"
#include "proto/log.h"
#include "proto/status.h"
#include "tuner/tuner.h"

namespace whet {
namespace {

// Between looks at a job whose end is due, or that is not in the queue.
constexpr absl::Duration kShortestWatch = absl::Milliseconds(10);

v1::Job NewSummary(const v1::JobSpec& spec, const ParsedJob& parsed) {
  v1::Job summary;
  summary.set_name(spec.name());
  summary.set_target(parsed.target.ToString());
  summary.mutable_backends()->Add(parsed.scope.backends.begin(), parsed.scope.backends.end());
  summary.mutable_without()->Add(parsed.scope.without.begin(), parsed.scope.without.end());
  if (spec.time_limit_ms() > 0) {
    summary.set_time_limit_ms(std::max<int64_t>(1, spec.time_limit_ms() - spec.spent_ms()));
  }
  summary.set_trial_limit(spec.trial_limit());
  summary.set_priority(spec.priority());
  summary.set_identity(parsed.Identity());
  summary.set_terms(
      Cat(spec.time_limit_ms(), " ", spec.trial_limit(), " ", spec.seed(), " ", spec.priority()));
  return JobState(std::move(summary)).summary();
}

// The job that stands for a new one with `summary`, or null. That is an equal job, or with
// `any_terms`, one that tunes the same thing and is at least as urgent.
QueuedJob* FindTwin(const JobQueue& queue, const v1::Job& summary, bool any_terms) {
  if (summary.identity().empty()) return nullptr;
  QueuedJob* twin = nullptr;
  for (const auto& queued : queue.jobs()) {
    const v1::Job& other = queued->state().summary();
    if (queued->ended() || other.identity() != summary.identity()) continue;
    if (other.terms() == summary.terms()) return queued.get();
    if (any_terms && twin == nullptr && other.priority() >= summary.priority()) twin = queued.get();
  }
  return twin;
}

bool Meets(const QueuedJob& queued, const v1::JobFilter& filter) {
  const v1::Job& summary = queued.state().summary();
  return (!filter.stranded() || queued.stranded_since()) &&
         (filter.target().empty() || filter.target() == summary.target()) &&
         (filter.name().empty() || filter.name() == summary.name());
}

}  // namespace

absl::Status Tuner::CheckRoomFor(const Capabilities& needs) const {
  const bool stranded = queue_.IsStranded(needs);
  int of_its_kind = 0;
  int of_its_standing = 0;
  for (const auto& queued : queue_.jobs()) {
    of_its_kind += queued->needs() == needs ? 1 : 0;
    of_its_standing += queued->stranded_since().has_value() == stranded ? 1 : 0;
  }
  if (of_its_kind < kMostJobsOfAKind && of_its_standing < kMostJobs) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      Cat("the daemon has ",
          of_its_kind >= kMostJobsOfAKind
              ? Cat(kMostJobsOfAKind, " jobs already for a worker with ", needs.ToString())
              : Cat(kMostJobs, stranded ? " stranded" : "", " jobs already"),
          stranded ? ". `whet job cancel --stranded` cancels those that no worker can take" : ""));
}

// Changes nothing unless the new count is stored.
absl::Status Tuner::CountSubmissions(QueuedJob& queued, int change) {
  v1::Job summary = queued.Summary(options_.clock());
  summary.set_merged(summary.merged() + change);
  const absl::Status stored = database_->UpdateJob(summary);
  if (stored.ok()) queued.state().summary().set_merged(summary.merged());
  PauseFor(stored);
  Post(queued);
  return stored;
}

absl::StatusOr<v1::Job> Tuner::Submit(const v1::JobSpec& spec, const Alternatives* found) {
  if (spec.key_version() != kKeyVersion) {
    return absl::FailedPreconditionError(Cat("the daemon makes keys of version ", kKeyVersion,
                                             " and the client of version ", spec.key_version(),
                                             ": use the same Whet for both"));
  }
  const absl::Time arrival = options_.clock();
  WHET_ASSIGN_OR_RETURN(ParsedJob parsed, ParseJob(spec, found));
  v1::Job summary = NewSummary(spec, parsed);
  WHET_ASSIGN_OR_RETURN(Capabilities needs, NeedsOf(summary));

  std::unique_lock lock = Lock();
  Advance();
  if (QueuedJob* twin = FindTwin(queue_, summary, spec.unless_queued())) {
    // Such a caller will not withdraw, or is repeating a call whose answer was lost.
    if (!spec.unless_queued()) WHET_RETURN_IF_ERROR(CountSubmissions(*twin, 1));
    return Explain({twin->Summary(options_.clock()), twin->needs()});
  }
  WHET_RETURN_IF_ERROR(CheckRoomFor(needs));
  const absl::StatusOr<int64_t> id =
      database_->AddJob(options_.durable_jobs ? &spec : nullptr, summary);
  PauseFor(id.status());
  WHET_RETURN_IF_ERROR(id.status());
  summary.set_id(*id);
  LogInfo("a job was submitted",
          {{"job", *id}, {"name", summary.name()}, {"target", summary.target()}});
  const std::shared_ptr<QueuedJob> queued = Enqueue(std::move(summary), std::move(needs));
  Reseat(options_.clock());
  if (!queued->ended() && (queue_.IsSeated(*queued) || !options_.durable_jobs)) {
    Load(*queued, [&] { return std::move(parsed); }, spec.seed(), lock);
    // The caller's wall time has been running.
    queued->state().summary().set_elapsed_ms(absl::ToInt64Milliseconds(options_.clock() - arrival));
    Post(*queued);
    Retire();
  }
  return Explain({queued->Summary(options_.clock()), queued->needs()});
}

// If the tuner is busy, its calls advance it and post the jobs that they work on. A mutex does not
// take turns, so a stream of callers here could otherwise keep those that wait for it out.
void Tuner::AdvanceUnlessBusy(std::optional<int64_t> only_job) {
  if (waiters_ > 0) return;
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return;
  Advance();
  for (const auto& queued : queue_.jobs()) {
    if (queued->loaded() && (!only_job || queued->id() == only_job)) Post(*queued);
  }
}

v1::Job Tuner::Explain(JobBoard::Notice notice) {
  v1::Job& summary = notice.summary;
  if (HasEnded(summary)) return std::move(summary);
  if (const std::string paused = board_.paused(); !paused.empty()) {
    summary.set_message(Cat("paused: ", paused));
  } else if (notice.needs) {
    summary.set_message(fleet_.Shortage(*notice.needs));
    if (summary.message().empty() && notice.is_stored) summary.set_message("waiting for its turn");
  }
  return std::move(summary);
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

absl::Status Tuner::CancelAll(const std::vector<std::shared_ptr<QueuedJob>>& jobs) {
  for (const auto& queued : jobs) queued->End(v1::Job::CANCELLED, "", options_.clock());
  Retire();
  if (jobs.empty() || queue_.Find(jobs[0]->id()) == nullptr) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      Cat(jobs.size() == 1 ? Cat("job ", jobs[0]->id(), " gets")
                           : Cat("each of ", jobs.size(), " jobs gets"),
          " no more work, but will go on if the daemon restarts before its end is stored: ",
          board_.paused()));
}

absl::StatusOr<v1::JobList> Tuner::Cancel(const v1::JobFilter& filter) {
  if (filter.ids_size() > kMostJobs) return BadInput("name up to ", kMostJobs, " jobs at once");
  const std::set<int64_t> named(filter.ids().begin(), filter.ids().end());
  for (const int64_t id : named) WHET_RETURN_IF_ERROR(board_.Find(id).status());
  std::set<int64_t> ids = named;
  {
    const std::unique_lock lock = Lock();
    Advance();
    std::vector<std::shared_ptr<QueuedJob>> chosen;
    for (const auto& queued : queue_.jobs()) {
      if ((named.empty() || named.contains(queued->id())) && Meets(*queued, filter)) {
        chosen.push_back(queued);
        ids.insert(queued->id());
      } else {
        ids.erase(queued->id());
      }
    }
    WHET_RETURN_IF_ERROR(CancelAll(chosen));
  }
  v1::JobList list;
  for (const int64_t id : ids) {
    WHET_ASSIGN_OR_RETURN(JobBoard::Notice notice, board_.Find(id));
    *list.add_jobs() = Explain(std::move(notice));
  }
  return list;
}

absl::StatusOr<v1::Job> Tuner::Cancel(int64_t id) {
  v1::JobFilter filter;
  filter.add_ids(id);
  WHET_ASSIGN_OR_RETURN(const v1::JobList list, Cancel(filter));
  return list.jobs(0);
}

absl::StatusOr<v1::Job> Tuner::Withdraw(int64_t id) {
  {
    const std::unique_lock lock = Lock();
    Advance();
    if (const std::shared_ptr<QueuedJob> queued = queue_.Find(id)) {
      const bool is_shared = !queued->ended() && queued->state().summary().merged() > 0;
      WHET_RETURN_IF_ERROR(is_shared ? CountSubmissions(*queued, -1) : CancelAll({queued}));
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
