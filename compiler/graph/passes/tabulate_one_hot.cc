#include "compiler/graph/passes/tabulate_one_hot.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "compiler/graph/analysis.h"
#include "compiler/graph/edit.h"
#include "compiler/graph/passes/inline.h"
#include "compiler/schedule/contraction.h"

namespace whet {
namespace {

// With fewer of either, the product takes no longer than finding the row.
constexpr int64_t kFewestClasses = 8;
constexpr int64_t kFewestColumns = 4;
// The table has a row for each class and comparison. ONNX's OneHot needs two, for negative indices.
constexpr size_t kMostComparisons = 2;
// That prepack adds up for one table, which it does in under a second.
constexpr double kMostTableTerms = 0x1p31;

// A sum over classes, in which `key` is compared with constants.
struct OneHotSum {
  Expr sum;
  Expr key;
  std::vector<Expr> comparisons;
  std::vector<Var> columns;  // The axes that the key does not depend on.

  const Var& class_var() const { return sum->vars[0]; }
  const Extent& classes() const { return class_var().extent(); }
  const Expr& LabelOf(const Expr& comparison) const {
    return comparison->operands[comparison->operands[0].get() == key.get() ? 1 : 0];
  }
};

std::vector<Var> AxesIn(const Stage& stage, const Expr& expr, bool used) {
  const std::set<Var> free = FreeVars(expr);
  std::vector<Var> axes = stage.axes;
  std::erase_if(axes, [&](const Var& axis) { return free.contains(axis) != used; });
  return axes;
}

std::optional<OneHotSum> MatchOneHot(const Stage& stage, const NameSet& constants) {
  const std::optional<Expr> sum = ReductionOf(stage.body);
  if (!sum || !IsSumOfProducts(*sum) || (*sum)->vars.size() != 1) return std::nullopt;
  std::optional<OneHotSum> found;
  Visit(*sum, [&](const Expr& node) {
    for (int side = 0; node->op == Op::kEq && side < 2; ++side) {
      const Expr& key = node->operands[side];
      const Expr& label = node->operands[1 - side];
      if (!IsConstant(label, constants) || FreeVars(label) != std::set{(*sum)->vars[0]} ||
          IsConstant(key, constants) || FreeVars(key).contains((*sum)->vars[0])) {
        continue;
      }
      if (!found) found = {*sum, key, {}, AxesIn(stage, key, /*used=*/false)};
      if (key.get() == found->key.get()) found->comparisons.push_back(node);
    }
  });
  if (!found || found->comparisons.size() > kMostComparisons) return std::nullopt;
  const std::set<Var> in_sum = FreeVars(*sum);
  std::erase_if(found->columns, [&](const Var& axis) { return !in_sum.contains(axis); });
  const int64_t classes = found->classes().AsConstant().value_or(0);
  const int64_t columns = CountOf(found->columns).AsConstant().value_or(0);
  const double terms = NominalCount({classes, classes, columns, std::ssize(found->comparisons)});
  const bool pays = classes >= kFewestClasses && columns >= kFewestColumns;
  return pays && terms <= kMostTableTerms ? found : std::nullopt;
}

// The table's row for the key. Row 0 is for one that equals no label.
Expr RowOfKey(const OneHotSum& found) {
  Expr row = IntegerLiteral(Type::kI32, 0);
  Index position = found.class_var() + 1;
  for (const Expr& comparison : found.comparisons) {
    row = Select(comparison, Cast(Type::kI32, IndexValue(position)), row);
    position = position + found.classes();
  }
  return Reduce(Op::kMaxOf, found.sum->vars, row);
}

// `expr` as it is for the keys that have this row.
Expr ForRow(const OneHotSum& found, const Expr& expr, const Index& row) {
  absl::flat_hash_map<const ExprNode*, Expr> outcomes;
  for (const Expr& comparison : found.comparisons) {
    Expr equal = Literal(Type::kBool, 0);
    Index position = row - 1;
    for (const Expr& other : found.comparisons) {
      const Expr key = Substitute(found.LabelOf(other), {{{found.class_var(), position}}});
      equal = When({position, found.classes() - 1 - position},
                   Binary(Op::kEq, key, found.LabelOf(comparison)), equal);
      position = position - found.classes();
    }
    outcomes.emplace(comparison.get(), equal);
  }
  return Rewrite(expr, [&](const Expr& node) {
    const auto outcome = outcomes.find(node.get());
    return outcome == outcomes.end() ? node : outcome->second;
  });
}

// The stages that replace `stage`: the table, the rows and the gather. None if it has no such sum.
std::vector<Stage> Tabulate(const Stage& stage, const NameSet& constants, FreshNames& names) {
  const std::optional<OneHotSum> found = MatchOneHot(stage, constants);
  if (!found) return {};
  const Var row("row", found->classes() * std::ssize(found->comparisons) + 1);
  std::vector<Var> table_axes = found->columns;
  table_axes.insert(table_axes.begin(), row);
  const std::set<Var> allowed(table_axes.begin(), table_axes.end());
  const std::vector<Var> key_axes = AxesIn(stage, found->key, /*used=*/true);
  std::vector<Expr> nodes;
  Visit(stage.body, [&](const Expr& node) { nodes.push_back(node); });
  const NodeSet over_sum = NodesOverReductions(stage.body);
  for (const Expr& part : std::views::reverse(nodes)) {
    if (!over_sum.contains(part.get())) continue;
    const Expr entry = ForRow(*found, part, row);
    if (!IsConstant(entry, constants) || !std::ranges::includes(allowed, FreeVars(entry))) continue;
    const Stage table = StageOver(names.Next(stage.tensor.name), table_axes, entry);
    const Stage rows = StageOver(names.Next(stage.tensor.name), key_axes, RowOfKey(*found));
    const Expr gathered = Lookup(row, Read(rows.tensor, {key_axes.begin(), key_axes.end()}),
                                 Read(table.tensor, {table_axes.begin(), table_axes.end()}));
    const Expr body = ReplaceNode(stage.body, part, gathered);
    if (!ReductionOf(body)) return {table, rows, {stage.tensor, stage.axes, body}};
  }
  return {};
}

}  // namespace

Program TabulateOneHot(Program program, const SymbolRanges& ranges) {
  const NameSet constants = ConstantTensors(program);
  const std::vector<bool> small = SmallStages(program);
  FreshNames names(program);
  StagesByName comparing;
  std::vector<Stage> stages;
  for (size_t i = 0; i < program.stages.size(); ++i) {
    const Stage& stage = program.stages[i];
    stages.push_back(stage);
    if (!small[i] || constants.contains(stage.tensor.name)) continue;
    const std::optional<Expr> sum = ReductionOf(stage.body);
    if (!sum) {
      if (Contains(stage.body, Op::kEq)) comparing.emplace(stage.tensor.name, &stage);
      continue;
    }
    std::vector<const Stage*> producers;
    for (const Expr& read : Reads(*sum)) {
      const auto producer = comparing.find(read->tensor.name);
      if (producer != comparing.end()) producers.push_back(producer->second);
    }
    if (producers.empty() && !Contains(*sum, Op::kEq)) continue;
    const std::optional<Stage> whole = TryInline(stage, producers, ranges);
    const std::vector<Stage> made =
        whole ? Tabulate(*whole, constants, names) : std::vector<Stage>();
    const auto is_sound = [&](const Stage& each) { return IsVerifiable(each, ranges); };
    if (made.empty() || !std::ranges::all_of(made, is_sound)) continue;
    stages.pop_back();
    stages.insert(stages.end(), made.begin(), made.end());
  }
  program.stages = std::move(stages);
  return RemoveDeadStages(std::move(program));
}

}  // namespace whet
