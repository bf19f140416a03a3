#include "compiler/graph/passes/split_reductions.h"

#include <algorithm>
#include <ranges>

#include "compiler/graph/analysis.h"
#include "compiler/graph/edit.h"

namespace whet {
namespace {

// sum(i, sum(j, x)) is sum(i, j, x).
Expr JoinNestedReductions(const Expr& expr) {
  return Rewrite(expr, [](const Expr& node) {
    if (!IsReduction(node->op) || node->operands[0]->op != node->op) return node;
    const Expr& inner = node->operands[0];
    std::vector<Var> vars = node->vars;
    vars.insert(vars.end(), inner->vars.begin(), inner->vars.end());
    return Reduce(node->op, std::move(vars), inner->operands[0]);
  });
}

bool IsEpilogueOfReduction(const Stage& stage) {
  const std::optional<Expr> reduction = ReductionOf(stage.body);
  if (!reduction) return true;
  const auto over = NodesOverReductions(stage.body);
  bool plain = true;
  Visit(stage.body, [&](const Expr& node) {
    const bool scope = IsReduction(node->op) || node->op == Op::kWhen || node->op == Op::kLookup;
    plain &= !scope || node.get() == reduction->get() || !over.contains(node.get());
  });
  const std::set<Var> used = FreeVars(*reduction);
  return plain && std::ranges::all_of(stage.axes, [&](const Var& axis) {
           return IsUnit(axis) || used.contains(axis);
         });
}

// Moves every reduction of one stage into a new stage. Fusion later takes one of them back.
class ReductionSplitter {
 public:
  ReductionSplitter(const Stage& stage, FreshNames& names, std::vector<Stage>& stages)
      : stage_(stage), over_(NodesOverReductions(stage.body)), names_(names), stages_(stages) {}

  Expr Split() { return InScope(stage_.body); }

 private:
  using Memo = absl::flat_hash_map<const ExprNode*, Expr>;
  // A branch of a `when`, or the body of a lookup.
  struct Guard {
    Expr node;
    int branch;
  };

  Expr InScope(const Expr& expr) {
    Memo memo;
    return Walk(expr, memo);
  }

  Expr Guarded(const Expr& node, int branch) {
    guards_.push_back({node, branch});
    Expr result = InScope(node->operands[branch]);
    guards_.pop_back();
    return result;
  }

  Expr Walk(const Expr& expr, Memo& memo) {
    if (!over_.contains(expr.get())) return expr;
    if (const auto found = memo.find(expr.get()); found != memo.end()) return found->second;
    std::vector<Expr> operands = expr->operands;
    if (expr->op == Op::kWhen) {
      operands = {Guarded(expr, 0), Guarded(expr, 1)};
    } else if (expr->op == Op::kLookup) {
      operands[0] = Walk(operands[0], memo);
      operands[1] = Guarded(WithOperands(expr, operands), 1);
    } else {
      for (Expr& operand : operands) operand = Walk(operand, memo);
    }
    Expr result = WithOperands(expr, std::move(operands));
    if (IsReduction(expr->op)) result = MoveOut(result);
    memo.emplace(expr.get(), result);
    return result;
  }

  // The guards around the reduction go inside it, where they keep its reads in range.
  Expr MoveOut(const Expr& reduction) {
    Expr term = reduction->operands[0];
    const Expr nothing = Identity(reduction->op, reduction->type);
    for (const Guard& guard : std::views::reverse(guards_)) {
      const ExprNode& node = *guard.node;
      if (node.op == Op::kWhen) {
        term = guard.branch == 0 ? When(node.indices, term, nothing)
                                 : When(node.indices, nothing, term);
      } else if (FreeVars(term).contains(node.vars[0])) {
        term = Lookup(node.vars[0], node.operands[0], term);
      }
    }
    const Expr body = Reduce(reduction->op, reduction->vars, term);
    const std::set<Var> free = FreeVars(body);
    const std::vector<Var> axes(free.begin(), free.end());
    stages_.push_back(StageOver(names_.Next(stage_.tensor.name), axes, body));
    return Read(stages_.back().tensor, {axes.begin(), axes.end()});
  }

  const Stage& stage_;
  const NodeSet over_;
  FreshNames& names_;
  std::vector<Stage>& stages_;
  std::vector<Guard> guards_;
};

}  // namespace

Program SplitReductions(Program program) {
  FreshNames names(program);
  std::vector<Stage> stages;
  for (Stage& stage : program.stages) {
    stage.body = JoinNestedReductions(stage.body);
    if (!IsEpilogueOfReduction(stage)) {
      Expr body = ReductionSplitter(stage, names, stages).Split();
      stage.body = std::move(body);
    }
    stages.push_back(std::move(stage));
  }
  program.stages = std::move(stages);
  return program;
}

}  // namespace whet
