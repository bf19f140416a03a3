#include "compiler/graph/passes/pool_first.h"

#include <algorithm>

#include "compiler/graph/analysis.h"
#include "compiler/graph/passes/split_reductions.h"

namespace whet {
namespace {

// Rewrites sum(w, sum(k, x * weight)) as sum(k, sum(w, x) * weight), if no weight depends on w.
Expr SumBeforeWeighting(const Expr& pool, const Stage& layer, const NameSet& constants) {
  const Expr& term = pool->operands[0];
  if (term->op != Op::kRead || term->tensor.name != layer.tensor.name) return pool;
  const Expr element = ElementAt(layer, term->indices);
  const std::vector<Expr>& factors = element->operands[0]->operands;
  const int side = IsConstant(factors[0], constants) ? 0 : 1;
  const std::set<Var> used = FreeVars(factors[side]);
  if (CountIrregularReads(element) > 0 ||
      std::ranges::any_of(pool->vars, [&](const Var& var) { return used.contains(var); })) {
    return pool;
  }
  return Reduce(Op::kSum, element->vars,
                Reduce(Op::kSum, pool->vars, factors[1 - side]) * factors[side]);
}

// Whether summing the layer's input, and weighting the sums, reads much less than summing its
// result.
bool PaysBesideLayer(const Stage& layer, const StageInfo& info, const Stage& pool) {
  const double depth = NominalCount(ExtentsOf(info.depth));
  const double elements = NominalCount(layer.tensor.shape);
  const double pixels = elements / NominalCount(ExtentsOf(info.channels));
  return 2 * depth * (pixels + NominalCount(pool.tensor.shape)) < elements;
}

}  // namespace

Program PoolFirst(Program program) {
  const NameSet constants = ConstantTensors(program);
  const NameSet outputs(program.outputs.begin(), program.outputs.end());
  auto readers = ReadersOf(program);
  const std::vector<bool> small = SmallStages(program);
  for (const Stage& layer : program.stages) {
    const std::string& name = layer.tensor.name;
    if (layer.body->op != Op::kSum || !IsFloat(layer.tensor.type)) continue;
    const StageInfo info = AnalyzeStage(layer, constants);
    if (!info.is_pointwise() || ReductionOf(layer.body->operands[0]).has_value()) continue;
    const bool stays = outputs.contains(name) || readers[name].size() > 1;
    for (const int position : readers[name]) {
      Stage& reader = program.stages[position];
      if (!small[position] || !ReadsInReduction(reader.body, name) ||
          !ReadsEachOnce(reader, name) || (stays && !PaysBesideLayer(layer, info, reader))) {
        continue;
      }
      reader.body = Rewrite(reader.body, [&](const Expr& node) {
        return node->op == Op::kSum ? SumBeforeWeighting(node, layer, constants) : node;
      });
    }
  }
  return SplitReductions(RemoveDeadStages(std::move(program)));
}

}  // namespace whet
