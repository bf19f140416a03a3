// The part of Tuner that serves the clients who submit, watch and cancel jobs.
#include <algorithm>
#include <set>
#include <utility>

#include "absl/time/clock.h"
#include "database/planning/size_mix.h"
#include "proto/log.h"
#include "proto/status.h"
#include "tuner/tuner.h"

namespace whet {
namespace {

// The time between polls of a job that is past its deadline, or is not in the queue.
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

// Returns the job that a new one with `summary` would duplicate, or null. That is an equal job or,
// with `any_terms`, one that tunes the same thing and has at least the same priority.
QueuedJob* FindDuplicate(const JobQueue& queue, const v1::Job& summary, bool any_terms) {
  if (summary.identity().empty()) return nullptr;
  QueuedJob* duplicate = nullptr;
  for (const auto& queued : queue.jobs()) {
    const v1::Job& other = queued->state().summary();
    if (queued->ended() || other.identity() != summary.identity()) continue;
    if (other.terms() == summary.terms()) return queued.get();
    if (any_terms && duplicate == nullptr && other.priority() >= summary.priority())
      duplicate = queued.get();
  }
  return duplicate;
}

// Gives the job the model's stored mix, with the sizes that its client has seen merged in. Merging
// here, under the tuner's mutex, loses nobody's sizes when many submit at once.
absl::Status ChooseSizes(Database& database, v1::JobSpec& spec, ParsedJob& parsed) {
  if (parsed.mix_owner.model_key.empty()) return absl::OkStatus();
  WHET_ASSIGN_OR_RETURN(const v1::Mix stored, LatestMix(database.sqlite(), parsed.mix_owner));
  *spec.mutable_mix() =
      MergeMixes(stored, spec.seen(), IsFromFleet(spec) ? Submitter::kFleet : Submitter::kUser);
  return spec.mix().points().empty() ? absl::OkStatus() : parsed.SetMix(spec.mix());
}

absl::StatusOr<int64_t> StoreJob(Database& database, const v1::JobSpec& spec,
                                 const ParsedJob& parsed, const v1::Job& summary, bool durable) {
  int64_t id = 0;
  WHET_RETURN_IF_ERROR(database.sqlite().Transaction([&]() -> absl::Status {
    WHET_ASSIGN_OR_RETURN(id, database.AddJob(durable ? &spec : nullptr, summary));
    if (parsed.mix_tag.empty()) return absl::OkStatus();
    return AddMix(database.sqlite(), parsed.mix_owner, spec.mix());
  }));
  return id;
}

bool Matches(const QueuedJob& queued, const v1::JobFilter& filter, absl::Time now) {
  const v1::Job& summary = queued.state().summary();
  return (!filter.stranded() || queued.IsKnownStranded(now)) &&
         (filter.target().empty() || filter.target() == summary.target() ||
          summary.target().starts_with(filter.target() + ",threads=")) &&
         (filter.name().empty() || filter.name() == summary.name());
}

}  // namespace

absl::Status Tuner::CheckQueueLimits(const Capabilities& needs) {
  const bool stranded = queue_.IsStranded(needs);
  int same_needs = 0;
  int same_state = 0;
  for (const auto& queued : queue_.jobs()) {
    same_needs += queued->needs() == needs ? 1 : 0;
    same_state += queued->stranded_since().has_value() == stranded ? 1 : 0;
  }
  if (same_needs < kMostJobsWithSameNeeds && same_state < kMostJobs) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      Cat("the daemon has ",
          same_needs >= kMostJobsWithSameNeeds
              ? Cat(kMostJobsWithSameNeeds, " jobs already for a worker with ", needs.ToString())
              : Cat(kMostJobs, stranded ? " stranded" : "", " jobs already"),
          stranded ? ". `whet job cancel --stranded` cancels those that no worker can take" : ""));
}

// Changes nothing unless the new count is stored.
absl::Status Tuner::CountSubmissions(QueuedJob& queued, int change) {
  v1::Job summary = queued.Summary(options_.clock());
  summary.set_merged(summary.merged() + change);
  const absl::Status stored = database_->UpdateJob(summary);
  if (stored.ok()) queued.state().summary().set_merged(summary.merged());
  PauseIfTransient(stored);
  Publish(queued);
  return stored;
}

// Every join counts, so that no other caller's withdrawal cancels the job. A call that repeats one
// whose answer was lost cannot be told apart, and its job then outlasts its withdrawal.
absl::StatusOr<v1::Job> Tuner::Join(QueuedJob& queued) {
  WHET_RETURN_IF_ERROR(CountSubmissions(queued, 1));
  return WithWaitReason({queued.Summary(options_.clock()), queued.needs()});
}

absl::StatusOr<v1::Job> Tuner::Submit(const v1::JobSpec& spec, const Alternatives* found) {
  if (spec.key_version() != kKeyVersion) {
    return absl::FailedPreconditionError(Cat("the daemon makes keys of version ", kKeyVersion,
                                             " and the client of version ", spec.key_version(),
                                             ": use the same Whet for both"));
  }
  const absl::Time arrival = options_.clock();
  v1::JobSpec with_mix = spec;
  with_mix.clear_mix();
  WHET_ASSIGN_OR_RETURN(ParsedJob parsed, ParseJob(with_mix, found));

  const CountingLock lock(&mutex_, waiting_others_);
  Tick();
  if (IsFromFleet(spec)) {
    if (QueuedJob* other = FindJobOfModel(queue_, parsed.Identity(), spec.priority())) {
      return Join(*other);
    }
  }
  WHET_RETURN_IF_ERROR(ChooseSizes(*database_, with_mix, parsed));
  v1::Job summary = NewSummary(spec, parsed);
  WHET_ASSIGN_OR_RETURN(Capabilities needs, NeedsOf(summary));
  if (QueuedJob* duplicate = FindDuplicate(queue_, summary, spec.unless_queued())) {
    return Join(*duplicate);
  }
  if (const std::optional<int64_t> recent =
          ended_background_jobs_.Find(summary.identity(), arrival);
      recent && IsFromFleet(spec)) {
    if (auto entry = statuses_.Find(*recent); entry.ok()) return std::move(entry->summary);
  }
  WHET_RETURN_IF_ERROR(CheckQueueLimits(needs));
  const absl::StatusOr<int64_t> id =
      StoreJob(*database_, with_mix, parsed, summary, options_.durable_jobs);
  PauseIfTransient(id.status());
  WHET_RETURN_IF_ERROR(id.status());
  summary.set_id(*id);
  LogInfo("a job was submitted",
          {{"job", *id}, {"name", summary.name()}, {"target", summary.target()}});
  const std::shared_ptr<QueuedJob> queued = Enqueue(std::move(summary), std::move(needs));
  UpdateQueue(options_.clock());
  if (!queued->ended() && (queue_.HasSlot(*queued) || !options_.durable_jobs)) {
    Load(*queued, [&] { return std::move(parsed); }, spec.seed());
    // The time that parsing and loading took counts against the job's limit.
    queued->state().summary().set_elapsed_ms(absl::ToInt64Milliseconds(options_.clock() - arrival));
    Publish(*queued);
    RemoveEndedJobs();
  }
  return WithWaitReason({queued->Summary(options_.clock()), queued->needs()});
}

// If the tuner is busy, the calls in it tick and publish their own jobs. The mutex is not fair, so
// without the first test a stream of status requests could starve the calls that wait for it.
void Tuner::TickUnlessBusy(std::optional<int64_t> only_job) {
  if (waiting_workers_ > 0 || waiting_others_ > 0 || !mutex_.TryLock()) return;
  Tick();
  for (const auto& queued : queue_.jobs()) {
    if (queued->loaded() && (!only_job || queued->id() == only_job)) Publish(*queued);
  }
  mutex_.Unlock();
}

v1::Job Tuner::WithWaitReason(JobStatusCache::Entry entry) {
  v1::Job& summary = entry.summary;
  if (HasEnded(summary)) return std::move(summary);
  if (const std::string paused = statuses_.paused(); !paused.empty()) {
    summary.set_message(Cat("paused: ", paused));
  } else if (entry.needs) {
    summary.set_message(fleet_.WhyNoWorker(*entry.needs));
    if (summary.message().empty() && entry.is_stored) summary.set_message("waiting for its turn");
  }
  return std::move(summary);
}

absl::StatusOr<v1::Job> Tuner::Await(int64_t id, absl::Duration wait) {
  const absl::Time until = SteadyNow() + wait;
  for (absl::Duration pause; statuses_.AwaitEnd(id, pause);) {
    TickUnlessBusy(id);
    WHET_ASSIGN_OR_RETURN(JobStatusCache::Entry entry, statuses_.Find(id));
    const absl::Duration left = until - SteadyNow();
    if (HasEnded(entry.summary) || left <= absl::ZeroDuration())
      return WithWaitReason(std::move(entry));
    if (!entry.needs) absl::SleepFor(kShortestWatch);
    pause = std::min(left, std::max(entry.deadline - options_.clock(), kShortestWatch));
  }
  return absl::UnavailableError("the daemon is stopping");
}

absl::Status Tuner::CancelAll(const std::vector<std::shared_ptr<QueuedJob>>& jobs) {
  for (const auto& queued : jobs) queued->End(v1::Job::CANCELLED, "", options_.clock());
  RemoveEndedJobs();
  if (jobs.empty() || queue_.Find(jobs[0]->id()) == nullptr) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      Cat(jobs.size() == 1 ? Cat("job ", jobs[0]->id(), " gets")
                           : Cat("each of ", jobs.size(), " jobs gets"),
          " no more work, but will go on if the daemon restarts before its end is stored: ",
          statuses_.paused()));
}

absl::StatusOr<v1::JobList> Tuner::Cancel(const v1::JobFilter& filter) {
  if (filter.ids_size() > kMostJobs) return BadInput("name up to ", kMostJobs, " jobs at once");
  const std::set<int64_t> named(filter.ids().begin(), filter.ids().end());
  for (const int64_t id : named) WHET_RETURN_IF_ERROR(statuses_.Find(id).status());
  std::set<int64_t> ids = named;
  {
    const CountingLock lock(&mutex_, waiting_others_);
    Tick();
    std::vector<std::shared_ptr<QueuedJob>> chosen;
    for (const auto& queued : queue_.jobs()) {
      if ((named.empty() || named.contains(queued->id())) &&
          Matches(*queued, filter, options_.clock())) {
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
    WHET_ASSIGN_OR_RETURN(JobStatusCache::Entry entry, statuses_.Find(id));
    *list.add_jobs() = WithWaitReason(std::move(entry));
  }
  return list;
}

absl::StatusOr<v1::Job> Tuner::Cancel(int64_t id) {
  v1::JobFilter filter;
  filter.add_ids(id);
  WHET_ASSIGN_OR_RETURN(const v1::JobList list, Cancel(filter));
  return list.jobs(0);
}

absl::StatusOr<v1::Job> Tuner::Withdraw(int64_t id, bool after_finals) {
  {
    const CountingLock lock(&mutex_, waiting_others_);
    Tick();
    if (const std::shared_ptr<QueuedJob> queued = queue_.Find(id)) {
      const bool is_shared = !queued->ended() && queued->state().summary().merged() > 0;
      if (is_shared) {
        WHET_RETURN_IF_ERROR(CountSubmissions(*queued, -1));
      } else if (after_finals && queued->loaded() && !queued->stranded_since() && !paused_until_ &&
                 queued->job().Interrupt(queued->JobTime(options_.clock()))) {
        Publish(*queued);
        idle_workers_.WakeOnePerGroup();
      } else {
        WHET_RETURN_IF_ERROR(CancelAll({queued}));
      }
    }
  }
  return Await(id, absl::ZeroDuration());
}

absl::StatusOr<v1::StatusResponse> Tuner::GetStatus() {
  TickUnlessBusy(std::nullopt);
  v1::StatusResponse status;
  fleet_.Describe(status);
  WHET_ASSIGN_OR_RETURN(std::vector<JobStatusCache::Entry> entries, statuses_.Recent());
  for (JobStatusCache::Entry& entry : entries)
    *status.add_jobs() = WithWaitReason(std::move(entry));
  status.set_paused(statuses_.paused());
  return status;
}

}  // namespace whet
