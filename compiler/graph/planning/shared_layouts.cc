#include "compiler/graph/planning/shared_layouts.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <optional>
#include <set>
#include <string>

#include "compiler/graph/planning/far_sizes.h"
#include "compiler/schedule/contraction.h"
#include "compiler/schedule/space/space.h"

namespace whet {
namespace {

// A second copy of less than this is not worth any loss, nor the time to look for a way round it.
constexpr int64_t kFewestBytes = 32 << 10;
// The estimate is not to be trusted for a schedule that is further than this from the best.
constexpr double kMostSlowdown = 1.25;

// A workload on one target, at its heaviest point.
struct Use {
  size_t target;
  int workload;
  Space space;
  Schedule schedule;
  std::string layout;
  bool is_tuned;
  double share;   // Of the model's time on the target.
  int64_t bytes;  // Of the constants of all its steps.
};

// Some uses of one workload take other schedules.
struct Agreement {
  struct Change {
    const Use* use;
    Schedule schedule;
    double loss;  // As a share of the model's time.
  };
  std::vector<Change> changes;
  int64_t saved_bytes = 0;
  double loss = 0;  // Of all the changes.
};

std::vector<Use> UsesOf(const TargetPlan& planned, size_t target) {
  std::vector<Use> uses;
  double total = 0;
  for (int i = 0; i < std::ssize(planned.plan.workloads); ++i) {
    const Workload& workload = planned.partition.workloads[i];
    const WorkloadPlan& plan = planned.plan.workloads[i];
    if (!workload.IsGenerated()) continue;
    const PlannedPoint& heaviest =
        *std::ranges::max_element(plan.points, {}, [&](const PlannedPoint& each) {
          return each.point.weight * CountOperations(workload.program, each.point.sizes);
        });
    const Space space(workload.program, heaviest.point.sizes, planned.target, workload.without);
    const Schedule& schedule = plan.variants[heaviest.variant].schedule;
    if (!space.Check(schedule).ok()) continue;
    const double seconds = heaviest.point.weight * space.Estimate(schedule);
    total += seconds;
    const bool is_tuned = std::ranges::any_of(
        plan.points, [](const PlannedPoint& each) { return each.record.has_value(); });
    uses.push_back({target, i, space, schedule, space.WeightLayout(schedule), is_tuned, seconds,
                    ConstantBytes(workload.program) * heaviest.point.count});
  }
  for (Use& use : uses) use.share /= total;
  return uses;
}

bool HasVectorsAlongAxis(const StageSchedule& stage) {
  return stage.vector_axis >= 0 && stage.vector_axis < std::ssize(stage.registers);
}

// Cache tiles keep about their size in elements.
void Resize(StageSchedule& stage, int axis, int64_t elements_before, int registers) {
  const int64_t tile = stage.tile[axis] * elements_before;
  stage.registers[axis] = registers;
  stage.tile[axis] = static_cast<int>((tile + TileSize(stage, axis) - 1) / TileSize(stage, axis));
}

// Makes the register tile `width` elements wide in vectors of up to `lanes`, and low enough to fit.
// Requires HasVectorsAlongAxis.
void SetWidth(StageSchedule& stage, int64_t width, int lanes, int registers) {
  const int64_t before = TileSize(stage, stage.vector_axis);
  stage.lanes = static_cast<int>(std::gcd<int64_t>(width, lanes));
  Resize(stage, stage.vector_axis, before, static_cast<int>(width / stage.lanes));
  const auto height = [&](int axis) {
    return axis == stage.vector_axis ? 1 : stage.registers[axis];
  };
  while (std::accumulate(stage.registers.begin(), stage.registers.end(), 1, std::multiplies()) >
         registers) {
    const int axis = *std::ranges::max_element(stage.order, {}, height);
    if (height(axis) == 1) return;
    Resize(stage, axis, height(axis), height(axis) - 1);
  }
}

class Matchmaker {
 public:
  Matchmaker(std::span<const TargetPlan> plans, const std::vector<Use>& uses)
      : plans_(plans), uses_(uses) {}

  // The one that saves the most, and then loses the least. It may have no changes.
  Agreement Best() const {
    Agreement best;
    if (CountLayouts(best) == 1) return best;
    for (const auto& [layout, example] : Candidates()) {
      Agreement agreement = AgreeOn(layout, example);
      if (agreement.saved_bytes > 0 && std::pair(-agreement.saved_bytes, agreement.loss) <
                                           std::pair(-best.saved_bytes, best.loss)) {
        best = std::move(agreement);
      }
    }
    return best;
  }

 private:
  // Each target's own layout, and the same with the widths that lie between the targets' own.
  std::map<std::string, Schedule> Candidates() const {
    std::map<std::string, Schedule> examples;
    for (const Use& use : uses_) examples.emplace(use.layout, use.schedule);
    for (const Use& use : uses_) {
      const std::vector<double> shares = use.space.StageShares(use.schedule);
      const size_t busiest = std::ranges::max_element(shares) - shares.begin();
      const StageSchedule& stage = use.schedule.stages[busiest];
      if (use.is_tuned || !HasVectorsAlongAxis(stage)) continue;
      const auto own = static_cast<uint64_t>(TileSize(stage, stage.vector_axis));
      const int registers = plans_[use.target].target.vector_registers();
      for (const uint64_t width : {std::bit_floor(own - 1), std::bit_ceil(own + 1)}) {
        Schedule other = use.schedule;
        SetWidth(other.stages[busiest], static_cast<int64_t>(width), stage.lanes, registers);
        if (use.space.Check(other).ok()) examples.emplace(use.space.WeightLayout(other), other);
      }
    }
    return examples;
  }

  // The best schedule for `use` that has the layout of `example`, which may be another target's.
  std::optional<Schedule> Fit(const Use& use, const std::string& layout,
                              const Schedule& example) const {
    const auto has_layout = [&](const Schedule& schedule) {
      return use.space.Check(schedule).ok() && use.space.WeightLayout(schedule) == layout;
    };
    const std::optional<Schedule> native = example.implementation == use.schedule.implementation
                                               ? use.schedule
                                               : use.space.Adapt(example);
    if (!native) return std::nullopt;
    const Target& target = plans_[use.target].target;
    Schedule schedule = example;
    for (StageSchedule& stage : schedule.stages) {
      if (!HasVectorsAlongAxis(stage)) continue;
      SetWidth(stage, TileSize(stage, stage.vector_axis),
               target.vector_bytes() / ByteSize(Type::kF32), target.vector_registers() - 2);
    }
    if (!has_layout(schedule)) return std::nullopt;
    // Stages without weights, and the loops round the register tile, do best as they were.
    const auto consider = [&](const Schedule& other) {
      if (has_layout(other) && use.space.Estimate(other) < use.space.Estimate(schedule)) {
        schedule = other;
      }
    };
    for (size_t i = 0; i < schedule.stages.size(); ++i) {
      Schedule other = schedule;
      other.stages[i] = native->stages[i];
      consider(other);
      if (!HasVectorsAlongAxis(other.stages[i]) || !HasVectorsAlongAxis(example.stages[i]))
        continue;
      SetWidth(other.stages[i], TileSize(example.stages[i], example.stages[i].vector_axis),
               other.stages[i].lanes, target.vector_registers() - 2);
      consider(other);
    }
    return use.space.Refit(schedule);
  }

  Agreement AgreeOn(const std::string& layout, const Schedule& example) const {
    Agreement agreement;
    for (const Use& use : uses_) {
      if (use.is_tuned || use.layout == layout) continue;
      const std::optional<Schedule> schedule = Fit(use, layout, example);
      if (!schedule) continue;
      const double slowdown = use.space.Estimate(*schedule) / use.space.Estimate(use.schedule);
      const double loss = use.share * std::max(slowdown - 1, 0.0);
      if (slowdown > kMostSlowdown || loss > kMostLossFromSharing) continue;
      agreement.changes.push_back({&use, *schedule, loss});
      agreement.loss += loss;
    }
    agreement.saved_bytes = (CountLayouts({}) - CountLayouts(agreement)) * uses_.front().bytes;
    return agreement;
  }

  int64_t CountLayouts(const Agreement& agreement) const {
    std::set<std::string> layouts;
    for (const Use& use : uses_) {
      const auto change = std::ranges::find(agreement.changes, &use, &Agreement::Change::use);
      layouts.insert(change == agreement.changes.end() ? use.layout
                                                       : use.space.WeightLayout(change->schedule));
    }
    return std::ssize(layouts);
  }

  const std::span<const TargetPlan> plans_;
  const std::vector<Use>& uses_;
};

}  // namespace

std::vector<std::map<int, Schedule>> ShareLayouts(std::span<const TargetPlan> plans) {
  std::vector<std::map<int, Schedule>> starts(plans.size());
  if (plans.size() < 2) return starts;
  std::map<std::string, std::vector<Use>> by_key;
  for (size_t target = 0; target < plans.size(); ++target) {
    for (Use& use : UsesOf(plans[target], target)) {
      if (use.bytes < kFewestBytes) continue;
      by_key[plans[target].partition.workloads[use.workload].key].push_back(std::move(use));
    }
  }
  std::vector<Agreement> agreements;
  for (const auto& [key, uses] : by_key) {
    Agreement best = Matchmaker(plans, uses).Best();
    if (best.saved_bytes > 0) agreements.push_back(std::move(best));
  }

  std::ranges::stable_sort(agreements, {}, [](const Agreement& each) {
    return each.loss / static_cast<double>(each.saved_bytes);
  });
  std::vector<double> losses(plans.size());
  const auto is_affordable = [&](const Agreement::Change& change) {
    return losses[change.use->target] + change.loss <= kMostLossFromSharing;
  };
  for (const Agreement& agreement : agreements) {
    if (!std::ranges::all_of(agreement.changes, is_affordable)) continue;
    for (const auto& [use, schedule, loss] : agreement.changes) {
      losses[use->target] += loss;
      starts[use->target].emplace(use->workload, schedule);
    }
  }
  return starts;
}

}  // namespace whet
