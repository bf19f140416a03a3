#include "compiler/ir/program.h"

#include <algorithm>
#include <ranges>

#include "absl/container/flat_hash_set.h"
#include "proto/status.h"

namespace whet {
namespace {

double Points(const std::vector<Var>& vars, const Sizes& sizes) {
  double points = 1;
  for (const Var& var : vars) points *= static_cast<double>(var.extent().Evaluate(sizes));
  return points;
}

double OperationsIn(const Expr& expr, const Sizes& sizes,
                    absl::flat_hash_set<const ExprNode*>& seen) {
  if (!seen.insert(expr.get()).second) return 0;
  double count = IsUnary(expr->op) || IsBinary(expr->op) ? 1 : 0;
  for (const Expr& operand : expr->operands) count += OperationsIn(operand, sizes, seen);
  return IsReduction(expr->op) ? (count + 1) * Points(expr->vars, sizes) : count;
}

}  // namespace

const Operand* Program::FindOperand(const std::string& name) const {
  const auto found =
      std::ranges::find_if(operands, [&](const Operand& o) { return o.tensor.name == name; });
  return found == operands.end() ? nullptr : &*found;
}

const Stage* Program::FindStage(const std::string& name) const {
  const auto found =
      std::ranges::find_if(stages, [&](const Stage& s) { return s.tensor.name == name; });
  return found == stages.end() ? nullptr : &*found;
}

bool Program::IsOutput(const std::string& name) const {
  return std::ranges::find(outputs, name) != outputs.end();
}

Stage MakeStage(std::string name, Shape shape,
                const std::function<Expr(const std::vector<Index>&)>& body) {
  std::vector<Var> axes;
  axes.reserve(shape.size());
  for (const Extent& extent : shape) axes.emplace_back(Cat("i", axes.size()), extent);
  Expr value = body({axes.begin(), axes.end()});
  return {{std::move(name), value->type, std::move(shape)}, std::move(axes), std::move(value)};
}

Expr ElementAt(const Stage& stage, const std::vector<Index>& indices) {
  WHET_CHECK(indices.size() == stage.axes.size(), "wrong rank for ", stage.tensor.name);
  Substitution position;
  for (size_t i = 0; i < indices.size(); ++i) position.vars.emplace(stage.axes[i], indices[i]);
  return Substitute(stage.body, position);
}

Expr InlineStage(const Expr& expr, const Stage& producer) {
  std::map<std::vector<Index>, Expr> elements;
  return Rewrite(expr, [&](const Expr& node) {
    if (node->op != Op::kRead || node->tensor.name != producer.tensor.name) return node;
    auto found = elements.find(node->indices);
    if (found == elements.end()) {
      found = elements.emplace(node->indices, ElementAt(producer, node->indices)).first;
    }
    return found->second;
  });
}

std::set<std::string> Symbols(const Program& program) {
  std::set<std::string> symbols;
  for (const Operand& operand : program.operands) {
    for (const Extent& extent : operand.tensor.shape) extent.CollectSymbols(symbols);
  }
  for (const Stage& stage : program.stages) {
    for (const Extent& extent : stage.tensor.shape) extent.CollectSymbols(symbols);
    Visit(stage.body, [&](const Expr& node) {
      for (const Index& index : node->indices) index.CollectSymbols(symbols);
      for (const Var& var : node->vars) var.extent().CollectSymbols(symbols);
    });
  }
  return symbols;
}

Program BindSymbols(const Program& program, const std::map<std::string, Extent>& values) {
  Program bound = program;
  if (values.empty()) return bound;
  Substitution substitution{.symbols = values};
  const auto bind = [&](Tensor& tensor) {
    for (Extent& extent : tensor.shape) extent = Substitute(extent, substitution);
  };
  for (Operand& operand : bound.operands) bind(operand.tensor);
  for (Stage& stage : bound.stages) {
    bind(stage.tensor);
    substitution.vars.clear();
    for (size_t i = 0; i < stage.axes.size(); ++i) {
      const Var axis(stage.axes[i].name(), stage.tensor.shape[i]);
      substitution.vars.emplace(stage.axes[i], axis);
      stage.axes[i] = axis;
    }
    stage.body = Substitute(stage.body, substitution);
  }
  return bound;
}

Program Specialize(const Program& program, const Sizes& sizes) {
  return BindSymbols(program, {sizes.begin(), sizes.end()});
}

Program RemoveDeadStages(Program program) {
  absl::flat_hash_set<std::string> live(program.outputs.begin(), program.outputs.end());
  for (const Stage& stage : std::views::reverse(program.stages)) {
    if (!live.contains(stage.tensor.name)) continue;
    for (const Expr& read : Reads(stage.body)) live.insert(read->tensor.name);
  }
  std::erase_if(program.stages, [&](const Stage& s) { return !live.contains(s.tensor.name); });
  return program;
}

double CountOperations(const Program& program, const Sizes& sizes) {
  double count = 0;
  for (const Stage& stage : program.stages) {
    absl::flat_hash_set<const ExprNode*> seen;
    count += OperationsIn(stage.body, sizes, seen) * Points(stage.axes, sizes);
  }
  return count;
}

}  // namespace whet
