#include "compiler/graph/planning/graph_plan.h"

#include <algorithm>
#include <ranges>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "compiler/graph/planning/far_sizes.h"
#include "compiler/schedule/device.h"

namespace whet {
namespace {

constexpr double kMargin = 1.03;
// More than any model takes.
constexpr double kUnmeasuredUs = 1e10;

// Says which records are for a target. With a GPU, those of the CPU's backends are stored without
// it.
class RecordTargets {
 public:
  explicit RecordTargets(const Target& target)
      : device_(target.ToString()), host_(WithoutGpu(target).ToString()) {}

  bool Has(const Record& record) const {
    return record.target == (IsDeviceBackend(record.schedule.backend) ? device_ : host_);
  }

 private:
  std::string device_;
  std::string host_;
};

// An option may have a record at every size, and yet no one weight layout or library call that has
// them all. It then counts as unmeasured. Says whether there was such an option.
bool RuleOutInexactOptions(const Alternatives& alternatives, const GraphPlan& planned,
                           std::vector<double>& options_us) {
  bool changed = false;
  auto step = planned.partition.steps.begin();
  for (const int option : planned.cover) {
    if (!alternatives.options[option].step) continue;
    if (planned.plan.workloads[(step++)->workload].match == Match::kExact) continue;
    changed |= std::exchange(options_us[option], kUnavailable) != kUnavailable;
  }
  return changed;
}

// For each workload, whether its library has failed at it and has no record.
std::vector<bool> RefutedWorkloads(const Alternatives& alternatives, const Target& target,
                                   const Evidence& evidence) {
  const RecordTargets targets(target);
  absl::flat_hash_set<std::tuple<std::string, std::string, Sizes>> failures;
  for (const Record& record : evidence.refuted) {
    if (!targets.Has(record) || record.schedule.IsGenerated()) continue;
    failures.emplace(record.key, record.schedule.backend, record.sizes);
  }
  for (const Record& record : evidence.records) {
    if (failures.empty() || !targets.Has(record)) continue;
    failures.erase(std::tuple(record.key, record.schedule.backend, record.sizes));
  }
  absl::flat_hash_set<std::pair<std::string, std::string>> failed;
  for (const auto& [key, backend, sizes] : failures) failed.emplace(key, backend);
  std::vector<bool> refuted;
  for (const Workload& workload : alternatives.workloads) {
    refuted.push_back(!failed.empty() &&
                      failed.contains(std::pair(workload.key, workload.backend)));
  }
  return refuted;
}

// The stored plan's records, and what earlier jobs found at sizes far from the mix. The plan says
// nothing of those sizes, and they would otherwise get slower by the tuning of others.
std::vector<Record> WithFarRecords(const Alternatives& alternatives, const Target& target,
                                   const StoredPlan& plan, std::span<const Record> all) {
  std::vector<Record> records = plan.records;
  if (alternatives.mix.empty()) return records;
  absl::flat_hash_map<std::string_view, std::vector<const Record*>> own;
  for (const Record& record : plan.records) own[record.key].push_back(&record);
  const RecordTargets targets(target);
  std::ranges::copy_if(all, std::back_inserter(records), [&](const Record& record) {
    const auto is_far = [&](const Record* other) {
      return std::ranges::equal(std::views::keys(record.sizes), std::views::keys(other->sizes)) &&
             SizeDistance(record.sizes, other->sizes) > kTrustedDistance;
    };
    const auto found = own.find(record.key);
    return targets.Has(record) && record.schedule.IsGenerated() && found != own.end() &&
           std::ranges::all_of(found->second, is_far);
  });
  return records;
}

}  // namespace

std::vector<const Record*> BestRecords(const Alternatives& alternatives, const Target& target,
                                       std::span<const Record> records) {
  using Key = std::tuple<std::string_view, std::string_view, Sizes>;
  const RecordTargets targets(target);
  absl::flat_hash_map<Key, std::vector<const Record*>> by_point;
  for (const Record& record : records) {
    if (!targets.Has(record) || !(record.cost_us > 0)) continue;
    by_point[Key(record.key, record.schedule.backend, record.sizes)].push_back(&record);
  }
  std::vector<const Record*> result;
  for (const TuningPoint& point : alternatives.points) {
    const Workload& workload = alternatives.workloads[point.workload];
    const Record*& best = result.emplace_back(nullptr);
    for (const Record* record : by_point[Key(workload.key, workload.backend, point.sizes)]) {
      if (workload.without.contains(record->schedule.implementation)) continue;
      if (best == nullptr ||
          std::tie(record->cost_us, record->trial) < std::tie(best->cost_us, best->trial)) {
        best = record;
      }
    }
  }
  return result;
}

std::vector<double> OptionTimes(const Alternatives& alternatives,
                                std::span<const double> points_us) {
  std::vector<double> times;
  for (const Option& option : alternatives.options) {
    double& us = times.emplace_back(0);
    for (const auto& [point, weight] : option.points) {
      us = points_us[point] == kUnavailable ? kUnavailable : us + weight * points_us[point];
    }
  }
  return times;
}

Cover FastestCover(const Alternatives& alternatives, std::vector<double> options_us,
                   const Cover& fallback) {
  std::vector<bool> usual(options_us.size());
  for (const int option : fallback) usual[option] = true;
  for (size_t i = 0; i < options_us.size(); ++i) {
    double& us = options_us[i];
    if (usual[i]) {
      us = std::min(us, kUnmeasuredUs);
    } else {
      // The small term keeps a step that costs nothing from winning a tie.
      us = alternatives.options[i].last_resort ? kUnavailable : us * kMargin + 1e-3;
    }
  }
  std::optional<Cover> cover = CheapestCover(alternatives.problem, options_us);
  if (!cover || CostOf(*cover, options_us) >= CostOf(fallback, options_us)) return fallback;
  return *std::move(cover);
}

GraphPlan PlanCover(const Alternatives& alternatives, const Cover& cover, const Target& target,
                    std::span<const Record> records, FastAt fast_at) {
  GraphPlan result{cover, PartitionOf(alternatives, cover)};
  result.plan = MakePlan(result.partition, alternatives.dimensions, target, records, fast_at,
                         alternatives.mix);
  return result;
}

GraphPlan PlanGraph(const Alternatives& alternatives, const Target& target,
                    const Evidence& evidence) {
  if (evidence.stored_plan && IsCover(alternatives.problem, evidence.stored_plan->cover)) {
    GraphPlan stored =
        PlanCover(alternatives, evidence.stored_plan->cover, target,
                  WithFarRecords(alternatives, target, *evidence.stored_plan, evidence.records));
    stored.is_stored = std::ranges::all_of(
        stored.plan.workloads, [](const WorkloadPlan& w) { return w.match == Match::kExact; });
    if (stored.is_stored) return stored;
  }
  const std::vector<bool> refuted = RefutedWorkloads(alternatives, target, evidence);
  const Cover fallback = DefaultCover(alternatives, refuted);
  if (evidence.records.empty()) return PlanCover(alternatives, fallback, target, {});
  std::vector<double> points_us;
  for (const Record* record : BestRecords(alternatives, target, evidence.records)) {
    const bool usable =
        record != nullptr && !refuted[alternatives.points[points_us.size()].workload];
    points_us.push_back(usable ? record->cost_us : kUnavailable);
  }
  std::vector<double> options_us = OptionTimes(alternatives, points_us);
  while (true) {
    GraphPlan planned = PlanCover(alternatives, FastestCover(alternatives, options_us, fallback),
                                  target, evidence.records);
    if (!RuleOutInexactOptions(alternatives, planned, options_us)) return planned;
  }
}

}  // namespace whet
