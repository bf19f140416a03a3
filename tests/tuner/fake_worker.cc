#include "tests/tuner/fake_worker.h"

#include <cmath>

#include "compiler/graph/partition.h"
#include "compiler/ir/text/text.h"
#include "tests/status_matchers.h"

namespace whet {

double SyntheticCostUs(const Space& space, const Schedule& schedule) {
  const auto distance = [](int value, double best) { return std::abs(std::log2(value / best)); };
  double cost = 1e6 * space.Estimate(schedule);
  for (const StageSchedule& stage : schedule.stages) {
    cost *= 1 + 0.1 * distance(stage.unroll, 8);
    if (stage.registers.size() > 1) cost *= 1 + 0.6 * distance(stage.registers.back(), 1);
    if (!stage.registers.empty()) cost *= 1 + 0.2 * distance(stage.registers.front(), 16);
  }
  return cost;
}

v1::JobSpec MakeJob(const std::string& graph, int64_t trials) {
  v1::JobSpec spec;
  spec.set_graph(graph);
  spec.set_target(ValueOf(ParseTarget("x86-64-v4")).ToString());
  spec.set_trial_limit(trials);
  spec.set_key_version(kKeyVersion);
  return spec;
}

FakeWorker::FakeWorker(const std::string& name, const std::string& machine, int cores) {
  description_.set_name(name);
  description_.set_machine(ValueOf(ParseTarget(machine, cores)).ToString());
  description_.set_generator_version(kGeneratorVersion);
}

double FakeWorker::CostUs(const std::string& workload, const Sizes& sizes,
                          const std::string& schedule) {
  const auto key = std::pair(workload, sizes);
  if (!spaces_.contains(key)) {
    spaces_.emplace(
        key, Space(ValueOf(ParseProgram(workload)), sizes, ValueOf(ParseTarget("x86-64-v4"))));
  }
  return SyntheticCostUs(spaces_.at(key), ValueOf(ParseSchedule(schedule)));
}

v1::Measurement FakeWorker::MeasureModel(const v1::ModelRound& round, int model) {
  v1::Measurement measurement;
  measurement.set_outcome(v1::Measurement::OK);
  measurement.set_fully_checked(true);
  double total_us = 0;
  for (const v1::ModelRound::Step& step : round.models(model).steps()) {
    const Sizes sizes(step.sizes().begin(), step.sizes().end());
    const double us = slowdown * CostUs(round.workloads(step.workload()), sizes, step.schedule());
    measurement.add_step_us(us);
    total_us += us;
  }
  measurement.add_samples_us(total_us);
  return measurement;
}

v1::Results FakeWorker::Measure(const v1::Lease& lease) {
  v1::Results results;
  results.set_lease(lease.id());
  results.set_calibration_us(calibration_us());
  if (lease.has_models()) {
    *results.mutable_incumbent() = MeasureModel(lease.models(), 0);
    for (int i = 1; i < lease.models().models_size(); ++i) {
      *results.add_candidates() = MeasureModel(lease.models(), i);
      results.mutable_candidates(i - 1)->add_incumbent_samples_us(
          results.incumbent().samples_us(0));
    }
    return results;
  }
  const Sizes sizes(lease.sizes().begin(), lease.sizes().end());
  const auto measure = [&](const std::string& schedule) {
    v1::Measurement measurement;
    measurement.set_outcome(v1::Measurement::OK);
    measurement.set_fully_checked(lease.confirm());
    measurement.add_samples_us(slowdown * CostUs(lease.workload(), sizes, schedule));
    measurement.add_incumbent_samples_us(slowdown *
                                         CostUs(lease.workload(), sizes, lease.incumbent()));
    if (tamper) tamper(lease, schedule, measurement);
    return measurement;
  };
  *results.mutable_incumbent() = measure(lease.incumbent());
  for (const std::string& candidate : lease.candidates()) {
    *results.add_candidates() = measure(candidate);
  }
  return results;
}

}  // namespace whet
