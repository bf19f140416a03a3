#include "compiler/graph/passes/simplify.h"

#include "compiler/graph/analysis.h"
#include "compiler/graph/edit.h"

namespace whet {
namespace {

Expr WithoutEmptyRanges(const Expr& expr) {
  return Rewrite(expr, [](const Expr& node) {
    if (IsReduction(node->op) && CountOf(node->vars) == 0) {
      return Identity(node->op, node->type);
    }
    // A verified program never gets as far as such a read.
    if (node->op == Op::kRead && ElementCount(node->tensor.shape) == 0) {
      return Literal(node->type, 0);
    }
    return node;
  });
}

Stage WithoutUnitLoops(const Stage& stage) {
  LoopChange change;
  for (const Var& axis : stage.axes) {
    if (IsUnit(axis)) change.Replace(axis, {axis}, 0);
  }
  Visit(stage.body, [&](const Expr& node) {
    for (const Var& var : node->vars) {
      if (!IsUnit(var)) continue;
      // A lookup keeps its variable, for the sake of the range check.
      change.Replace(var, IsReduction(node->op) ? std::vector<Var>{} : std::vector{var}, 0);
    }
  });
  return ChangeLoops(stage, change);
}

}  // namespace

Program Simplify(Program program) {
  for (Stage& stage : program.stages) {
    const bool empty = ElementCount(stage.tensor.shape) == 0;
    stage.body = empty ? Literal(stage.tensor.type, 0) : WithoutEmptyRanges(stage.body);
    stage = WithoutUnitLoops(stage);
  }
  return RemoveDeadStages(std::move(program));
}

}  // namespace whet
