#include "compiler/backends/layer.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "compiler/ir/scales.h"
#include "compiler/schedule/contraction.h"

namespace whet::patterns {
namespace {

constexpr double kNoLimit = std::numeric_limits<double>::infinity();
// Beyond this many products of u8 and i8, a sum could leave an i32.
constexpr int64_t kMostIntegerTerms = 1 << 16;

void CollectOperands(const Expr& expr, Op op, std::vector<Expr>& operands) {
  // Shared nodes can make the tree of a hostile workload enormous.
  constexpr size_t kMostOperands = 16;
  if (expr->op != op || operands.size() > kMostOperands) return operands.push_back(expr);
  for (const Expr& operand : expr->operands) CollectOperands(operand, op, operands);
}

std::vector<Expr> OperandsOfChain(const Expr& expr, Op op) {
  std::vector<Expr> operands;
  CollectOperands(expr, op, operands);
  return operands;
}

// The x of 1 / (1 + exp(-x)).
std::optional<Expr> SigmoidInput(const Expr& expr) {
  if (expr->op != Op::kDiv || !IsLiteral(expr->operands[0], 1)) return std::nullopt;
  const std::optional<Expr> power = Beside(expr->operands[1], Op::kAdd, 1);
  if (!power || (*power)->op != Op::kExp || (*power)->operands[0]->op != Op::kNeg) {
    return std::nullopt;
  }
  return (*power)->operands[0]->operands[0];
}

// The x of x * (1 + erf(x / sqrt(2))) * 0.5, with the factors in any order.
std::optional<Expr> GeluInput(const Expr& expr) {
  const std::vector<Expr> factors = OperandsOfChain(expr, Op::kMul);
  const auto is_half = [](const Expr& factor) { return IsLiteral(factor, 0.5); };
  if (factors.size() != 3 || std::ranges::count_if(factors, is_half) != 1) return std::nullopt;
  for (const Expr& factor : factors) {
    const std::optional<Expr> erf = Beside(factor, Op::kAdd, 1);
    if (!erf || (*erf)->op != Op::kErf) continue;
    const Expr& scaled = (*erf)->operands[0];
    std::optional<Expr> x = Beside(scaled, Op::kMul, std::numbers::sqrt2_v<float> / 2);
    if (scaled->op == Op::kDiv && IsLiteral(scaled->operands[1], std::numbers::sqrt2_v<float>)) {
      x = scaled->operands[0];
    }
    const auto is_x = [&](const Expr& other) {
      const bool same_read = other->op == Op::kRead && (*x)->op == Op::kRead &&
                             other->tensor == (*x)->tensor && other->indices == (*x)->indices;
      return !is_half(other) && (same_read || other.get() == x->get());
    };
    if (x && std::ranges::any_of(factors, is_x)) return x;
  }
  return std::nullopt;
}

// Takes off a min or max with a literal, and stores that in `limit`. One with the literal on its
// left is another function, which turns NaN into the limit.
Expr TakeLimit(const Expr& expr, Op op, double& limit) {
  if (expr->op != op || expr->operands[1]->op != Op::kLiteral) return expr;
  limit = expr->operands[1]->real;
  return expr->operands[0];
}

// The reduction of `reduction`, `reduction * literal` or `reduction / literal`.
std::optional<Expr> ScaledReduction(const Expr& expr, double& scale) {
  if (IsReduction(expr->op)) return expr;
  for (int side = 0; side < (expr->op == Op::kMul ? 2 : expr->op == Op::kDiv); ++side) {
    const Expr& literal = expr->operands[1 - side];
    if (!IsReduction(expr->operands[side]->op) || literal->op != Op::kLiteral) continue;
    scale = expr->op == Op::kMul ? literal->real : 1 / literal->real;
    if (std::isnormal(static_cast<float>(scale))) return expr->operands[side];
  }
  return std::nullopt;
}

}  // namespace

bool IsConstant(const Program& workload, const Expr& expr) {
  return std::ranges::all_of(Reads(expr),
                             [&](const Expr& read) { return IsConstantRead(workload, read); });
}

std::optional<Expr> Beside(const Expr& expr, Op op, double literal) {
  for (int side = 0; expr->op == op && side < 2; ++side) {
    if (IsLiteral(expr->operands[side], literal)) return expr->operands[1 - side];
  }
  return std::nullopt;
}

Expr TakeActivation(const Expr& expr, WhetOperation& operation) {
  const auto take = [&](WhetActivation activation, const Expr& input) {
    operation.activation = activation;
    return input;
  };
  if (expr->type != Type::kF32) return expr;
  if (expr->op == Op::kTanh) return take(kWhetTanh, expr->operands[0]);
  if (const std::optional<Expr> x = SigmoidInput(expr)) return take(kWhetSigmoid, *x);
  if (const std::optional<Expr> x = GeluInput(expr)) return take(kWhetGelu, *x);

  double lowest = -kNoLimit;
  double highest = kNoLimit;
  Expr input = TakeLimit(TakeLimit(expr, Op::kMin, highest), Op::kMax, lowest);
  if (expr->op == Op::kMax) input = TakeLimit(input, Op::kMin, highest);
  if (input.get() == expr.get() || !(lowest < highest)) return expr;
  if (lowest == 0 && highest == kNoLimit) return take(kWhetRelu, input);
  operation.lowest = lowest;
  operation.highest = highest;
  return take(kWhetClip, input);
}

std::optional<Layer> LayerOf(const Program& workload) {
  if (workload.stages.size() != 1) return std::nullopt;
  const Stage& stage = workload.stages[0];
  LibraryCall call;
  std::optional<Expr> reduction;
  std::optional<Expr> constant;
  std::vector<Expr> terms;
  bool divides = false;
  for (const Expr& term : OperandsOfChain(TakeActivation(stage.body, call.operation), Op::kAdd)) {
    if (IsConstant(workload, term)) {
      constant = constant ? *constant + term : term;
    } else if (term->op == Op::kRead) {
      terms.push_back(term);
    } else {
      if (reduction) return std::nullopt;
      reduction = ScaledReduction(term, call.operation.scale);
      if (!reduction) return std::nullopt;
      divides = term->op == Op::kDiv && !HasExactReciprocal(term->operands[1]);
    }
  }
  if (constant) terms.insert(terms.begin(), *constant);
  if (!reduction) return std::nullopt;
  if (stage.tensor.type != Type::kF32 && stage.body.get() != reduction->get()) return std::nullopt;
  return Layer{stage, *reduction, std::move(terms), std::move(call), divides};
}

std::optional<GuardedRead> AsGuardedRead(const Expr& expr) {
  if (expr->op == Op::kRead) return GuardedRead{expr};
  if (expr->op != Op::kWhen || expr->operands[0]->op != Op::kRead) return std::nullopt;
  return GuardedRead{expr->operands[0], expr->indices, expr->operands[1]};
}

std::optional<Factors> FactorsOf(const Program& workload, const Layer& layer, bool integers) {
  const Expr& sum = layer.reduction;
  const std::optional<SumOfProducts> products =
      AsSumOfProducts(sum, [&](const Expr& factor) { return IsConstant(workload, factor); });
  if (!products || layer.divides) return std::nullopt;
  const bool constant = products->weighted;
  const int64_t terms = CountOf(sum->vars).AsConstant().value_or(INT64_MAX);
  const bool supported = integers ? constant && products->on_bytes() && terms <= kMostIntegerTerms
                                  : sum->type == Type::kF32;
  const Expr& weights = integers ? Uncast(products->weights) : products->weights;
  const auto source = AsGuardedRead(integers ? Uncast(products->data) : products->data);
  if (!supported || !source || IsConstant(workload, source->read) ||
      (!constant && weights->op != Op::kRead)) {
    return std::nullopt;
  }
  return Factors{*source, weights, constant};
}

}  // namespace whet::patterns
