#include "client/cli/misses.h"

#include <algorithm>

#include "client/cli/output.h"
#include "proto/status.h"

namespace whet {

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
  constexpr int kMostMissesListed = 5;
  int misses = 0;
  std::string list;
  for (size_t i = 0; i < plans.size(); ++i) {
    if (plans[i].match == Match::kExact) continue;
    if (++misses <= kMostMissesListed || flags.require_tuned) {
      list += Cat("  ", planned.partition.workloads[i].label, ": ", plans[i].difference, "\n");
    }
  }
  if (misses == 0) return absl::OkStatus();
  if (misses > kMostMissesListed && !flags.require_tuned) {
    list += Cat("  and ", misses - kMostMissesListed, " more\n");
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
