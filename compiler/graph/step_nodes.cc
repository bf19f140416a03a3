#include "compiler/graph/step_nodes.h"

#include <algorithm>
#include <optional>
#include <set>

#include "absl/strings/str_join.h"
#include "compiler/graph/analysis.h"
#include "compiler/schedule/contraction.h"

namespace whet {
namespace {

using StagePositions = absl::flat_hash_map<std::string, int>;

// A pass names a new tensor by adding "_" and a suffix to the name of the one that it serves.
std::optional<int> StageBehind(std::string tensor, const StagePositions& positions) {
  while (!positions.contains(tensor)) {
    const size_t suffix = tensor.rfind('_');
    if (suffix == std::string::npos) return std::nullopt;
    tensor.resize(suffix);
  }
  return positions.at(tensor);
}

// `last`, and the stages before it as far back as those that are `stored`.
std::set<int> StagesEndingIn(int last, const Program& program, const StagePositions& positions,
                             const std::vector<bool>& stored) {
  // Views may be absorbed by any number of readers, and a profile has no room for more.
  constexpr size_t kMostStages = 256;
  std::set<int> found = {last};
  std::vector<int> pending = {last};
  while (!pending.empty() && found.size() < kMostStages) {
    const Stage& stage = program.stages[pending.back()];
    pending.pop_back();
    for (const Expr& read : Reads(stage.body)) {
      const auto source = positions.find(read->tensor.name);
      if (source == positions.end() || stored[source->second]) continue;
      if (found.insert(source->second).second) pending.push_back(source->second);
    }
  }
  return found;
}

}  // namespace

std::vector<std::string> NodesOfSteps(const Model& model, const Partition& partition) {
  const Program& program = model.program;
  const NameSet constants = ConstantTensors(program);
  StagePositions positions;
  std::vector<bool> stored;
  for (const Stage& stage : program.stages) {
    positions.emplace(stage.tensor.name, stored.size());
    stored.push_back(constants.contains(stage.tensor.name));
  }
  std::vector<std::optional<int>> results;
  for (const Step& step : partition.steps) {
    const std::string& own = partition.workloads[step.workload].program.outputs.front();
    const std::optional<int> result = StageBehind(step.tensors.at(own), positions);
    if (result) stored[*result] = true;
    results.push_back(result);
  }

  std::vector<std::string> texts;
  for (const std::optional<int>& result : results) {
    std::vector<std::string> nodes;
    NameSet listed;
    const std::set<int> found =
        result ? StagesEndingIn(*result, program, positions, stored) : std::set<int>();
    std::vector<int> stages(found.begin(), found.end());
    std::ranges::stable_partition(
        stages, [&](int stage) { return MainReduction(program.stages[stage].body).has_value(); });
    for (const int stage : stages) {
      const auto node = model.nodes.find(program.stages[stage].tensor.name);
      if (node != model.nodes.end() && listed.insert(node->second).second) {
        nodes.push_back(node->second);
      }
    }
    texts.push_back(absl::StrJoin(nodes, "\n"));
  }
  return texts;
}

}  // namespace whet
