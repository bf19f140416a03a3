#include "compiler/graph/edit.h"

#include <bit>

#include "compiler/ir/verify.h"
#include "proto/status.h"

namespace whet {
namespace {

std::vector<Var> ChangedLoops(const std::vector<Var>& vars, const LoopChange& change) {
  std::vector<Var> changed;
  for (const Var& var : vars) {
    if (const auto found = change.loops.find(var); found != change.loops.end()) {
      changed.insert(changed.end(), found->second.begin(), found->second.end());
    } else {
      changed.push_back(var);
    }
  }
  return changed;
}

}  // namespace

FreshNames::FreshNames(const Program& program) {
  for (const Operand& operand : program.operands) taken_.insert(operand.tensor.name);
  for (const Stage& stage : program.stages) taken_.insert(stage.tensor.name);
}

std::string FreshNames::Next(const std::string& hint) {
  while (true) {
    std::string name = Cat(hint, "_", ++count_);
    if (taken_.insert(name).second) return name;
  }
}

Stage StageOver(std::string name, const std::vector<Var>& axes, const Expr& body) {
  const Stage borrowed{{name, body->type, ExtentsOf(axes)}, axes, body};
  return MakeStage(std::move(name), borrowed.tensor.shape,
                   [&](const std::vector<Index>& at) { return ElementAt(borrowed, at); });
}

Expr ReplaceReads(const Expr& expr, const std::function<Expr(const Expr&)>& replace) {
  return Rewrite(expr,
                 [&](const Expr& node) { return node->op == Op::kRead ? replace(node) : node; });
}

void LoopChange::Replace(const Var& var, std::vector<Var> by, Index value) {
  loops.insert_or_assign(var, std::move(by));
  values.vars.insert_or_assign(var, std::move(value));
}

Stage ChangeLoops(const Stage& stage, const LoopChange& change) {
  if (change.loops.empty()) return stage;
  Expr body = Rewrite(stage.body, [&](const Expr& old) {
    if (old->indices.empty() && old->vars.empty()) return old;
    ExprNode node = *old;
    for (Index& index : node.indices) index = Substitute(index, change.values);
    node.vars = ChangedLoops(node.vars, change);
    if (node.op == Op::kWhen) return When(node.indices, node.operands[0], node.operands[1]);
    if (IsReduction(node.op)) return Reduce(node.op, node.vars, node.operands[0]);
    return Expr(std::move(node));
  });
  std::vector<Var> axes = ChangedLoops(stage.axes, change);
  Tensor tensor{stage.tensor.name, stage.tensor.type, ExtentsOf(axes)};
  return {std::move(tensor), std::move(axes), std::move(body)};
}

bool IsVerifiable(const Stage& stage, const SymbolRanges& ranges) {
  Program alone{.stages = {stage}, .outputs = {stage.tensor.name}};
  NameSet seen;
  for (const Expr& read : Reads(stage.body)) {
    if (seen.insert(read->tensor.name).second) alone.operands.push_back({read->tensor});
  }
  return Verify(alone, ranges).ok();
}

Expr Interner::Intern(const Expr& expr) {
  return Rewrite(expr, [&](const Expr& node) {
    std::vector<const ExprNode*> operands;
    for (const Expr& operand : node->operands) operands.push_back(operand.get());
    const int64_t bits = IsFloat(node->type) ? std::bit_cast<int64_t>(node->real) : node->integer;
    Key key{node->op,          node->type,    bits,      std::move(operands),
            node->tensor.name, node->indices, node->vars};
    return nodes_.try_emplace(std::move(key), node).first->second;
  });
}

}  // namespace whet
