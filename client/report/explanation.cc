#include "client/report/explanation.h"

#include <algorithm>

namespace whet {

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

}  // namespace whet
