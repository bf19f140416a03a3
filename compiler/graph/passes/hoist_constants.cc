#include "compiler/graph/passes/hoist_constants.h"

#include <algorithm>

#include "compiler/graph/analysis.h"
#include "compiler/graph/edit.h"

namespace whet {
namespace {

// The free variables, in the order in which the largest tensor read is stored.
std::vector<Var> AxesFor(const Expr& expr, const std::vector<Expr>& reads) {
  const Expr& largest = *std::ranges::max_element(
      reads, {}, [](const Expr& read) { return NominalCount(read->tensor.shape); });
  const std::set<Var> free = FreeVars(expr);
  std::vector<Var> axes(free.begin(), free.end());
  std::ranges::stable_sort(axes, {}, [&](const Var& var) {
    return std::ranges::find_if(largest->indices, [&](const Index& i) { return i.Uses(var); }) -
           largest->indices.begin();
  });
  return axes;
}

// A load can widen its value at no cost, and integer contractions are recognised by these casts.
bool IsJustLoad(const Expr& expr) { return Unwidened(expr)->op == Op::kRead; }

class ConstantHoister {
 public:
  ConstantHoister(const Stage& stage, const NameSet& constants, FreshNames& names,
                  std::vector<Stage>& stages)
      : hint_(stage.tensor.name), constants_(constants), names_(names), stages_(stages) {
    varying_ = NodesOver(stage.body, [&](const Expr& node) {
      return node->op == Op::kRead && !constants.contains(node->tensor.name);
    });
  }

  Expr Hoist(const Expr& expr) {
    if (const auto found = done_.find(expr.get()); found != done_.end()) return found->second;
    std::optional<Expr> result = AsStage(expr);
    if (!result) {
      std::vector<Expr> operands = expr->operands;
      // What is under a guard may be out of range without it.
      if (expr->op != Op::kWhen && expr->op != Op::kLookup) {
        for (Expr& operand : operands) operand = Hoist(operand);
      }
      result = WithOperands(expr, std::move(operands));
    }
    done_.emplace(expr.get(), *result);
    return *result;
  }

 private:
  std::optional<Expr> AsStage(const Expr& expr) {
    if (varying_.contains(expr.get()) || IsJustLoad(expr) || !IsConstant(expr, constants_)) {
      return std::nullopt;
    }
    const std::vector<Expr> reads = Reads(expr);
    if (reads.empty()) return std::nullopt;
    const std::vector<Var> axes = AxesFor(expr, reads);
    const Shape shape = ExtentsOf(axes);
    if (!ElementCount(shape).is_constant() || Inflates(expr, shape)) return std::nullopt;
    stages_.push_back(StageOver(names_.Next(hint_), axes, expr));
    return Read(stages_.back().tensor, {axes.begin(), axes.end()});
  }

  const std::string hint_;
  const NameSet& constants_;
  FreshNames& names_;
  std::vector<Stage>& stages_;
  NodeSet varying_;
  absl::flat_hash_map<const ExprNode*, Expr> done_;
};

}  // namespace

Program HoistConstants(Program program) {
  const NameSet constants = ConstantTensors(program);
  FreshNames names(program);
  std::vector<Stage> stages;
  for (Stage& stage : program.stages) {
    if (!constants.contains(stage.tensor.name)) {
      stage.body = ConstantHoister(stage, constants, names, stages).Hoist(stage.body);
    }
    stages.push_back(std::move(stage));
  }
  program.stages = std::move(stages);
  return program;
}

}  // namespace whet
