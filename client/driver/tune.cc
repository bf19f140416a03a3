// The part of the driver that submits jobs.
#include <algorithm>
#include <filesystem>
#include <memory>
#include <thread>
#include <utility>

#include "client/driver/driver.h"
#include "client/driver/job_client.h"
#include "client/driver/local_tuner.h"
#include "client/driver/text.h"
#include "client/driver/wrap_up_time.h"
#include "compiler/graph/planning/turns.h"
#include "compiler/ir/text/text.h"
#include "database/database.h"
#include "database/planning/size_mix.h"
#include "database/planning/stored.h"
#include "measure/daemon_link.h"
#include "proto/status.h"

namespace whet {
namespace {

constexpr absl::Duration kLongestBackgroundJob = absl::Minutes(5);
constexpr int64_t kMostSizesPerJob = 4;
// The least that a workload needs at each size.
constexpr absl::Duration kTimePerPoint = absl::Milliseconds(500);
constexpr int64_t kTrialsPerPoint = 4;
// Those trials of all workloads, with their checks, take about as long as this many whole runs.
constexpr double kRunsPerSize = 200;

// The daemon that takes the job.
struct JobHost {
  Store daemon;
  std::unique_ptr<LocalTuner> local;  // If it runs in this process.
  absl::Duration waited;              // For another `tune` to finish with the file.
};

// A local worker that gives up requests `stop`.
absl::StatusOr<JobHost> FindJobHost(const PreparedModel& prepared, const Store& store, bool detach,
                                    const Observer& observer, std::stop_source& stop) {
  if (!store.server.empty()) return JobHost{store};
  WHET_RETURN_IF_ERROR(MakeDefaultFolder(store));
  const absl::Time start = absl::Now();
  for (bool first = true; !stop.stop_requested(); first = false) {
    WHET_ASSIGN_OR_RETURN(const Store live, LiveStore(store));
    if (!live.server.empty()) {
      observer.on_event(Cat(store.db, " is served at ", live.server, ", so the job goes there"));
      return JobHost{live};
    }
    if (detach) {
      return BadInput("--detach needs a daemon to leave the job with: give --server HOST:PORT");
    }
    WHET_RETURN_IF_ERROR(CheckMeasurableHere(prepared.target, observer));
    WHET_RETURN_IF_ERROR(CheckLibrariesInstalled(prepared));
    const absl::Duration waited = absl::Now() - start;
    auto local = LocalTuner::Start(
        store.db, [stop]() mutable { stop.request_stop(); }, prepared.scope.Libraries());
    if (local.ok()) return JobHost{{.server = (*local)->address()}, *std::move(local), waited};
    if (!absl::IsAlreadyExists(local.status())) return local.status();
    if (first) observer.on_event(Cat("waiting for another `whet tune` to finish with ", store.db));
    absl::SleepFor(absl::Milliseconds(250));
  }
  return absl::CancelledError("interrupted");
}

// A job that tunes the model, without its limits.
v1::JobSpec JobFor(const PreparedModel& prepared) {
  v1::JobSpec spec;
  spec.set_name(Printable(std::filesystem::path(prepared.options.model_path).filename()));
  spec.set_graph(ToString(prepared.model.program));
  for (const auto& [name, dimension] : prepared.alternatives.dimensions) {
    v1::Dimension& sent = (*spec.mutable_dimensions())[name];
    sent.set_lowest(dimension.range.lowest);
    sent.set_highest(dimension.range.highest);
    sent.mutable_typical()->Add(dimension.typical.begin(), dimension.typical.end());
    if (dimension.step > 1) sent.set_step(dimension.step);
    sent.set_capped(dimension.capped);
  }
  for (const double turns : TurnsOfOutputs(prepared.model)) spec.add_turns(turns);
  spec.set_target(prepared.target.ToString());
  spec.set_key_version(kKeyVersion);
  spec.set_model_key(prepared.alternatives.model_key);
  for (const std::string& backend : prepared.scope.backends) spec.add_backends(backend);
  for (const std::string& name : prepared.scope.without) spec.add_without(name);
  for (const std::string& layout : NamesIn(prepared.options.layouts)) spec.add_layouts(layout);
  return spec;
}

// Nobody waits for this job, so it yields to those that someone does.
v1::JobSpec BackgroundJobFor(const PreparedModel& prepared, int64_t points) {
  v1::JobSpec spec = JobFor(prepared);
  spec.set_time_limit_ms(
      absl::ToInt64Milliseconds(std::min(absl::Seconds(5) * (points + 1), kLongestBackgroundJob)));
  spec.set_priority(-1);
  spec.set_unless_queued(true);
  return spec;
}

int64_t CountWorkloads(const Alternatives& alternatives) {
  return std::ssize(PartitionOf(alternatives, DefaultCover(alternatives)).workloads);
}

// As many of the sizes as the budget can tune. One that is tuned well gains more than several that
// only get their first records.
v1::Mix SizesWithin(const PreparedModel& prepared, const v1::Mix& seen, absl::Duration time,
                    int64_t trials = 0) {
  if (seen.points().empty()) return seen;
  const int64_t workloads = std::max<int64_t>(CountWorkloads(prepared.alternatives), 1);
  double shares = 0;
  double run_us = 0;
  for (const v1::Mix::Point& point : seen.points()) {
    shares += point.share();
    run_us += point.share() * point.run_us();
  }
  int64_t sizes =
      time / (kTimePerPoint * workloads + absl::Microseconds(kRunsPerSize * run_us / shares));
  if (trials > 0) sizes = std::min(sizes, trials / (kTrialsPerPoint * workloads));
  return ReduceMix(seen, static_cast<int>(std::clamp<int64_t>(sizes, 1, kMostSizesPerJob)));
}

v1::JobSpec JobWithLimits(const PreparedModel& prepared, const TuneOptions& options,
                          absl::Duration waited) {
  v1::JobSpec spec = JobFor(prepared);
  if (!options.seen.points().empty()) {
    *spec.mutable_seen() = SizesWithin(prepared, options.seen, options.time, options.trials);
  }
  spec.set_trial_limit(options.trials);
  spec.set_seed(options.seed);
  spec.set_priority(static_cast<int>(options.priority));
  if (options.time == absl::InfiniteDuration()) return spec;
  // The time spent is not subtracted from the limit, which must be the same for equal submissions.
  spec.set_time_limit_ms(std::max<int64_t>(1, absl::ToInt64Milliseconds(options.time)));
  const absl::Duration kept_back = options.detach
                                       ? absl::ZeroDuration()
                                       : TimeToWrapUp(prepared, options.time, options.will_compile);
  const absl::Duration spent = absl::Now() - options.start - waited;
  spec.set_spent_ms(std::max<int64_t>(0, absl::ToInt64Milliseconds(spent + kept_back)));
  return spec;
}

// An interrupted job first times what it has found against the untuned model, so that builds do not
// get slower by it. Returns the job as it is then, or after a while if its worker has gone.
absl::StatusOr<v1::Job> WithdrawAfterFinals(const JobClient& client, int64_t id,
                                            const Observer& observer) {
  constexpr absl::Duration kLongestFinals = absl::Seconds(20);
  WHET_ASSIGN_OR_RETURN(v1::Job job, client.Withdraw(id));
  if (HasEnded(job) || job.phase() != "finals") return job;
  observer.on_event("timing what was found against the untuned model; Ctrl-C again ends it");
  std::stop_source give_up;
  const std::jthread timer([&](const std::stop_token& done) {
    if (Pause(kLongestFinals, done)) give_up.request_stop();
  });
  return client.Watch(id, give_up.get_token()).value_or(job);
}

// Watches the job until it ends, or withdraws from it once `stop` is requested.
absl::StatusOr<v1::Job> Follow(const JobClient& client, const JobHost& host, int64_t id,
                               const Observer& observer, const std::stop_token& stop) {
  absl::StatusOr<v1::Job> job = client.Watch(id, stop);
  if (!job.ok() && stop.stop_requested()) job = WithdrawAfterFinals(client, id, observer);
  if (job.ok() && !HasEnded(*job)) {
    job->set_state(v1::Job::CANCELLED);
    job->clear_phase();
    job->set_message("it goes on for the others who submitted it");
  }
  if (host.local != nullptr) WHET_RETURN_IF_ERROR(host.local->StopWorker());
  return job;
}

}  // namespace

absl::StatusOr<TuneResult> TuneModel(PreparedModel prepared, const Store& store,
                                     const TuneOptions& options, const Observer& observer,
                                     const std::stop_token& stop) {
  std::stop_source end;
  const std::stop_callback forward(stop, [&end] { end.request_stop(); });
  WHET_ASSIGN_OR_RETURN(JobHost host, FindJobHost(prepared, store, options.detach, observer, end));
  const v1::JobSpec spec = JobWithLimits(prepared, options, host.waited);
  const JobClient client(host.daemon, observer);
  WHET_ASSIGN_OR_RETURN(v1::Job job, host.local != nullptr
                                         ? host.local->daemon().Submit(spec, prepared.alternatives)
                                         : client.Submit(spec, end.get_token()));
  if (job.merged() > 0) {
    observer.on_event(Cat("job ", job.id(), " is an equal job, so this one joins it"));
  }
  if (options.detach) {
    observer.on_event(Cat("job ", job.id(), " submitted. To follow it:\n  whet job watch ",
                          job.id(), " --server ", ShellQuote(host.daemon.server)));
  } else {
    WHET_ASSIGN_OR_RETURN(job, Follow(client, host, job.id(), observer, end.get_token()));
  }

  absl::StatusOr<v1::LookupResponse> records;
  const auto fetch = [&] { return (records = FetchRecords(prepared, host.daemon)).status(); };
  WHET_RETURN_IF_ERROR(client.Retry(fetch, end.get_token()));
  host.local.reset();
  return TuneResult{std::move(job), PlanModel(std::move(prepared), *records)};
}

absl::StatusOr<std::optional<int64_t>> QueueMisses(const PlannedModel& planned, const Store& store,
                                                   const Observer& observer) {
  WHET_ASSIGN_OR_RETURN(const Store daemon, LiveStore(store));
  if (daemon.server.empty()) {
    return BadInput("--tune-misses needs a daemon to leave the job with: give --server HOST:PORT");
  }
  int64_t misses = 0;
  for (const WorkloadPlan& plan : planned.plan.workloads) {
    if (plan.match != Match::kExact || plan.stale) misses += std::ssize(plan.points);
  }
  if (misses == 0) return std::nullopt;
  if (!planned.unreachable.empty()) {
    observer.on_note("the misses were not queued, since the daemon cannot be reached");
    return std::nullopt;
  }
  const v1::JobSpec spec = BackgroundJobFor(planned, misses);
  const absl::StatusOr<v1::Job> job = JobClient(daemon, observer).Submit(spec);
  if (!job.ok()) {
    observer.on_note(Cat("the misses were not queued: ", job.status().message()));
    return std::nullopt;
  }
  observer.on_note(Cat("the misses are queued as job ", job->id(), " at ", daemon.server));
  return job->id();
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): ApplyMix changes a part of it.
absl::StatusOr<std::optional<v1::Job>> QueueSeenSizes(PreparedModel prepared, const v1::Mix& seen,
                                                      const Store& store) {
  WHET_ASSIGN_OR_RETURN(const Store daemon, LiveStore(store));
  if (daemon.server.empty()) return BadInput("no daemon serves ", store.db);
  WHET_ASSIGN_OR_RETURN(const v1::LookupResponse known, FetchRecords(prepared, daemon));
  const v1::Mix own = SizesWithin(prepared, seen, kLongestBackgroundJob / 2);
  const v1::Mix stored = known.mixes().empty() ? v1::Mix() : known.mixes(0);
  // The daemon merges again, with any sizes that are still waiting there.
  const v1::Mix merged = MergeMixes(stored, own, Submitter::kFleet);
  ApplyMix(merged, prepared.alternatives);
  std::vector<Record> records = UsableRecords(known.records());
  std::erase_if(records, [](const Record& r) { return r.generator_version != kGeneratorVersion; });
  if (merged.tag() == stored.tag() &&
      HasAllRecords(prepared.alternatives, prepared.target, records)) {
    return std::nullopt;
  }
  v1::JobSpec spec = BackgroundJobFor(
      prepared, CountWorkloads(prepared.alternatives) * std::max(own.points_size(), 1));
  *spec.mutable_seen() = own;
  WHET_ASSIGN_OR_RETURN(v1::Job job, JobClient(daemon).Submit(spec));
  return std::optional(std::move(job));
}

}  // namespace whet
