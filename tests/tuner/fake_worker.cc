#include "tests/tuner/fake_worker.h"

#include <cmath>

#include "compiler/graph/partition.h"
#include "compiler/ir/text.h"
#include "tests/status_matchers.h"

namespace whet {

double SyntheticCostUs(const Space& space, const Schedule& schedule) {
  const auto distance = [](int value, double best) { return std::abs(std::log2(value / best)); };
  double cost = 1e6 * space.Estimate(schedule);
  for (const StageSchedule& stage : schedule.stages) {
    cost *= 1 + 0.1 * distance(stage.unroll, 8);
    if (stage.registers.size() > 1) cost *= 1 + 0.3 * distance(stage.registers.back(), 1);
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

v1::Results FakeWorker::Measure(const v1::Lease& lease) {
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
  v1::Results results;
  results.set_lease(lease.id());
  results.set_calibration_us(10 * slowdown);
  *results.mutable_incumbent() = measure(lease.incumbent());
  for (const std::string& candidate : lease.candidates()) {
    *results.add_candidates() = measure(candidate);
  }
  return results;
}

}  // namespace whet
