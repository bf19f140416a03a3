#include "measure/rounds/model_data.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "measure/judge/impose_facts.h"

namespace whet {
namespace {

// The TypicalSize of inputs for which a Demand's values need no correction.
constexpr double kUsualInputSize = 1.5;
constexpr double kMostCorrection = 1e4;

Demand BothDemands(const Demand& a, const Demand& b) {
  if (a.binding != b.binding) return a.binding ? a : b;
  if (!a.binding) return a.terms >= b.terms ? a : b;
  const Operand::Values common = {std::max(a.values.lowest, b.values.lowest),
                                  std::min(a.values.highest, b.values.highest)};
  return common.lowest <= common.highest ? Demand{common, /*binding=*/true} : a;
}

}  // namespace

ModelData::ModelData(std::span<const ModelSteps> models, Flavour flavour) {
  std::map<const SizedWorkload*, Demands> by_workload;
  for (const ModelSteps& model : models) {
    for (const ModelStep& step : model.steps) {
      const auto [demands, is_new] = by_workload.try_emplace(step.workload.get());
      if (is_new) demands->second = DemandsOf(step.workload->sized, flavour);
      for (const Operand& operand : step.workload->sized.operands) {
        const std::string& name = step.tensors.at(operand.tensor.name);
        if (!model.tensors.at(name).given()) continue;
        Demand demand = demands->second.at(operand.tensor.name);
        // Such an input is usually a mask, which a later step multiplies by something huge.
        const Type type = operand.tensor.type;
        if (!demand.binding && !operand.constant && IsInteger(type) && ByteSize(type) > 1) {
          demand.values = {0, std::min(demand.values.highest, 1.0)};
        }
        Given& known = givens_.try_emplace(name, Given{demand}).first->second;
        known.demand = BothDemands(known.demand, demand);
        if (operand.exact_in || operand.mostly_small) known.facts = operand;
      }
    }
  }
}

void ModelData::FixScales(const ModelStep& step, double input_size) {
  std::vector<Operand::Values*> weights;
  for (const auto& [own_name, name] : step.tensors) {
    const auto given = givens_.find(name);
    if (given == givens_.end() || std::exchange(given->second.fixed, true)) continue;
    Demand& demand = given->second.demand;
    if (!demand.binding && demand.terms > 0) weights.push_back(&demand.values);
  }
  if (input_size == 0) return;
  const double correction =
      std::clamp(kUsualInputSize / input_size, 1 / kMostCorrection, kMostCorrection);
  for (Operand::Values* values : weights) {
    // The step may apply its weights one after the other.
    const double share = std::pow(correction, 1.0 / static_cast<double>(weights.size()));
    *values = {values->lowest * share, values->highest * share};
  }
}

void ModelData::Fill(const std::string& name, Array& array) const {
  FillRandomly(array, givens_.at(name).demand.values, std::hash<std::string>()(name));
  ImposeFacts(givens_.at(name).facts, array);
}

}  // namespace whet
