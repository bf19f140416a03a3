#include "compiler/graph/partition.h"

#include <algorithm>
#include <utility>

#include "compiler/graph/absorb_views.h"
#include "compiler/graph/analysis.h"
#include "compiler/graph/canonical.h"
#include "compiler/graph/deduplicate.h"
#include "compiler/graph/defer_scales.h"
#include "compiler/graph/describe.h"
#include "compiler/graph/fold_scales.h"
#include "compiler/graph/fuse.h"
#include "compiler/graph/group.h"
#include "compiler/graph/hoist_constants.h"
#include "compiler/graph/layout.h"
#include "compiler/graph/pool_first.h"
#include "compiler/graph/simplify.h"
#include "compiler/graph/split_reductions.h"
#include "compiler/graph/value_ranges.h"
#include "compiler/ir/text.h"
#include "compiler/ir/verify.h"
#include "proto/status.h"

namespace whet {
namespace {

Program Optimize(Program graph, const SymbolRanges& ranges) {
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

Program PrepackOf(const Program& graph, const NameSet& constants) {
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

Program ProgramOfGroup(const Program& graph, const std::vector<int>& group,
                       const NameSet& constants, const ValueRanges& values) {
  Program program;
  NameSet known;
  for (const int position : group) {
    const Stage& stage = graph.stages[position];
    for (const Expr& read : Reads(stage.body)) {
      const std::string& name = read->tensor.name;
      if (!known.insert(name).second) continue;
      Operand& operand = program.operands.emplace_back(read->tensor, constants.contains(name));
      if (const auto found = values.find(name); found != values.end()) {
        operand.values = found->second;
      }
    }
    known.insert(stage.tensor.name);
    program.stages.push_back(stage);
  }
  program.outputs = {program.stages.back().tensor.name};
  return RequirePositiveOperands(std::move(program));
}

}  // namespace

absl::StatusOr<Partition> PartitionGraph(const Program& graph, const Dimensions& dimensions) {
  SymbolRanges ranges;
  for (const auto& [name, dimension] : dimensions) ranges.emplace(name, dimension.range);
  for (const std::string& symbol : Symbols(graph)) {
    if (!ranges.contains(symbol)) return BadInput("the dimension ", symbol, " has no range");
  }
  for (const Operand& operand : graph.operands) {
    if (operand.constant && !std::ranges::all_of(operand.tensor.shape, &Extent::is_constant)) {
      return BadInput("the size of the constant ", operand.tensor.name,
                      " varies at run time; give its dimensions one size each with --dim");
    }
  }
  WHET_RETURN_IF_ERROR(Verify(graph, ranges));

  const Program optimized = Optimize(graph, ranges);
  const NameSet constants = ConstantTensors(optimized);
  const ValueRanges values = KnownValueRanges(optimized);
  Partition partition{.prepack = PrepackOf(optimized, constants)};
  absl::flat_hash_map<std::string, int> by_key;
  for (const std::vector<int>& group : GroupStages(optimized)) {
    if (ElementCount(optimized.stages[group.back()].tensor.shape) == 0) continue;
    CanonicalForm form = Canonicalize(ProgramOfGroup(optimized, group, constants, values), ranges);
    const auto [entry, is_new] = by_key.try_emplace(ToString(form.program), by_key.size());
    if (is_new) {
      partition.workloads.push_back(
          {form.program, entry->first, FamilyOf(form.program), LabelOf(form.program)});
    }
    partition.steps.push_back({entry->second, std::move(form.tensors), std::move(form.sizes)});
  }
  return partition;
}

}  // namespace whet
