#include "compiler/graph/passes/optimize.h"

#include <utility>

#include "compiler/graph/passes/absorb_views.h"
#include "compiler/graph/passes/deduplicate.h"
#include "compiler/graph/passes/defer_scales.h"
#include "compiler/graph/passes/fold_literals.h"
#include "compiler/graph/passes/fold_scales.h"
#include "compiler/graph/passes/fuse.h"
#include "compiler/graph/passes/hoist_constants.h"
#include "compiler/graph/passes/layout.h"
#include "compiler/graph/passes/pool_first.h"
#include "compiler/graph/passes/simplify.h"
#include "compiler/graph/passes/split_reductions.h"
#include "compiler/graph/passes/tabulate_one_hot.h"
#include "compiler/graph/passes/upsample_last.h"

namespace whet {

Program OptimizeGraph(Program graph, const SymbolRanges& ranges, const PassObserver& observer) {
  const auto run = [&](const char* name, const auto& pass, const auto&... arguments) {
    graph = pass(std::move(graph), arguments...);
    if (observer) observer(name, graph);
  };
  run("simplify", Simplify);
  run("split_reductions", SplitReductions);
  run("absorb_views", AbsorbViews, ranges);
  // Stages that read one tensor through different views have only now become equal. Fusion counts
  // readers, so it comes after.
  run("deduplicate", Deduplicate);
  run("pool_first", PoolFirst);
  run("upsample_last", UpsampleLast, ranges);
  run("fuse", Fuse, ranges);
  // A table takes in the epilogue that fusion has given its sum.
  run("tabulate_one_hot", TabulateOneHot, ranges);
  run("defer_scales", DeferScales, ranges);
  // Scales fold once they are in one stage with their contraction.
  run("fold_literals", FoldLiterals);
  run("fold_scales", FoldScales);
  run("hoist_constants", HoistConstants);
  run("deduplicate", Deduplicate);
  // Last, when the tensors that are left are the ones that will be stored.
  run("choose_layouts", ChooseLayouts);
  return graph;
}

}  // namespace whet
