#include "compiler/graph/passes/optimize.h"

#include <algorithm>
#include <utility>

#include "compiler/graph/analysis.h"
#include "compiler/graph/passes/absorb_views.h"
#include "compiler/graph/passes/deduplicate.h"
#include "compiler/graph/passes/defer_scales.h"
#include "compiler/graph/passes/fold_scales.h"
#include "compiler/graph/passes/fuse.h"
#include "compiler/graph/passes/hoist_constants.h"
#include "compiler/graph/passes/layout.h"
#include "compiler/graph/passes/pool_first.h"
#include "compiler/graph/passes/simplify.h"
#include "compiler/graph/passes/split_reductions.h"

namespace whet {

Program OptimizeGraph(Program graph, const SymbolRanges& ranges) {
  graph = Simplify(std::move(graph));
  graph = SplitReductions(std::move(graph));
  graph = AbsorbViews(std::move(graph), ranges);
  // Stages that read one tensor through different views have only now become equal. Fusion counts
  // readers, so it comes after.
  graph = Deduplicate(std::move(graph));
  graph = PoolFirst(std::move(graph));
  graph = Fuse(std::move(graph), ranges);
  graph = DeferScales(std::move(graph), ranges);
  // Scales fold once they are in one stage with their contraction.
  graph = FoldScales(std::move(graph));
  graph = HoistConstants(std::move(graph));
  graph = Deduplicate(std::move(graph));
  // Last, when the tensors that are left are the ones that will be stored.
  return ChooseLayouts(std::move(graph));
}

Program PrepackOf(const Program& graph) {
  const NameSet constants = ConstantTensors(graph);
  auto readers = ReadersOf(graph);
  Program prepack;
  for (const Operand& operand : graph.operands) {
    if (operand.constant) prepack.operands.push_back(operand);
  }
  for (const Stage& stage : graph.stages) {
    const std::string& name = stage.tensor.name;
    if (!constants.contains(name)) continue;
    prepack.stages.push_back(stage);
    const auto runs = [&](int i) { return !constants.contains(graph.stages[i].tensor.name); };
    if (std::ranges::any_of(readers[name], runs)) prepack.outputs.push_back(name);
  }
  return prepack;
}

}  // namespace whet
