#include "compiler/graph/keys/key_version_2.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "compiler/graph/analysis.h"
#include "compiler/graph/edit.h"
#include "compiler/schedule/sum_of_products.h"
#include "proto/status.h"

namespace whet {
namespace {

// The literal in `x * literal` or `x + literal`.
std::optional<double> LiteralAfter(const Expr& expr, Op op) {
  if (expr->op != op || expr->operands[1]->op != Op::kLiteral) return std::nullopt;
  return expr->operands[1]->real;
}

// x / (exp(x * (x * x * a + b)) + 1) was x * 0.5 * (tanh(x * (x * x * -a/2 + -b/2)) + 1).
Expr GeluByTanh(const Expr& quotient) {
  const Expr& divisor = quotient->operands[1];
  if (LiteralAfter(divisor, Op::kAdd) != 1 || divisor->operands[0]->op != Op::kExp) return quotient;
  const Expr& power = divisor->operands[0]->operands[0];
  if (power->op != Op::kMul) return quotient;
  const Expr& polynomial = power->operands[1];
  const std::optional<double> b = LiteralAfter(polynomial, Op::kAdd);
  if (!b || std::abs(*b + 1.5957692) > 1e-6) return quotient;
  const std::optional<double> a = LiteralAfter(polynomial->operands[0], Op::kMul);
  if (!a) return quotient;
  const auto number = [&](double value) { return Literal(quotient->type, value); };
  const Expr& square = polynomial->operands[0]->operands[0];
  const Expr angle = power->operands[0] * (square * number(*a / -2) + number(*b / -2));
  return quotient->operands[0] * number(0.5) * (Unary(Op::kTanh, angle) + number(1));
}

// erfc(x * -c) was erf(x * c) + 1.
Expr GeluByErf(const Expr& erfc) {
  const Expr& product = erfc->operands[0];
  const std::optional<double> factor = LiteralAfter(product, Op::kMul);
  if (!factor) return erfc;
  return Unary(Op::kErf, product->operands[0] * Literal(erfc->type, -*factor)) +
         Literal(erfc->type, 1);
}

// log1p(x) was log(1 + x). In LogSoftmax, log1p(f32(sum(f64(e)) - 1)) was log(sum(e)).
Expr PlainLog(const Expr& log1p) {
  const Expr& argument = log1p->operands[0];
  const Expr& excess = Uncast(argument);
  if (excess->op == Op::kSub && IsLiteral(excess->operands[1], 1) &&
      excess->operands[0]->op == Op::kSum) {
    const Expr& sum = excess->operands[0];
    const Expr& term = Uncast(sum->operands[0]);
    if (term->type == log1p->type) return Unary(Op::kLog, Reduce(Op::kSum, sum->vars, term));
  }
  return Unary(Op::kLog, Literal(log1p->type, 1) + argument);
}

// ArgMax chose by `select(v < best, none, position)`, ArgMin by `best < v`, and now both choose by
// `select(v == best || !(v == v), position, none)`.
Expr HideChoiceOfBest(const Expr& select) {
  const Expr& test = select->operands[0];
  const auto is_none = [&](int branch) {
    const Expr& value = select->operands[branch];
    return value->op == Op::kLiteral &&
           (value->integer == Identity(Op::kMinOf, Type::kI64)->integer ||
            value->integer == Identity(Op::kMaxOf, Type::kI64)->integer);
  };
  if (test->op == Op::kOr && test->operands[0]->op == Op::kEq && is_none(2)) {
    return Select(test->operands[0], select->operands[1], select->operands[2]);
  }
  if (test->op != Op::kLt || !is_none(1)) return select;
  const int value =
      FreeVars(test->operands[0]).size() >= FreeVars(test->operands[1]).size() ? 0 : 1;
  return Select(Binary(Op::kEq, test->operands[value], test->operands[1 - value]),
                select->operands[2], select->operands[1]);
}

// Version 1 was free with reciprocals, and folded every constant scale and shift after a sum.
class ScaleHider {
 public:
  // May add to `operands`.
  ScaleHider(const Stage& stage, const NameSet& constants, std::vector<Operand>& operands)
      : axes_(stage.axes),
        has_sum_(Contains(stage.body, Op::kSum)),
        constants_(constants),
        operands_(operands) {}

  Expr Hide(const Expr& node) const {
    if (node->op == Op::kDiv) return AsProduct(node);
    if (ScalesTwice(node)) return node->operands[0];
    if (!has_sum_ || !IsBinary(node->op) || !IsWeight(node->operands[1])) return node;
    const Expr& value = node->operands[0];
    if (node->op == Op::kMul) return Scaled(value, node->operands[1]);
    if (node->op != Op::kAdd && node->op != Op::kSub) return node;
    if (!Applies(value, Op::kAdd)) return value + node->operands[1];
    return value->operands[0] + Wider(value->operands[1], node->operands[1]);
  }

 private:
  static const Expr& Wider(const Expr& a, const Expr& b) {
    return FreeVars(b).size() > FreeVars(a).size() ? b : a;
  }

  // Dynamic quantisation multiplies twice by the root of a reciprocal that might overflow.
  static bool ScalesTwice(const Expr& node) {
    if (node->op != Op::kMul || node->operands[0]->op != Op::kMul) return false;
    const Expr& first = node->operands[0]->operands[1];
    const Expr& second = node->operands[1];
    return first->op == Op::kRead && second->op == Op::kRead && first->indices.empty() &&
           first->tensor == second->tensor;
  }

  bool IsWeight(const Expr& expr) const {
    return Uncast(expr)->op == Op::kRead && constants_.contains(Uncast(expr)->tensor.name);
  }

  bool Applies(const Expr& expr, Op op) const {
    return expr->op == op && IsWeight(expr->operands[1]);
  }

  // A read stands for its own reciprocal, which was computed ahead or once for a row.
  Expr AsProduct(const Expr& quotient) const {
    const Expr& dividend = quotient->operands[0];
    const Expr& divisor = quotient->operands[1];
    if (dividend->op == Op::kLiteral) return quotient;
    if (divisor->op == Op::kLiteral) return dividend * Literal(divisor->type, 1 / divisor->real);
    if (IsWeight(divisor)) return Hide(dividend * divisor);
    if (Uncast(divisor)->op == Op::kIndex) return dividend * ShareOf(divisor);
    const bool is_broadcast = divisor->op == Op::kRead && FreeVars(divisor).size() < axes_.size();
    return is_broadcast ? dividend * divisor : quotient;
  }

  // A padded average pool had a table of the reciprocals of its windows' sizes.
  Expr ShareOf(const Expr& count) const {
    std::vector<Var> axes = axes_;
    std::erase_if(axes, [used = FreeVars(count)](const Var& axis) { return !used.contains(axis); });
    const Tensor table{Cat("share", operands_.size()), count->type, ExtentsOf(axes)};
    if (!IsConstant(count, constants_)) return Literal(count->type, 1) / count;
    operands_.push_back({table, /*constant=*/true});
    return Read(table, {axes.begin(), axes.end()});
  }

  Expr Scaled(const Expr& value, const Expr& scale) const {
    if (Applies(value, Op::kAdd)) return Scaled(value->operands[0], scale) + value->operands[1];
    if (Applies(value, Op::kMul)) return value->operands[0] * Wider(value->operands[1], scale);
    const bool joins_weights =
        IsSumOfProducts(value) && IsWeight(value->operands[0]->operands[1]) &&
        std::ranges::includes(FreeVars(value->operands[0]->operands[1]), FreeVars(scale));
    return joins_weights ? value : value * scale;
  }

  const std::vector<Var> axes_;
  const bool has_sum_;
  const NameSet& constants_;
  std::vector<Operand>& operands_;
};

// The stage that held a reciprocal may now hold a row's root, which its readers divide by, or the
// root that ScalesTwice is about.
Expr HideRoot(const Stage& stage, bool is_output) {
  const Expr& body = stage.body;
  if (body->op == Op::kSqrt && (ReductionOf(body) || !is_output)) {
    return Literal(body->type, 1) / body;
  }
  const bool is_scale = stage.axes.empty() && !Contains(body, Op::kSum) && body->op == Op::kDiv &&
                        IsLiteral(body->operands[0], 1) && body->operands[1]->op == Op::kSqrt;
  return is_scale ? body->operands[0] / body->operands[1]->operands[0] : body;
}

// A scale and its reciprocal were two operands, where a layer that divides has one.
void MergeScales(Program& workload) {
  const auto is_scale = [](const Operand& operand) {
    return operand.constant && operand.tensor.type == Type::kF32 && operand.tensor.shape.empty();
  };
  const auto first = std::ranges::find_if(workload.operands, is_scale);
  NameSet scales;
  for (const Operand& operand : workload.operands) {
    if (is_scale(operand)) scales.insert(operand.tensor.name);
  }
  for (Stage& stage : workload.stages) {
    stage.body = ReplaceReads(stage.body, [&](const Expr& read) {
      return scales.contains(read->tensor.name) ? Read(first->tensor, {}) : read;
    });
  }
}

}  // namespace

Expr WithVersion1Functions(const Expr& expr) {
  return Rewrite(expr, [](const Expr& node) {
    const std::vector<Expr>& in = node->operands;
    switch (node->op) {
      case Op::kMaximumOf:
        return Reduce(Op::kMaxOf, node->vars, in[0]);
      case Op::kMinimumOf:
        return Reduce(Op::kMinOf, node->vars, in[0]);
      case Op::kMaximum:
        return Binary(Op::kMax, in[0], in[1]);
      case Op::kMinimum:
        return Binary(Op::kMin, in[0], in[1]);
      case Op::kExpm1:
        return Unary(Op::kExp, in[0]) - Literal(node->type, 1);
      case Op::kLog1p:
        return PlainLog(node);
      case Op::kErfc:
        return GeluByErf(node);
      case Op::kDiv:
        return IsFloat(node->type) ? GeluByTanh(node) : node;
      default:
        return node;
    }
  });
}

Program HideVersion2(Program workload) {
  const NameSet constants = ConstantTensors(workload);
  for (Stage& stage : workload.stages) {
    const ScaleHider scales(stage, constants, workload.operands);
    stage.body = Rewrite(WithVersion1Functions(stage.body), [&](const Expr& node) {
      if (node->op == Op::kSelect && node->type == Type::kI64) return HideChoiceOfBest(node);
      return IsFloat(node->type) ? scales.Hide(node) : node;
    });
    stage.body = HideRoot(stage, workload.IsOutput(stage.tensor.name));
  }
  MergeScales(workload);
  for (Operand& operand : workload.operands) {
    if (IsFloat(operand.tensor.type)) operand.values.reset();
    operand.exact_in.reset();
    operand.mostly_small = false;
  }
  return workload;
}

}  // namespace whet
