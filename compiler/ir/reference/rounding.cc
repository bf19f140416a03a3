#include "compiler/ir/reference/rounding.h"

#include <algorithm>
#include <cmath>
#include <ranges>

namespace whet::reference {
namespace {

// In epsilons.
constexpr double kArithmeticError = 4;
constexpr double kFunctionError = 16;

constexpr double kLongestRunOfProducts = 5120;
constexpr double kLongestPlainRun = 128;

double EpsilonOf(Type type) { return type == Type::kF64 ? 0x1p-52 : 0x1p-23; }
// Twice the smallest normal number.
double UnderflowOf(Type type) { return type == Type::kF64 ? 0x1p-1021 : 0x1p-125; }

double TermsOf(const Expr& reduction) {
  double terms = 1;
  for (const Var& var : reduction->vars) {
    terms *= static_cast<double>(std::max<int64_t>(var.extent().Evaluate({}), 0));
  }
  return terms;
}

bool IsPaddedWithZeros(const Expr& factor) {
  if (factor->op != Op::kWhen && factor->op != Op::kCast) return false;
  return std::ranges::any_of(factor->operands, [](const Expr& value) {
    return IsLiteral(value, 0) || IsPaddedWithZeros(value);
  });
}

bool HasPaddedFactor(const Expr& node) {
  if (node->op == Op::kSum) return HasPaddedFactor(node->operands[0]);
  return node->op == Op::kMul && std::ranges::any_of(node->operands, IsPaddedWithZeros);
}

bool IsDiscontinuous(const Expr& node) {
  if (node->operands.empty() || !IsFloat(node->operands[0]->type)) return false;
  return !IsFloat(node->type) || node->op == Op::kFloor || node->op == Op::kCeil;
}

}  // namespace

RoundingRules::RoundingRules(const Program& program, double growth) : growth_(growth) {
  FindRunLengths(program);
  FindDecisiveNodes(program);
}

void RoundingRules::FindRunLengths(const Program& program) {
  absl::flat_hash_map<std::string, double> by_stage;
  for (const Stage& stage : program.stages) {
    Visit(stage.body, [&](const Expr& node) {
      double length = 0;
      if (IsSumOfProducts(node)) {
        length = std::min(TermsOf(node), kLongestRunOfProducts);
      } else if (node->op == Op::kRead) {
        length = by_stage[node->tensor.name];
      } else if (node->op >= Op::kAdd && node->op <= Op::kDiv) {
        length = std::max(RunLengthBehind(node->operands[0]), RunLengthBehind(node->operands[1]));
      }
      if (length > 0) run_lengths_[node.get()] = length;
    });
    by_stage[stage.tensor.name] = RunLengthBehind(stage.body);
  }
}

void RoundingRules::FindDecisiveNodes(const Program& program) {
  absl::flat_hash_set<std::string> tensors;
  for (const Stage& stage : std::views::reverse(program.stages)) {
    if (tensors.contains(stage.tensor.name)) decisive_.insert(stage.body.get());
    std::vector<Expr> nodes;
    Visit(stage.body, [&](const Expr& node) { nodes.push_back(node); });
    for (const Expr& node : std::views::reverse(nodes)) {
      if (!IsDiscontinuous(node) && !decisive_.contains(node.get())) continue;
      if (node->op == Op::kRead) tensors.insert(node->tensor.name);
      for (const Expr& operand : node->operands) decisive_.insert(operand.get());
    }
  }
}

double RoundingRules::RunLengthBehind(const Expr& node) const {
  const auto found = run_lengths_.find(node.get());
  return found == run_lengths_.end() ? 0 : found->second;
}

Rounding RoundingRules::For(const Expr& node) const {
  const Op op = node->op;
  if (IsSumOfProducts(node)) return ForContraction(node, TermsOf(node));
  if (op == Op::kSum) return ForSum(node, std::min(TermsOf(node), kLongestPlainRun), 1);
  Rounding rounding{.op = op, .type = node->type, .padded = HasPaddedFactor(node)};
  if (!IsFloat(node->type)) return rounding;
  const double epsilon = EpsilonOf(node->type);
  if (op == Op::kAdd || op == Op::kSub) {
    rounding.of_left = (kArithmeticError + RunLengthBehind(node->operands[1]) / 2) * epsilon;
    rounding.of_right = (kArithmeticError + RunLengthBehind(node->operands[0]) / 2) * epsilon;
  } else if (op == Op::kMul || op == Op::kDiv || op == Op::kSqrt) {
    rounding.of_result = kArithmeticError * epsilon;
  } else if (op == Op::kProduct) {
    rounding.of_result = (kArithmeticError + TermsOf(node)) * epsilon;
  } else if (IsTranscendental(op)) {
    rounding.of_result = kFunctionError * epsilon;
  }
  if (rounding.of_result > 0) rounding.underflow = UnderflowOf(node->type);
  if (decisive_.contains(node.get()) && !IsTranscendental(op)) rounding.whole_limit = 1 / epsilon;
  return rounding;
}

Rounding RoundingRules::ForContraction(const Expr& node, double terms) const {
  return ForSum(node, std::min(terms, kLongestRunOfProducts), growth_);
}

// Terms of one sign can all be rounded the same way, as on a flat image, and their error grows with
// their number. With mixed signs the partial sums stay small, and the errors take a random walk.
Rounding RoundingRules::ForSum(const Expr& node, double run_length, double growth) const {
  if (!IsFloat(node->type)) return {Op::kSum, node->type};
  const double epsilon = EpsilonOf(node->type);
  return {.op = Op::kSum,
          .type = node->type,
          .of_result = run_length / 2 * epsilon,
          .of_left = growth * (8 + std::sqrt(run_length) / 2) * epsilon,
          .underflow = TermsOf(node) * UnderflowOf(node->type),
          .whole_limit = decisive_.contains(node.get()) ? 1 / epsilon : 0,
          .padded = HasPaddedFactor(node)};
}

}  // namespace whet::reference
