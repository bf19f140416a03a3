#include "client/cli/misses.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "client/cli/output.h"
#include "proto/status.h"

namespace whet {

namespace {

constexpr size_t kMostMissesListed = 5;

std::string MissText(const PlannedModel& planned, size_t workload) {
  return Cat(planned.partition.workloads[workload].label, ": ",
             planned.plan.workloads[workload].difference);
}

std::string ListMisses(const PlannedModel& planned, const std::vector<size_t>& misses,
                       size_t most) {
  std::string list = ":\n";
  for (size_t i = 0; i < std::min(misses.size(), most); ++i) {
    list += Cat("  ", MissText(planned, misses[i]), "\n");
  }
  return misses.size() > most ? Cat(list, "  and ", misses.size() - most, " more\n") : list;
}

// A record that nearly fits is worth a word, since a forgotten flag is the usual reason.
std::string FirstNearMiss(const PlannedModel& planned) {
  const std::vector<WorkloadPlan>& plans = planned.plan.workloads;
  const auto near = std::ranges::find(plans, Match::kNear, &WorkloadPlan::match);
  return near == plans.end() ? "" : Cat(" (", MissText(planned, near - plans.begin()), ")");
}

// `where` is empty, or names the target.
absl::Status ReportForTarget(const PlanFlags& flags, const PlannedModel& planned, MissDetail detail,
                             const std::string& where) {
  const std::vector<WorkloadPlan>& plans = planned.plan.workloads;
  if (!planned.unreachable.empty()) {
    if (flags.require_tuned) return MissingRecords(Cat("no records: ", planned.unreachable));
    Note(Cat("whet: ", planned.unreachable, "\nwhet: falling back on default schedules for ",
             Counted(std::ssize(plans), "workload")));
    return absl::OkStatus();
  }
  if (const int64_t stale = std::ranges::count_if(plans, &WorkloadPlan::stale); stale > 0) {
    Note(Cat("whet: the records of ", Counted(stale, "workload"), where,
             " are from an older code generator. To measure them again: ", TuneCommandLine(flags)));
  }
  std::vector<size_t> misses;
  for (size_t i = 0; i < plans.size(); ++i) {
    if (plans[i].match != Match::kExact) misses.push_back(i);
  }
  if (misses.empty()) return absl::OkStatus();
  const bool one = misses.size() == 1;
  const std::string count = Cat(misses.size(), " of ", Counted(std::ssize(plans), "workload"),
                                one ? " is" : " are", " not tuned", where);
  const std::string advice = Cat("To tune ", one ? "it" : "them", ": ", TuneCommandLine(flags));
  if (flags.require_tuned) {
    return MissingRecords(Cat(count, ListMisses(planned, misses, misses.size()), advice));
  }
  Note(Cat("whet: ", count,
           detail == MissDetail::kList ? ListMisses(planned, misses, kMostMissesListed)
                                       : Cat(FirstNearMiss(planned), ". "),
           advice));
  return absl::OkStatus();
}

}  // namespace

absl::Status ReportMisses(const PlanFlags& flags, std::span<const PlannedModel> planned,
                          MissDetail detail) {
  std::vector<std::string> failures;
  for (const PlannedModel& each : planned) {
    PlanFlags own = flags;
    own.target = each.options.target;
    const absl::Status misses =
        ReportForTarget(own, each, detail, planned.size() == 1 ? "" : Cat(" for ", own.target));
    if (!misses.ok()) failures.emplace_back(misses.message());
    if (!each.unreachable.empty()) break;
  }
  return failures.empty() ? absl::OkStatus() : MissingRecords(absl::StrJoin(failures, "\n"));
}

}  // namespace whet
