#include <cmath>

#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "client/cli/plan_output.h"
#include "client/report/explanation.h"
#include "database/columns.h"
#include "proto/status.h"
#include "tuner/dashboard/loop_nest.h"

namespace whet {
namespace {

void PrintIndented(const char* prefix, const std::string& text) {
  for (const absl::string_view line : absl::StrSplit(text, '\n', absl::SkipEmpty())) {
    absl::PrintF("%s%s\n", prefix, line);
  }
}

void PrintSchedules(const PlannedModel& planned, int position) {
  const Workload& workload = planned.partition.workloads[position];
  const WorkloadPlan& plan = planned.plan.workloads[position];
  PrintIndented("  | ", workload.key);
  for (const auto& [point, variant, record] : plan.points) {
    const Schedule& schedule = plan.variants[variant].schedule;
    absl::PrintF("  %schosen, %s in %s: %s%s\n",
                 point.sizes.empty() ? "" : Cat("at ", SizesText(point.sizes), " "),
                 record ? FormatMicroseconds(record->cost_us) : "not measured", plan.weight_layout,
                 schedule.ToString(),
                 record && !record->library_version.empty()
                     ? Cat(" (", Printable(record->library_version), ")")
                     : "");
    if (plan.points.size() == 1 && schedule.IsGenerated()) {
      PrintIndented("      ",
                    LoopNestText(workload.program, schedule, planned.target).value_or(""));
    }
    if (!record) continue;
    for (const Record* rival : PassedOver(planned, *record)) {
      absl::PrintF("    passed over, %+.1f%% in %s: %s\n",
                   100 * (rival->cost_us / record->cost_us - 1), rival->weight_layout,
                   rival->schedule.ToString());
    }
  }
}

void PrintLoser(const Alternatives& alternatives, const Loser& loser) {
  const Workload* workload = alternatives.WorkloadOf(loser.option);
  absl::PrintF("  lost: %s", DescribeOption(alternatives, loser.option));
  if (workload != nullptr) {
    absl::PrintF(": %s takes %s", workload->label, FormatMicroseconds(loser.own_us));
  }
  if (loser.extra_us != kUnavailable) {
    absl::PrintF("; the model would take %s %s", FormatMicroseconds(std::abs(loser.extra_us)),
                 loser.extra_us < 0 ? "less, by the records alone" : "more");
  } else {
    absl::PrintF("; no plan of measured steps has it");
  }
  absl::PrintF("\n");
}

std::string HowItLost(const v1::Plan::Rival& rival) {
  if (!rival.failure().empty()) return Printable(rival.failure());
  return absl::StrFormat("%+.1f%%%s", 100 * (rival.ratio() - 1),
                         rival.ratio() < 1 ? " but within the noise" : "");
}

}  // namespace

Json ExplanationJson(const PlannedModel& planned) {
  const Alternatives& alternatives = planned.alternatives;
  Json groups = Json::array();
  for (const ExplainedGroup& group : ExplainGroups(planned)) {
    Json json = {{"chosen", DescribeOption(alternatives, group.option)}, {"lost", Json::array()}};
    if (group.workload >= 0) {
      json["workload"] = group.workload;
      for (const PlannedPoint& point : planned.plan.workloads[group.workload].points) {
        if (!point.record) continue;
        for (const Record* rival : PassedOver(planned, *point.record)) {
          json["lost"].push_back({{"backend", rival->schedule.backend},
                                  {"implementation", rival->schedule.implementation},
                                  {"weight_layout", rival->weight_layout},
                                  {"us", rival->cost_us},
                                  {"extra_us", rival->cost_us - point.record->cost_us}});
        }
      }
    }
    for (const Loser& loser : group.losers) {
      Json lost = {{"option", DescribeOption(alternatives, loser.option)}, {"us", loser.own_us}};
      if (const Workload* workload = alternatives.WorkloadOf(loser.option)) {
        lost["backend"] = workload->backend;
      }
      if (loser.extra_us != kUnavailable) lost["extra_us"] = loser.extra_us;
      json["lost"].push_back(std::move(lost));
    }
    groups.push_back(std::move(json));
  }
  return groups;
}

void PrintPlanExplanation(const PlannedModel& planned) {
  if (planned.stored_plan) {
    absl::PrintF("\nThe plan: %s\n", Printable(planned.stored_plan->name()));
    for (const v1::Plan::Rival& rival : planned.stored_plan->rivals()) {
      absl::PrintF("  lost as a whole, %s: %s\n", HowItLost(rival), Printable(rival.name()));
    }
  }
  for (const ExplainedGroup& group : ExplainGroups(planned)) {
    const std::string how = DescribeOption(planned.alternatives, group.option);
    if (group.workload < 0) {
      absl::PrintF("\nconcatenation (%s)\n", how);
    } else {
      const WorkloadPlan& plan = planned.plan.workloads[group.workload];
      absl::PrintF("\n%s (%s): %s%s%s\n", planned.partition.workloads[group.workload].label, how,
                   MatchName(plan.match), plan.difference.empty() ? "" : "; ", plan.difference);
      PrintSchedules(planned, group.workload);
    }
    for (const Loser& loser : group.losers) PrintLoser(planned.alternatives, loser);
  }
}

}  // namespace whet
