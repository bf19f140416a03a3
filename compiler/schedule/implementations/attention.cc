// Attention as separate steps, or fused by blocks of rows.
//
// Fused, the scores of a block of queries are made, normalised and used while they are in cache,
// and the threads meet once. The price is that all keys and values are read, and perhaps packed,
// for each block. Separate steps can win where there are too few rows to share among the threads,
// as in decoding one token.
//
// Both forms have the same stages and differ in where the scores may be placed, so between them
// they have every schedule of those stages, and none twice.

#include "compiler/schedule/contraction.h"
#include "compiler/schedule/implementations/implementation.h"

namespace whet {
namespace {

// Whether the stage sums the products of two tensors.
bool Contracts(const Stage& stage) {
  const std::optional<Expr> sum = MainReduction(stage.body);
  if (!sum || !IsSumOfProducts(*sum)) return false;
  const std::vector<Expr>& factors = (*sum)->operands[0]->operands;
  return factors[0].get() != factors[1].get() && Contains(factors[0], Op::kRead) &&
         Contains(factors[1], Op::kRead);
}

// The first contraction that reads the stage `scores` through a softmax: that is, through an
// exponential and a statistic of rows, and no other contraction.
std::optional<int> WeightedSumOf(const Program& program, const StageGraph& graph, int scores) {
  struct Path {
    bool exponential = false;
    bool statistic = false;
  };
  std::map<int, Path> reached = {{scores, {}}};
  // Consumers come later in the map, so the loop gets to them.
  for (auto& [position, path] : reached) {
    const Stage& stage = program.stages[position];
    path.exponential = path.exponential || Contains(stage.body, Op::kExp);
    if (position != scores && Contracts(stage)) {
      if (path.exponential && path.statistic) return position;
      continue;
    }
    path.statistic = path.statistic || (position != scores && MainReduction(stage.body));
    for (const int consumer : graph.consumers[position]) {
      Path& onward = reached[consumer];
      onward = {onward.exponential || path.exponential, onward.statistic || path.statistic};
    }
  }
  return std::nullopt;
}

// With a bond from the scores to the weighted sum of each attention that can be fused.
Rewritten WithAttentionBonds(const Program& workload, bool together) {
  Rewritten result{RemoveDeadStages(workload)};
  const Program& program = result.program;
  constexpr size_t kFewestStages = 3;
  if (program.stages.size() < kFewestStages) return result;
  const StageGraph graph(program);
  const std::vector<int> hosts = *graph.Hosts(graph.Fused());
  for (int scores = 0; scores < std::ssize(program.stages); ++scores) {
    if (!Contracts(program.stages[scores])) continue;
    const std::optional<int> sum = WeightedSumOf(program, graph, scores);
    if (sum && hosts[scores] == hosts[*sum]) result.bonds.push_back({scores, *sum, together});
  }
  return result;
}

}  // namespace

std::optional<Rewritten> SeparateSteps(const Program& workload) {
  return WithAttentionBonds(workload, false);
}

std::optional<Rewritten> FusedAttention(const Program& workload) {
  Rewritten result = WithAttentionBonds(workload, true);
  return result.bonds.empty() ? std::nullopt : std::optional(std::move(result));
}

}  // namespace whet
