#include "client/cli/plan_explanation.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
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

std::vector<ExplainedGroup> ExplainGroups(const PlannedModel& planned) {
  const Alternatives& alternatives = planned.alternatives;
  std::vector<double> points_us;
  for (const Record* record : BestRecords(alternatives, planned.target, planned.records)) {
    points_us.push_back(record == nullptr ? kUnavailable : record->cost_us);
  }
  const std::vector<double> options_us = OptionTimes(alternatives, points_us);
  const bool comparable = CostOf(planned.cover, options_us) != kUnavailable;
  std::vector<ExplainedGroup> groups;
  size_t step = 0;
  int workloads = 0;
  for (const int option : planned.cover) {
    ExplainedGroup group{option};
    if (alternatives.WorkloadOf(option) != nullptr) {
      group.workload = planned.partition.steps[step++].workload;
      if (group.workload < workloads) continue;
      ++workloads;
    }
    if (comparable) group.losers = LosersTo(alternatives, options_us, planned.cover, option);
    if (group.workload >= 0 || !group.losers.empty()) groups.push_back(std::move(group));
  }
  return groups;
}

std::vector<const Record*> PassedOver(const PlannedModel& planned, const Record& winner) {
  std::vector<const Record*> rivals;
  for (const Record& record : planned.records) {
    if (record.key == winner.key && record.target == winner.target &&
        record.sizes == winner.sizes && record.schedule.backend == winner.schedule.backend &&
        record.schedule != winner.schedule) {
      rivals.push_back(&record);
    }
  }
  std::ranges::stable_sort(rivals, {}, &Record::cost_us);
  return rivals;
}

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
  if (planned.standing) {
    absl::PrintF("\nThe plan: %s\n", Printable(planned.standing->name()));
    for (const v1::Plan::Rival& rival : planned.standing->rivals()) {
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
