#include "compiler/graph/fold_scales.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "compiler/graph/analysis.h"

namespace whet {
namespace {

// x * scale + shift.
struct ScaleAndShift {
  std::optional<Expr> scale;
  std::optional<Expr> shift;

  // Follows with `op` and the constant `by`.
  void Apply(Op op, const Expr& by) {
    if (op == Op::kAdd || op == Op::kSub) {
      const Expr alone = op == Op::kAdd ? by : Unary(Op::kNeg, by);
      shift = shift ? Binary(op, *shift, by) : alone;
      return;
    }
    const Expr alone = op == Op::kMul ? by : Literal(by->type, 1) / by;
    scale = scale ? Binary(op, *scale, by) : alone;
    if (shift) shift = Binary(op, *shift, by);
  }
};

class ScaleFolder {
 public:
  ScaleFolder(const Stage& stage, const Anatomy& anatomy, const NameSet& constants)
      : anatomy_(anatomy), constants_(constants) {
    Visit(stage.body, [&](const Expr& node) {
      if (IsReduction(node->op)) after_sum_.insert(node.get());
      for (const Expr& operand : node->operands) {
        ++uses_[operand.get()];
        if (after_sum_.contains(operand.get())) after_sum_.insert(node.get());
      }
    });
  }

  Expr Fold(const Expr& expr) {
    if (!after_sum_.contains(expr.get()) || IsReduction(expr->op)) return expr;
    if (const auto found = done_.find(expr.get()); found != done_.end()) return found->second;
    Expr folded = VaryingSide(expr) ? FoldRun(expr) : FoldOperands(expr);
    done_.emplace(expr.get(), folded);
    return folded;
  }

 private:
  // Which operand comes from the sum, if `expr` scales or shifts it by a constant tensor. Literals
  // are left as written: they cost no loads, and (x + c) - c may be meant to round.
  std::optional<int> VaryingSide(const Expr& expr) const {
    const Op op = expr->op;
    if (op < Op::kAdd || op > Op::kDiv || (op == Op::kDiv && !IsFloat(expr->type))) {
      return std::nullopt;
    }
    const int side = after_sum_.contains(expr->operands[0].get()) ? 0 : 1;
    const Expr& other = expr->operands[1 - side];
    if ((side == 1 && (op == Op::kSub || op == Op::kDiv)) || !IsConstant(other, constants_) ||
        Reads(other).empty()) {
      return std::nullopt;
    }
    return side;
  }

  Expr FoldOperands(const Expr& expr) {
    std::vector<Expr> operands;
    operands.reserve(expr->operands.size());
    for (const Expr& operand : expr->operands) operands.push_back(Fold(operand));
    if (expr->op == Op::kDiv && IsFloat(expr->type) && operands[1]->op == Op::kLiteral) {
      const Expr reciprocal = Literal(expr->type, 1 / operands[1]->real);
      if (std::isnormal(static_cast<float>(reciprocal->real))) return operands[0] * reciprocal;
    }
    return WithOperands(expr, std::move(operands));
  }

  // Gathers the run that ends at `expr`, and returns what it starts from.
  Expr GatherRun(const Expr& expr, ScaleAndShift& run) const {
    const int side = VaryingSide(expr).value_or(0);
    const Expr& below = expr->operands[side];
    const bool goes_on = uses_.at(below.get()) == 1 && VaryingSide(below);
    Expr start = goes_on ? GatherRun(below, run) : below;
    run.Apply(expr->op, expr->operands[1 - side]);
    return start;
  }

  Expr FoldRun(const Expr& expr) {
    ScaleAndShift run;
    const Expr start = GatherRun(expr, run);
    Expr value = Fold(start);
    if (run.scale) value = ScaledSum(start, *run.scale).value_or(value * *run.scale);
    return run.shift ? value + *run.shift : value;
  }

  // `sum * scale` with the scale in the weights, if they vary wherever it does.
  std::optional<Expr> ScaledSum(const Expr& sum, const Expr& scale) const {
    if (sum->op != Op::kSum || uses_.at(sum.get()) > 1 || !IsFloat(sum->type) ||
        !anatomy_.weights || (*anatomy_.weights)->op != Op::kRead) {
      return std::nullopt;
    }
    const Expr& weights = *anatomy_.weights;
    const std::set<Var> vars = FreeVars(weights);
    const Shape shape = ExtentsOf({vars.begin(), vars.end()});
    if (!std::ranges::includes(vars, FreeVars(scale)) || Inflates(weights, shape) ||
        !ElementCount(shape).is_constant()) {
      return std::nullopt;
    }
    const std::vector<Expr>& factors = sum->operands[0]->operands;
    const Expr& data = factors[factors[0].get() == weights.get() ? 1 : 0];
    return Reduce(Op::kSum, sum->vars, data * (weights * scale));
  }

  const Anatomy& anatomy_;
  const NameSet& constants_;
  absl::flat_hash_set<const ExprNode*> after_sum_;
  absl::flat_hash_map<const ExprNode*, int> uses_;
  absl::flat_hash_map<const ExprNode*, Expr> done_;
};

}  // namespace

Program FoldScales(Program program) {
  const NameSet constants = ConstantTensors(program);
  for (Stage& stage : program.stages) {
    if (IsConstant(stage.body, constants)) continue;
    const Anatomy anatomy = Dissect(stage, constants);
    if (!anatomy.is_contraction()) continue;
    stage.body = ScaleFolder(stage, anatomy, constants).Fold(stage.body);
  }
  return program;
}

}  // namespace whet
