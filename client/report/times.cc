#include "client/report/times.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>

#include "client/driver/own_sizes.h"
#include "compiler/graph/describe.h"
#include "compiler/graph/planning/device_options.h"
#include "compiler/schedule/contraction.h"
#include "compiler/schedule/device.h"
#include "compiler/schedule/implementations/implementation.h"
#include "compiler/schedule/space/space.h"
#include "proto/status.h"

namespace whet {
namespace {

// The arithmetic as the workload states it, whatever the implementation makes of it.
Timing ArithmeticOf(const Program& workload, const Sizes& sizes, const std::optional<Peak>& peak) {
  Timing timing;
  for (const Stage& stage : workload.stages) {
    const double operations = CountOperations({.stages = {stage}}, sizes);
    const std::optional<Expr> sum = MainReduction(stage.body);
    const Type type = sum.value_or(stage.body)->type;
    const bool bytes = sum && IsInteger(type) && (*sum)->operands[0]->op == Op::kMul;
    timing.operations += operations;
    if (bytes) timing.byte_operations += operations;
    if (!peak) continue;
    const double rate = (bytes ? peak->bytes : peak->floats).operations_per_us;
    if (rate > 0) timing.peak_us += operations / rate * (ByteSize(type) == 8 ? 2 : 1);
  }
  return timing;
}

// Only reductions are compared: the transforms around them mostly fold away as code is generated.
double SavedOperations(const Program& workload, const Schedule& schedule, const Sizes& sizes) {
  const Implementation* implementation = FindImplementation(schedule.implementation);
  if (!schedule.IsGenerated() || implementation == nullptr ||
      implementation == &Implementations().front())
    return 0;
  const auto in_reductions = [&](const Program& program) {
    double operations = 0;
    for (const Stage& stage : program.stages) {
      if (const std::optional<Expr> reduction = MainReduction(stage.body)) {
        operations += CountOperations({.stages = {{stage.tensor, stage.axes, *reduction}}}, sizes);
      }
    }
    return operations;
  };
  const std::optional<Rewritten> rewritten = implementation->rewrite(workload);
  return rewritten ? std::max(in_reductions(workload) - in_reductions(rewritten->program), 0.0) : 0;
}

// One call of one workload, at any size.
class WorkloadTimer {
 public:
  WorkloadTimer(const Workload& workload, const WorkloadPlan& plan, const Target& target,
                const std::optional<Peak>& peak)
      : workload_(workload), plan_(plan), target_(target), peak_(peak) {}

  const Timing& At(const Sizes& sizes) {
    if (!timings_.contains(sizes)) timings_[sizes] = Find(sizes);
    return timings_.at(sizes);
  }

 private:
  const Schedule& ScheduleFor(const Sizes& sizes) const {
    return plan_.variants[plan_.VariantFor(sizes)].schedule;
  }

  double EstimateUs(const Sizes& sizes) const {
    if (IsDeviceBackend(workload_.backend)) return RoughDeviceUs(workload_, sizes);
    const Space space(workload_.program, sizes, target_);
    const Schedule& schedule = ScheduleFor(sizes);
    return 1e6 * space.Estimate(schedule.IsGenerated() ? schedule : space.Default());
  }

  // The point with a record whose sizes differ by the smallest factor; null if none has a record.
  const PlannedPoint* NearestMeasured(const Sizes& sizes) const {
    const auto distance = [&](const PlannedPoint& planned) {
      double sum = planned.record ? 0 : HUGE_VAL;
      for (const auto& [symbol, size] : planned.point.sizes) {
        sum += std::abs(std::log1p(size) - std::log1p(sizes.at(symbol)));
      }
      return sum;
    };
    const auto nearest = std::ranges::min_element(plan_.points, {}, distance);
    return nearest != plan_.points.end() && nearest->record ? &*nearest : nullptr;
  }

  Timing Find(const Sizes& sizes) const {
    // The peak is the CPU's.
    Timing timing = ArithmeticOf(workload_.program, sizes,
                                 IsDeviceBackend(workload_.backend) ? std::nullopt : peak_);
    timing.saved_operations = SavedOperations(workload_.program, ScheduleFor(sizes), sizes);
    const PlannedPoint* nearest = NearestMeasured(sizes);
    if (nearest == nullptr) {
      timing.us = timing.estimated_us = timing.default_us = EstimateUs(sizes);
      return timing;
    }
    const Sizes& measured = nearest->point.sizes;
    const double scale =
        measured == sizes ? 1 : EstimateUs(sizes) / std::max(EstimateUs(measured), 1e-3);
    timing.us = timing.default_us = scale * nearest->record->cost_us;
    if (measured != sizes) timing.estimated_us = timing.us;
    if (nearest->record->default_cost_us > 0) {
      timing.default_us = scale * nearest->record->default_cost_us;
      timing.compared_us = timing.us;
    }
    return timing;
  }

  const Workload& workload_;
  const WorkloadPlan& plan_;
  const Target& target_;
  const std::optional<Peak>& peak_;
  std::map<Sizes, Timing> timings_;
};

Timing TimeOfRun(const PlannedModel& planned, const Sizes& model_sizes,
                 std::vector<WorkloadTimer>& timers) {
  Timing total;
  for (const Step& step : planned.partition.steps) {
    Sizes sizes;
    for (const auto& [symbol, extent] : step.sizes) sizes[symbol] = extent.Evaluate(model_sizes);
    total.Add(timers[step.workload].At(sizes), step.turns);
  }
  return total;
}

// The sizes of the whole model are those at which a step that had all its symbols would be tuned.
// Where they differ only in what a run computes, they share a row, which has their mean.
std::vector<SizeTimes> TimesBySize(const PlannedModel& planned,
                                   std::vector<WorkloadTimer>& timers) {
  Step whole;
  for (const auto& [name, dimension] : planned.model.dimensions) {
    whole.sizes[name] = Index::Symbol(name);
  }
  const Dimensions own = OwnDimensions(planned.model);
  std::map<Sizes, WeightedSizes> rows;
  const SizeMix& mix = planned.alternatives.mix;
  for (const auto& [model_sizes, weight] :
       mix.empty() ? SizesOfStep(whole, planned.model.dimensions) : mix.runs) {
    rows[SizesAmong(model_sizes, own)][model_sizes] = weight;
  }
  std::vector<SizeTimes> by_size;
  for (const auto& [own_sizes, samples] : rows) {
    SizeTimes& times = by_size.emplace_back(SizeTimes{own_sizes, 0});
    for (const auto& [model_sizes, weight] : samples) times.weight += weight;
    for (const auto& [model_sizes, weight] : samples) {
      times.total.Add(TimeOfRun(planned, model_sizes, timers), weight / times.weight);
    }
  }
  if (by_size.size() == 1) by_size.clear();
  return by_size;
}

void AddToGroup(const std::string& name, int steps, const Timing& timing,
                std::vector<GroupTimes>& groups) {
  auto group = std::ranges::find(groups, name, &GroupTimes::name);
  if (group == groups.end()) group = groups.insert(group, GroupTimes{name});
  group->steps += steps;
  group->total.Add(timing, 1);
}

}  // namespace

std::string ComputedBy(const Schedule& schedule) {
  return Cat(schedule.backend, " ", schedule.implementation);
}

void Timing::Add(const Timing& other, double times) {
  for (double Timing::* member :
       {&Timing::us, &Timing::estimated_us, &Timing::default_us, &Timing::compared_us,
        &Timing::operations, &Timing::byte_operations, &Timing::saved_operations,
        &Timing::peak_us}) {
    this->*member += times * other.*member;
  }
}

ModelTimes TimesOf(const PlannedModel& planned, const std::optional<Peak>& peak) {
  ModelTimes times;
  std::vector<WorkloadTimer> timers;
  for (int i = 0; i < std::ssize(planned.plan.workloads); ++i) {
    const Workload& workload = planned.partition.workloads[i];
    const WorkloadPlan& plan = planned.plan.workloads[i];
    WorkloadTimer& timer = timers.emplace_back(workload, plan, planned.target, peak);
    WorkloadTimes& own = times.workloads.emplace_back(WorkloadTimes{i});
    for (const PlannedPoint& each : plan.points) {
      own.total.Add(own.points.emplace_back(timer.At(each.point.sizes)), each.point.weight);
    }
    times.total.Add(own.total, 1);
    const int steps = plan.points.front().point.count;
    AddToGroup(DescribeWorkload(workload.program).kind, steps, own.total, times.kinds);
    // A workload's variants share a weight layout, and so an implementation.
    AddToGroup(ComputedBy(plan.variants.front().schedule), steps, own.total, times.methods);
  }
  const auto total_us = [](const auto& each) { return each.total.us; };
  std::ranges::stable_sort(times.workloads, std::greater(), total_us);
  std::ranges::stable_sort(times.kinds, std::greater(), total_us);
  std::ranges::stable_sort(times.methods, std::greater(), total_us);
  times.sizes = TimesBySize(planned, timers);
  return times;
}

}  // namespace whet
