#include "compiler/schedule/placement.h"

#include <algorithm>
#include <set>

#include "absl/container/flat_hash_map.h"
#include "proto/status.h"

namespace whet {

StageGraph::StageGraph(const Program& program) : consumers(program.stages.size()) {
  // Inlining copies a stage once per read, so chains of inlined stages must not multiply.
  constexpr int kMostInlinedNodes = 256;
  absl::flat_hash_map<std::string, int> positions;
  std::vector<int> nodes_if_inlined;
  for (const Stage& stage : program.stages) {
    const int position = static_cast<int>(positions.size());
    int nodes = 0;
    bool plain = true;
    Visit(stage.body, [&](const Expr& node) {
      ++nodes;
      plain = plain && node->vars.empty();
      const auto producer = positions.find(node->tensor.name);
      if (node->op != Op::kRead || producer == positions.end()) return;
      if (can_inline[producer->second]) nodes += nodes_if_inlined[producer->second];
      std::vector<int>& readers = consumers[producer->second];
      if (readers.empty() || readers.back() != position) readers.push_back(position);
    });
    positions[stage.tensor.name] = position;
    nodes_if_inlined.push_back(nodes);
    is_output.push_back(program.IsOutput(stage.tensor.name));
    can_inline.push_back(plain && !is_output.back() && nodes <= kMostInlinedNodes);
  }
}

absl::StatusOr<std::vector<int>> StageGraph::Hosts(const std::vector<StageSchedule>& stages) const {
  constexpr int kSeveral = -2;
  std::vector<int> hosts(stages.size(), -1);
  for (int stage = static_cast<int>(stages.size()) - 1; stage >= 0; --stage) {
    int& host = hosts[stage];
    for (const int consumer : consumers[stage]) {
      host = host == -1 || host == hosts[consumer] ? hosts[consumer] : kSeveral;
    }
    const Placement placement = stages[stage].placement;
    if (placement == Placement::kOwn) host = stage;
    if (placement == Placement::kInline && !can_inline[stage]) {
      return BadInput("stage ", stage, " cannot be inlined");
    }
    if (placement == Placement::kInside && (is_output[stage] || host < 0)) {
      return BadInput("stage ", stage, " is needed outside the tiles of any one stage");
    }
  }
  for (size_t stage = 0; stage < stages.size(); ++stage) {
    if (stages[stage].placement == Placement::kInline) hosts[stage] = -1;
  }
  return hosts;
}

Program InlinePlaced(Program program, const std::vector<StageSchedule>& stages) {
  for (size_t producer = 0; producer < stages.size(); ++producer) {
    if (stages[producer].placement != Placement::kInline) continue;
    for (size_t consumer = producer + 1; consumer < stages.size(); ++consumer) {
      Expr& body = program.stages[consumer].body;
      body = InlineStage(body, program.stages[producer]);
    }
  }
  return program;
}

}  // namespace whet
