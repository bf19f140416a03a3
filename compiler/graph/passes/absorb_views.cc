#include "compiler/graph/passes/absorb_views.h"

#include <algorithm>

#include "compiler/graph/analysis.h"
#include "compiler/graph/concatenation.h"
#include "compiler/graph/edit.h"
#include "compiler/graph/passes/fold_indices.h"
#include "compiler/graph/passes/inline.h"

namespace whet {
namespace {

constexpr int kMaxViewCost = 6;
// Views that cannot all be absorbed at once are tried one by one, if they are this few.
constexpr int kMaxSeparateTries = 8;

bool IsPlainElement(const Expr& expr) {
  const Op op = Unwidened(expr)->op;
  return op == Op::kRead || op == Op::kLiteral;
}

// One tensor with a value around it.
bool IsPaddedElement(const Expr& expr) {
  if (expr->op != Op::kWhen) return IsPlainElement(expr);
  const Expr& fill = expr->operands[1];
  return IsPlainElement(fill) && FreeVars(fill).empty() && IsPaddedElement(expr->operands[0]);
}

bool OnlyChooses(const Expr& expr) {
  return !AnyNode(expr, [](const Expr& e) { return e->op != Op::kWhen && !IsPlainElement(e); });
}

bool IsPlainView(const Stage& stage, bool constant) {
  const Expr& body = stage.body;
  if (ReductionOf(body) || NodeCount(body) > kMaxFusedNodes) return false;
  const bool cheap = ArithmeticCost(body) <= kMaxViewCost;
  if (cheap && Reads(body).empty()) return true;
  if (!constant) return IsPaddedElement(body);
  // Padding, joining and shuffling constants is work for prepack.
  return (IsPlainElement(body) && std::ranges::none_of(Reads(body), HasIrregularAddress)) ||
         (cheap && !Contains(body, Op::kWhen) && Inflates(body, stage.tensor.shape));
}

Stage Absorb(Stage stage, const StagesByName& known, const SymbolRanges& ranges) {
  std::vector<const Stage*> views;
  NameSet seen;
  for (const Expr& read : Reads(stage.body)) {
    const auto view = known.find(read->tensor.name);
    if (view != known.end() && seen.insert(view->first).second) views.push_back(view->second);
  }
  if (views.empty()) return stage;
  if (auto all = TryInline(stage, views, ranges)) return *std::move(all);
  if (views.size() == 1 || views.size() > kMaxSeparateTries) return stage;
  for (const Stage* view : views) {
    if (auto one = TryInline(stage, {view}, ranges)) stage = *std::move(one);
  }
  return stage;
}

// Gives one element to each axis along which the stage only repeats itself.
Stage WithoutRepetition(const Stage& stage, const SymbolRanges& ranges) {
  const std::set<Var> used = FreeVars(stage.body);
  LoopChange change;
  bool may_be_empty = false;
  for (const Var& axis : stage.axes) {
    if (used.contains(axis) || IsUnit(axis) || axis.extent() == 0) continue;
    const bool has_element = ProveNonNegative(axis.extent() - 1, ranges);
    // A lookup could fail in a run that never needed it.
    if (!has_element && Contains(stage.body, Op::kLookup)) continue;
    may_be_empty = may_be_empty || !has_element;
    change.Replace(axis, {Var(axis.name(), 1)}, 0);
  }
  Stage shrunk = ChangeLoops(stage, change);
  return may_be_empty && !IsVerifiable(shrunk, ranges) ? stage : shrunk;
}

Program AbsorbPlainViews(Program program, const SymbolRanges& ranges) {
  const NameSet constants = ConstantTensors(program);
  const NameSet outputs(program.outputs.begin(), program.outputs.end());
  absl::flat_hash_map<std::string, Tensor> shrunk;
  StagesByName views;
  for (Stage& stage : program.stages) {
    stage.body = ReplaceReads(stage.body, [&](const Expr& read) {
      const auto small = shrunk.find(read->tensor.name);
      if (small == shrunk.end()) return read;
      std::vector<Index> indices = read->indices;
      for (size_t d = 0; d < indices.size(); ++d) {
        if (small->second.shape[d] == 1) indices[d] = 0;
      }
      return Read(small->second, std::move(indices));
    });
    stage = Absorb(std::move(stage), views, ranges);
    const Stage folded{stage.tensor, stage.axes, FoldIndexValues(stage.body, ranges)};
    if (folded.body.get() != stage.body.get() && IsVerifiable(folded, ranges)) stage = folded;
    const Tensor tensor = stage.tensor;
    if (outputs.contains(tensor.name)) continue;
    stage = WithoutRepetition(stage, ranges);
    if (stage.tensor != tensor) shrunk.emplace(tensor.name, stage.tensor);
    if (IsPlainView(stage, constants.contains(tensor.name))) views.emplace(tensor.name, &stage);
  }
  return RemoveDeadStages(std::move(program));
}

// A concatenation that a reduction reads is copied anyway, and then all its readers may as well
// read the copy. Under a division its guards would cut across vectors.
Program AbsorbConcatenations(Program program, const SymbolRanges& ranges) {
  const NameSet constants = ConstantTensors(program);
  const NameSet outputs(program.outputs.begin(), program.outputs.end());
  const NameSet given = GivenTensors(program);
  auto readers = ReadersOf(program);
  std::vector<bool> simple;
  for (const Stage& stage : program.stages) {
    simple.push_back(!ReductionOf(stage.body) && CountIrregularReads(stage.body) == 0 &&
                     NodeCount(stage.body) <= kMaxFusedNodes);
  }
  StagesByName views;
  StagesByName joins;
  for (size_t i = 0; i < program.stages.size(); ++i) {
    Stage& stage = program.stages[i];
    // Concatenations of concatenations become one, so that no part lies in another part.
    if (JoinsComputedTensors(stage, given)) {
      Stage flat = Absorb(stage, joins, ranges);
      if (JoinsComputedTensors(flat, given)) stage = std::move(flat);
    }
    stage = Absorb(std::move(stage), views, ranges);
    const std::string& name = stage.tensor.name;
    if (JoinsComputedTensors(stage, given)) {
      if (!outputs.contains(name)) joins.emplace(name, &stage);
      continue;
    }
    const auto absorbs = [&](int r) { return simple[r] && ReadsEachOnce(program.stages[r], name); };
    if (simple[i] && OnlyChooses(stage.body) && !outputs.contains(name) &&
        !constants.contains(name) && std::ranges::all_of(readers[name], absorbs)) {
      views.emplace(name, &stage);
    }
  }
  return RemoveDeadStages(std::move(program));
}

}  // namespace

Program AbsorbViews(Program program, const SymbolRanges& ranges) {
  return AbsorbConcatenations(AbsorbPlainViews(std::move(program), ranges), ranges);
}

}  // namespace whet
