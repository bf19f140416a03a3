#include "client/cli/misses.h"

#include <algorithm>

#include "client/cli/job_client.h"
#include "proto/status.h"

namespace whet {
namespace {

constexpr int kMissesWorthANote = 5;
// Nobody waits for such a job, so it yields to those that someone does.
constexpr int kPriorityOfMisses = -1;

}  // namespace

absl::StatusOr<std::optional<int64_t>> QueueMisses(const PlanFlags& flags,
                                                   const PlannedModel& planned) {
  if (!flags.tune_misses) return std::nullopt;
  WHET_ASSIGN_OR_RETURN(const Store store, ChooseLiveStore(flags.store));
  if (store.server.empty()) {
    return BadInput("--tune-misses needs a daemon to leave the job with: give --server HOST:PORT");
  }
  int64_t misses = 0;
  for (const WorkloadPlan& plan : planned.plan.workloads) {
    if (plan.match != Match::kExact || plan.stale) misses += std::ssize(plan.points);
  }
  if (misses == 0) return std::nullopt;
  if (!planned.unreachable.empty()) {
    Note("whet: the misses were not queued, since the daemon cannot be reached");
    return std::nullopt;
  }
  v1::JobSpec spec = JobFor(flags, planned);
  spec.set_time_limit_ms(
      absl::ToInt64Milliseconds(std::min(absl::Seconds(5) * (misses + 1), absl::Minutes(5))));
  spec.set_priority(kPriorityOfMisses);
  spec.set_unless_queued(true);
  const absl::StatusOr<v1::Job> job = JobClient(store.server).Submit(spec);
  if (!job.ok()) {
    Note(Cat("whet: the misses were not queued: ", job.status().message()));
    return std::nullopt;
  }
  Note(Cat("whet: the misses are queued as job ", job->id(), " at ", store.server));
  return job->id();
}

absl::Status ReportMisses(const PlanFlags& flags, const PlannedModel& planned) {
  const std::vector<WorkloadPlan>& plans = planned.plan.workloads;
  if (!planned.unreachable.empty()) {
    if (flags.require_tuned) return MissingRecords(Cat("no records: ", planned.unreachable));
    Note(Cat("whet: ", planned.unreachable, "\nwhet: falling back on default schedules for ",
             Counted(std::ssize(plans), "workload")));
    return absl::OkStatus();
  }
  if (const int64_t stale = std::ranges::count_if(plans, &WorkloadPlan::stale); stale > 0) {
    Note(Cat("whet: the records of ", Counted(stale, "workload"),
             " are from an older code generator. To measure them again:\n  ",
             TuneCommandLine(flags)));
  }
  int misses = 0;
  std::string list;
  for (size_t i = 0; i < plans.size(); ++i) {
    if (plans[i].match == Match::kExact) continue;
    if (++misses <= kMissesWorthANote || flags.require_tuned) {
      list += Cat("  ", planned.partition.workloads[i].label, ": ", plans[i].difference, "\n");
    }
  }
  if (misses == 0) return absl::OkStatus();
  if (misses > kMissesWorthANote && !flags.require_tuned) {
    list += Cat("  and ", misses - kMissesWorthANote, " more\n");
  }
  const std::string message =
      Cat(misses, " of ", Counted(static_cast<int64_t>(plans.size()), "workload"),
          misses == 1 ? " is" : " are", " not tuned:\n", list, "To tune ",
          misses == 1 ? "it" : "them", ":\n  ", TuneCommandLine(flags));
  if (flags.require_tuned) return MissingRecords(message);
  Note(Cat("whet: ", message));
  return absl::OkStatus();
}

}  // namespace whet
