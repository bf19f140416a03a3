#include "compiler/graph/keys/value_ranges.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "compiler/graph/analysis.h"

namespace whet {
namespace {

// The magnitude of a positive node, given those of its operands. 0 stands for unknown.
double MagnitudeOf(const Expr& node, const std::vector<double>& of, const ValueRanges& known) {
  if (std::ranges::any_of(of, [](double magnitude) { return magnitude <= 0; })) return 0;
  switch (node->op) {
    case Op::kLiteral:
      return node->real;
    case Op::kRead: {
      const auto found = known.find(node->tensor.name);
      if (found == known.end() || found->second.lowest <= 0) return 0;
      return std::sqrt(found->second.lowest * found->second.highest);
    }
    case Op::kCast:
      return of[0];
    case Op::kSqrt:
      return std::sqrt(of[0]);
    case Op::kAdd:
      return of[0] + of[1];
    case Op::kMul:
      return of[0] * of[1];
    case Op::kDiv:
      return of[0] / of[1];
    default:
      return 0;
  }
}

double Magnitude(const Expr& expr, const ValueRanges& known) {
  absl::flat_hash_map<const ExprNode*, double> magnitudes;
  Visit(expr, [&](const Expr& node) {
    std::vector<double> operands;
    for (const Expr& operand : node->operands) operands.push_back(magnitudes.at(operand.get()));
    magnitudes[node.get()] = MagnitudeOf(node, operands, known);
  });
  return magnitudes.at(expr.get());
}

// Whether the node is positive, or at least not negative, whatever the signs of its operands.
bool HidesSigns(const Expr& node) {
  const bool square = node->op == Op::kMul && node->operands[0].get() == node->operands[1].get();
  return square || node->op == Op::kExp || node->op == Op::kAbs || node->op == Op::kPow;
}

// Adds the tensors that `body` needs to be positive. Visits each node after all its users.
void CollectPositive(const Expr& body, bool positive_result, NameSet& tensors) {
  std::vector<Expr> nodes;
  Visit(body, [&](const Expr& node) { nodes.push_back(node); });
  NodeSet positive;
  if (positive_result) positive.insert(body.get());
  for (const Expr& node : std::views::reverse(nodes)) {
    const std::vector<Expr>& operands = node->operands;
    if (positive.contains(node.get()) && !HidesSigns(node)) {
      if (node->op == Op::kRead) tensors.insert(node->tensor.name);
      for (const Expr& operand : operands) positive.insert(operand.get());
    }
    const bool whole_power = node->op == Op::kPow && operands[1]->op == Op::kLiteral &&
                             operands[1]->real == std::floor(operands[1]->real);
    if (node->op == Op::kSqrt || node->op == Op::kLog || node->op == Op::kLog1p ||
        (node->op == Op::kPow && !whole_power)) {
      positive.insert(operands[0].get());
    } else if (node->op == Op::kDiv || node->op == Op::kRem) {
      positive.insert(operands[1].get());
    }
  }
}

}  // namespace

ValueRanges KnownValueRanges(const Program& graph) {
  ValueRanges known;
  for (const Operand& operand : graph.operands) {
    if (operand.values) known.emplace(operand.tensor.name, *operand.values);
  }
  const NameSet constants = ConstantTensors(graph);
  for (const Stage& stage : graph.stages) {
    if (!constants.contains(stage.tensor.name) || !IsFloat(stage.tensor.type)) continue;
    const double magnitude = Magnitude(stage.body, known);
    if (magnitude < 1e-30 || magnitude > 1e30 || std::isnan(magnitude)) continue;
    // Powers of two keep keys short.
    const double lowest = std::exp2(std::ilogb(magnitude));
    known.emplace(stage.tensor.name, Operand::Values{lowest, 2 * lowest});
  }
  return known;
}

Program RequirePositiveOperands(Program workload) {
  NameSet positive;
  for (const Stage& stage : std::views::reverse(workload.stages)) {
    CollectPositive(stage.body, positive.contains(stage.tensor.name), positive);
  }
  for (Operand& operand : workload.operands) {
    if (!operand.values && IsFloat(operand.tensor.type) && positive.contains(operand.tensor.name)) {
      operand.values = {0.5, 2};
    }
  }
  return workload;
}

}  // namespace whet
