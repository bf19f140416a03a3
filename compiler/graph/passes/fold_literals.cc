#include "compiler/graph/passes/fold_literals.h"

#include <cmath>
#include <optional>

#include "compiler/graph/analysis.h"
#include "compiler/ir/exactness.h"

namespace whet {
namespace {

// Narrow, since the weights are not known here. Trained scalars are near 1.
bool IsMildScale(double scale) { return std::abs(scale) >= 0x1p-10 && std::abs(scale) <= 0x1p10; }

struct WithLiteral {
  Expr other;
  double literal;
};

// `expr` as `op` of a literal and something else. Only a sum or a product may have it first.
std::optional<WithLiteral> SplitLiteral(const Expr& expr, Op op) {
  if (expr->op != op) return std::nullopt;
  const int side = expr->operands[0]->op == Op::kLiteral && op <= Op::kMul ? 0 : 1;
  if (expr->operands[side]->op != Op::kLiteral) return std::nullopt;
  return WithLiteral{expr->operands[1 - side], expr->operands[side]->real};
}

class LiteralFolder {
 public:
  LiteralFolder(const Stage& stage, const StageInfo& info, const NameSet& constants)
      : info_(info), constants_(constants) {
    Visit(stage.body, [&](const Expr& node) {
      for (const Expr& operand : node->operands) ++uses_[operand.get()];
    });
  }

  Expr Fold(const Expr& expr) {
    if (const auto found = done_.find(expr.get()); found != done_.end()) return found->second;
    std::optional<Expr> folded = FoldHardSwish(expr);
    if (!folded) folded = ScaledLayer(expr, 1);
    if (!folded) {
      std::vector<Expr> operands = expr->operands;
      for (Expr& operand : operands) operand = IsReduction(operand->op) ? operand : Fold(operand);
      folded = WithOperands(expr, std::move(operands));
    }
    return done_.emplace(expr.get(), *folded).first->second;
  }

 private:
  static Expr F32(double value) { return Literal(Type::kF32, value); }
  bool UsedOnce(const Expr& expr) const { return uses_.at(expr.get()) == 1; }

  // `expr` times `factor`, if `expr` is (sum + bias) * scale + shift.
  std::optional<Expr> ScaledLayer(const Expr& expr, double factor) const {
    const std::optional<WithLiteral> shifted = SplitLiteral(expr, Op::kAdd);
    if (!shifted || !UsedOnce(shifted->other)) return std::nullopt;
    const std::optional<WithLiteral> scaled = SplitLiteral(shifted->other, Op::kMul);
    if (!scaled || !UsedOnce(scaled->other)) return std::nullopt;
    return ScaledSum(scaled->other, scaled->literal * factor, shifted->literal * factor);
  }

  // `expr` times `scale` plus `shift`, if `expr` is sum + bias.
  std::optional<Expr> ScaledSum(const Expr& expr, double scale, double shift) const {
    if (expr->op != Op::kAdd || !IsMildScale(scale)) return std::nullopt;
    const Expr& sum = expr->operands[0];
    const Expr& bias = expr->operands[1];
    if (sum.get() != info_.reduction->get() || !UsedOnce(sum) || !IsConstant(bias, constants_)) {
      return std::nullopt;
    }
    std::vector<Expr> factors = sum->operands[0]->operands;
    Expr& weights = factors[factors[0].get() == info_.weights->get() ? 0 : 1];
    weights = weights * F32(scale);
    return Reduce(Op::kSum, sum->vars, factors[0] * factors[1]) + (bias * F32(scale) + F32(shift));
  }

  std::optional<Expr> FoldHardSwish(Expr expr) const {
    double factor = 1;
    int factors = 0;
    while (const std::optional<WithLiteral> scaled = SplitLiteral(expr, Op::kMul)) {
      if (!UsedOnce(scaled->other)) return std::nullopt;
      factor *= scaled->literal;
      ++factors;
      expr = scaled->other;
    }
    if (expr->op != Op::kMul || factor <= 0 || !IsMildScale(factor)) return std::nullopt;
    const Expr& layer = expr->operands[0];
    const auto highest = SplitLiteral(expr->operands[1], Op::kMin);
    const auto lowest = highest ? SplitLiteral(highest->other, Op::kMax) : std::nullopt;
    const auto offset = lowest ? SplitLiteral(lowest->other, Op::kAdd) : std::nullopt;
    if (!offset || offset->other.get() != layer.get() || uses_.at(layer.get()) != 2 ||
        !UsedOnce(expr->operands[1]) || !UsedOnce(highest->other) || !UsedOnce(lowest->other)) {
      return std::nullopt;
    }
    const double root = std::sqrt(factor);
    std::optional<Expr> scaled = ScaledLayer(layer, root);
    if (!scaled && factors > 1) scaled = ScaledSum(layer, root, 0);
    if (!scaled) return std::nullopt;
    const Expr raised =
        Binary(Op::kMax, *scaled + F32(offset->literal * root), F32(lowest->literal * root));
    return *scaled * Binary(Op::kMin, raised, F32(highest->literal * root));
  }

  const StageInfo& info_;
  const NameSet& constants_;
  absl::flat_hash_map<const ExprNode*, int> uses_;
  absl::flat_hash_map<const ExprNode*, Expr> done_;
};

}  // namespace

Program FoldLiterals(Program program) {
  const NameSet constants = ConstantTensors(program);
  const auto exactness = FindExactness(program);
  for (Stage& stage : program.stages) {
    if (constants.contains(stage.tensor.name) || IsReduction(stage.body->op) ||
        exactness.at(stage.tensor.name) != Exactness::kFree) {
      continue;
    }
    const StageInfo info = AnalyzeStage(stage, constants);
    if (!info.weights || (*info.weights)->op != Op::kRead || (*info.weights)->type != Type::kF32) {
      continue;
    }
    stage.body = LiteralFolder(stage, info, constants).Fold(stage.body);
  }
  return program;
}

}  // namespace whet
