#include "compiler/graph/planning/fragments.h"

#include <algorithm>
#include <optional>
#include <set>

#include "compiler/graph/concatenation.h"
#include "compiler/graph/passes/inline.h"
#include "compiler/graph/planning/group.h"
#include "compiler/schedule/contraction.h"

namespace whet {
namespace {

constexpr size_t kMostCutsTried = 12;

// Element-wise stages take the concatenation in. For any other it becomes a stage of the workload.
std::optional<std::vector<Stage>> Gathering(std::vector<Stage> stages, const StagesByName& joins,
                                            const SymbolRanges& ranges) {
  std::vector<Stage> gathered;
  NameSet added;
  bool changed = false;
  for (Stage& stage : stages) {
    for (const Expr& read : Reads(stage.body)) {
      const auto join = joins.find(read->tensor.name);
      if (join == joins.end() || added.contains(join->first)) continue;
      changed = true;
      std::optional<Stage> inlined;
      if (!ReductionOf(stage.body) && CountIrregularReads(stage.body) == 0 &&
          ReadsEachOnce(stage, join->first)) {
        inlined = TryInline(stage, {join->second}, ranges);
      }
      if (inlined) {
        stage = *std::move(inlined);
      } else {
        gathered.push_back(*join->second);
        added.insert(join->first);
      }
    }
    gathered.push_back(std::move(stage));
  }
  return changed ? std::optional(std::move(gathered)) : std::nullopt;
}

// The parts of the stage's body that hold its reduction, the largest first.
std::vector<Expr> CutsOf(const Stage& stage) {
  const NodeSet reducing = NodesOverReductions(stage.body);
  std::vector<Expr> cuts;
  Visit(stage.body, [&](const Expr& node) {
    if (reducing.contains(node.get()) && node.get() != stage.body.get()) cuts.push_back(node);
  });
  // A library takes a few steps of an epilogue at most.
  if (cuts.size() > kMostCutsTried) cuts.erase(cuts.begin() + kMostCutsTried, cuts.end());
  std::ranges::reverse(cuts);
  return cuts;
}

// Nothing unless the rest of the body sees the reduction only through `cut`.
std::optional<std::pair<Stage, Stage>> CutAt(const Stage& stage, const Expr& cut,
                                             const std::string& name, const SymbolRanges& ranges) {
  const std::set<Var> axes(stage.axes.begin(), stage.axes.end());
  if (!std::ranges::includes(axes, FreeVars(cut))) return std::nullopt;
  Stage head = StageOver(name, stage.axes, cut);
  Stage tail = stage;
  tail.body =
      ReplaceNode(stage.body, cut, Read(head.tensor, {stage.axes.begin(), stage.axes.end()}));
  if (ReductionOf(tail.body) || !IsVerifiable(head, ranges)) return std::nullopt;
  return std::pair(std::move(head), std::move(tail));
}

void AddCuts(const Fragment& whole, const SymbolRanges& ranges,
             const std::vector<std::function<bool(const Stage&)>>& takes, FreshNames& names,
             std::vector<Fragment>& fragments) {
  const Stage& stage = whole.stages[0];
  std::set<const ExprNode*> made;
  for (const auto& accepts : takes) {
    if (accepts(stage)) continue;
    const std::string name = names.Next("head");
    for (const Expr& cut : CutsOf(stage)) {
      const auto halves = CutAt(stage, cut, name, ranges);
      if (!halves || !accepts(halves->first)) continue;
      if (made.insert(cut.get()).second) {
        fragments.push_back({Fragment::Kind::kHead, {halves->first}, whole.position, whole.group});
        fragments.push_back({Fragment::Kind::kTail, {halves->second}, whole.position, whole.group});
      }
      break;
    }
  }
}

}  // namespace

std::vector<Fragment> FindFragments(const Program& graph, const SymbolRanges& ranges,
                                    const std::vector<std::function<bool(const Stage&)>>& takes,
                                    FreshNames& names) {
  std::vector<Fragment> fragments;
  std::vector<int> group_of(graph.stages.size());
  std::set<std::vector<int>> seen;
  for (const Grain grain : {Grain::kCoarse, Grain::kFine}) {
    for (const std::vector<int>& members : GroupStages(graph, grain)) {
      if (!seen.insert(members).second) continue;
      Fragment fragment{grain == Grain::kCoarse ? Fragment::Kind::kGroup : Fragment::Kind::kSplit};
      for (const int position : members) {
        if (grain == Grain::kCoarse) group_of[position] = static_cast<int>(fragments.size());
        fragment.stages.push_back(graph.stages[position]);
      }
      fragment.position = members.back();
      fragment.group = group_of[members.back()];
      fragments.push_back(std::move(fragment));
    }
  }

  const NameSet given = GivenTensors(graph);
  StagesByName joins;
  for (const Stage& stage : graph.stages) {
    if (JoinsComputedTensors(stage, given)) joins.emplace(stage.tensor.name, &stage);
  }
  std::vector<Fragment> derived;
  for (const Fragment& fragment : fragments) {
    if (auto stages = joins.empty() ? std::nullopt : Gathering(fragment.stages, joins, ranges)) {
      derived.push_back(
          {Fragment::Kind::kGathering, *std::move(stages), fragment.position, fragment.group});
    }
    if (fragment.stages.size() == 1 && ReductionOf(fragment.stages[0].body)) {
      AddCuts(fragment, ranges, takes, names, derived);
    }
  }
  std::ranges::move(derived, std::back_inserter(fragments));
  return fragments;
}

}  // namespace whet
