#include "client/cli/plan_output.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "client/driver/own_sizes.h"
#include "database/columns.h"
#include "proto/status.h"

namespace whet {
namespace {

const PlannedPoint& HeaviestPoint(const WorkloadPlan& plan) {
  return *std::ranges::max_element(plan.points, {},
                                   [](const PlannedPoint& point) { return point.point.weight; });
}

void AddCosts(const PlannedPoint& point, Json& json) {
  if (!point.record) return;
  json["best_us"] = point.record->cost_us;
  if (point.record->default_cost_us > 0) json["default_us"] = point.record->default_cost_us;
}

Json WorkloadJson(const Workload& workload, const WorkloadPlan& plan) {
  const PlannedPoint& heaviest = HeaviestPoint(plan);
  const Schedule& schedule = plan.variants[heaviest.variant].schedule;
  Json json = {{"label", workload.label},
               {"key", workload.key},
               {"count", heaviest.point.count},
               {"match", MatchName(plan.match)},
               {"backend", schedule.backend},
               {"implementation", schedule.implementation},
               {"weight_layout", plan.weight_layout},
               {"schedule", schedule.ToString()}};
  if (!workload.layout.empty()) json["layout"] = workload.layout;
  AddCosts(heaviest, json);
  if (heaviest.record && !heaviest.record->library_version.empty()) {
    json["library_version"] = heaviest.record->library_version;
  }
  if (plan.stale) json["stale"] = true;
  if (!plan.difference.empty()) json["difference"] = plan.difference;
  if (heaviest.point.sizes.empty()) return json;
  for (const PlannedPoint& point : plan.points) {
    Json entry = {{"sizes", point.point.sizes},
                  {"schedule", plan.variants[point.variant].schedule.ToString()}};
    AddCosts(point, entry);
    json["points"].push_back(std::move(entry));
  }
  return json;
}

int64_t ConcatenationsInPlace(const PlannedModel& planned) {
  return std::ranges::count_if(planned.cover, [&](int option) {
    return planned.alternatives.WorkloadOf(option) == nullptr;
  });
}

Sizes DimensionsOf(const v1::Mix::Point& point) {
  return {point.dimensions().begin(), point.dimensions().end()};
}

// The defaults, which are generated code and channels last, are left out.
std::string HowComputed(const Workload& workload, const Schedule& schedule) {
  return Cat(
      schedule.IsGenerated() ? "" : Cat(schedule.backend, " "), schedule.implementation,
      workload.layout.empty() || workload.layout == "last" ? "" : Cat(", ", workload.layout));
}

std::string PointLabel(const Workload& workload, const TuningPoint& point) {
  return point.sizes.empty() ? workload.label : Cat(workload.label, " at ", SizesText(point.sizes));
}

// The columns from "default" to "GFLOP/s". A time of 0 is not known.
std::vector<std::string> TimeCells(double default_us, double best_us, double operations) {
  if (best_us == 0) return {"-", "-", "-", "-"};
  return {default_us == 0 ? "-" : FormatMicroseconds(default_us), FormatMicroseconds(best_us),
          default_us == 0 ? "-" : absl::StrFormat("%.2fx", default_us / best_us),
          operations == 0 ? "-" : absl::StrFormat("%.1f", operations / best_us / 1e3)};
}

}  // namespace

Json PlanJson(const PlannedModel& planned) {
  Json json = {{"target", planned.target.ToString()}, {"workloads", Json::array()}};
  for (size_t i = 0; i < planned.plan.workloads.size(); ++i) {
    json["workloads"].push_back(
        WorkloadJson(planned.partition.workloads[i], planned.plan.workloads[i]));
  }
  json["in_place_concatenations"] = ConcatenationsInPlace(planned);
  if (planned.mix) {
    for (const v1::Mix::Point& point : planned.mix->points()) {
      json["sizes"].push_back({{"dimensions", DimensionsOf(point)}, {"share", point.share()}});
    }
  }
  if (planned.stored_plan) {
    Json& whole = json["whole_model"] = {{"plan", planned.stored_plan->name()},
                                         {"measured_us", planned.stored_plan->measured_us()},
                                         {"predicted_us", planned.stored_plan->predicted_us()},
                                         {"rivals", Json::array()}};
    for (const v1::Plan::Rival& rival : planned.stored_plan->rivals()) {
      whole["rivals"].push_back(rival.failure().empty()
                                    ? Json{{"plan", rival.name()}, {"ratio", rival.ratio()}}
                                    : Json{{"plan", rival.name()}, {"failure", rival.failure()}});
    }
  }
  return json;
}

Json JoinTargets(Json each) {
  return each.size() == 1 ? std::move(each[0]) : Json{{"targets", std::move(each)}};
}

void PrintPlanTable(const PlannedModel& planned) {
  std::vector<std::vector<std::string>> rows = {{"workload", "count", "default", "tuned", "speedup",
                                                 "GFLOP/s", "match", "how", "weight layout"}};
  const auto add_row = [&](std::string label, std::string count, std::vector<std::string> cells) {
    cells.insert(cells.begin(), {std::move(label), std::move(count)});
    rows.push_back(std::move(cells));
  };
  double total_default_us = 0;
  double total_us = 0;
  double total_operations = 0;
  bool all_timed = true;
  for (size_t i = 0; i < planned.plan.workloads.size(); ++i) {
    const Workload& workload = planned.partition.workloads[i];
    const WorkloadPlan& plan = planned.plan.workloads[i];
    for (const auto& [point, variant, record] : plan.points) {
      const double default_us = record ? record->default_cost_us : 0;
      const double best_us = record ? record->cost_us : 0;
      const double operations = CountOperations(workload.program, point.sizes);
      add_row(PointLabel(workload, point), Cat(point.count),
              TimeCells(default_us, best_us, operations));
      rows.back().push_back(Cat(MatchName(plan.match), plan.stale ? ", stale" : ""));
      rows.back().push_back(HowComputed(workload, plan.variants[variant].schedule));
      rows.back().push_back(plan.weight_layout);
      total_default_us += point.weight * default_us;
      total_us += point.weight * best_us;
      total_operations += point.weight * operations;
      all_timed = all_timed && default_us > 0;
    }
  }
  if (all_timed && rows.size() > 2) {
    add_row(OwnDimensions(planned.model).empty() ? "total" : "total, weighted by size",
            Cat(planned.partition.steps.size()),
            TimeCells(total_default_us, total_us, total_operations));
  }
  PrintTable(rows, "lrrrrrlll");
  if (const int64_t count = ConcatenationsInPlace(planned); count > 0) {
    PrintLine(Counted(count, "concatenation"), " in place, with no copy.");
  }
  if (planned.mix) {
    PrintLine("For the sizes that were run, with their shares of the time:");
    for (const v1::Mix::Point& point : planned.mix->points()) {
      PrintLine(absl::StrFormat("%5.0f%%  ", 100 * point.share()),
                Printable(SizesText(DimensionsOf(point))));
    }
  }
  if (planned.stored_plan) {
    PrintLine("Timed as a whole: ", FormatMicroseconds(planned.stored_plan->measured_us()),
              ", where its records had predicted ",
              FormatMicroseconds(planned.stored_plan->predicted_us()), ".");
  }
}

}  // namespace whet
