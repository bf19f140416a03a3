#include "compiler/schedule/placement.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "compiler/ir/limits.h"
#include "compiler/schedule/ir_queries.h"
#include "proto/status.h"

namespace whet {
namespace {

// The host that all of `consumers` have. Below 0 if there are none, or their hosts differ.
int CommonHost(const std::vector<int>& consumers, const std::vector<int>& hosts) {
  if (consumers.empty()) return -1;
  const int host = hosts[consumers[0]];
  return std::ranges::all_of(consumers, [&](int each) { return hosts[each] == host; }) ? host : -1;
}

bool IsAffine(const Index& index) {
  return std::ranges::all_of(index.terms(), [](const Index::Term& term) {
    return std::ranges::none_of(term.factors, &Atom::has_operands);
  });
}

// Indices with divisions grow fast when one is substituted into another. So a stage may not be
// inlined if, with all earlier ones inlined too, a reader's indices would exceed the limits.
void ForbidUnwieldyInlining(const Program& program, const std::vector<std::vector<int>>& consumers,
                            std::vector<bool>& can_inline) {
  constexpr int kMostTerms = 64;
  std::vector<Stage> stages = program.stages;
  for (size_t producer = 0; producer < stages.size(); ++producer) {
    if (!can_inline[producer]) continue;
    const auto is_irregular = [](const Expr& e) {
      return !std::ranges::all_of(e->indices, IsAffine);
    };
    if (!AnyNode(stages[producer].body, is_irregular)) continue;
    std::vector<Expr> bodies;
    for (const int consumer : consumers[producer]) {
      bodies.push_back(InlineStage(stages[consumer].body, stages[producer]));
      if (HasUnwieldyIndex(bodies.back(), kMostTerms)) can_inline[producer] = false;
    }
    for (size_t i = 0; can_inline[producer] && i < bodies.size(); ++i) {
      stages[consumers[producer][i]].body = bodies[i];
    }
  }
}

}  // namespace

StageGraph::StageGraph(const Program& program, std::vector<Bond> bonds)
    : consumers(program.stages.size()), bonds(std::move(bonds)) {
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
  ForbidUnwieldyInlining(program, consumers, can_inline);
}

absl::StatusOr<std::vector<int>> StageGraph::Hosts(const std::vector<StageSchedule>& stages) const {
  std::vector<int> hosts(stages.size(), -1);
  for (int stage = static_cast<int>(stages.size()) - 1; stage >= 0; --stage) {
    int& host = hosts[stage] = CommonHost(consumers[stage], hosts);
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
  for (const auto& [producer, consumer, together] : bonds) {
    if ((hosts[producer] == hosts[consumer]) == together) continue;
    return BadInput("this implementation computes stages ", producer, " and ", consumer,
                    together ? " in the same tiles" : " in separate steps");
  }
  return hosts;
}

std::vector<StageSchedule> StageGraph::Fused() const {
  std::vector<StageSchedule> stages(consumers.size());
  std::vector<int> hosts(consumers.size());
  for (int stage = static_cast<int>(stages.size()) - 1; stage >= 0; --stage) {
    const int host = CommonHost(consumers[stage], hosts);
    const bool apart =
        is_output[stage] || host < 0 ||
        std::ranges::any_of(
            bonds, [&](const Bond& bond) { return bond.producer == stage && !bond.together; });
    hosts[stage] = apart ? stage : host;
    stages[stage].placement = apart ? Placement::kOwn : Placement::kInside;
  }
  return stages;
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
