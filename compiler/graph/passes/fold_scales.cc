#include "compiler/graph/passes/fold_scales.h"

#include <algorithm>
#include <optional>

#include "compiler/graph/analysis.h"
#include "compiler/ir/exactness.h"
#include "compiler/ir/scales.h"

namespace whet {
namespace {

// x * scale + shift.
struct ScaleAndShift {
  std::optional<Expr> scale;
  std::optional<Expr> shift;

  // Appends `op` with the constant `by`. `checked` is that constant with its range check.
  void Apply(Op op, const Expr& by, const Expr& checked) {
    if (op == Op::kAdd || op == Op::kSub) {
      const Expr alone = op == Op::kAdd ? by : Unary(Op::kNeg, by);
      shift = shift ? Binary(op, *shift, by) : alone;
      return;
    }
    const Expr alone = op == Op::kMul ? by : Literal(by->type, 1) / by;
    scale = scale ? Binary(op, *scale, by) : alone;
    if (shift) shift = Binary(op, *shift, checked);
  }
};

// What the expressions of constants say about their values.
class ConstantFacts {
 public:
  // Takes in a stage. Those that it reads have been added.
  void Add(const Stage& stage) {
    const std::string& name = stage.tensor.name;
    if (IsNonzeroRoot(stage.body)) nonzero_roots_.insert(name);
    if (MayBeExtreme(stage.body)) extreme_.insert(name);
    if (InvolvesRoot(stage.body)) rooted_.insert(name);
  }

  // sqrt(variance + epsilon), the one divisor that is known not to be tiny.
  bool IsNonzeroRoot(const Expr& expr) const {
    if (expr->op == Op::kRead) return nonzero_roots_.contains(expr->tensor.name);
    return expr->op == Op::kSqrt && expr->operands[0]->op == Op::kAdd &&
           std::ranges::any_of(expr->operands[0]->operands, [](const Expr& term) {
             return term->op == Op::kLiteral && term->real > 0 && IsModerateScale(term->real);
           });
  }

  // Whether `expr` may be huge, tiny or infinite although the weights are not.
  bool MayBeExtreme(const Expr& expr) const {
    return AnyNode(expr, [&](const Expr& node) {
      if (node->op == Op::kRead) return extreme_.contains(node->tensor.name);
      if (node->op == Op::kDiv && IsFloat(node->type)) {
        return !HasReciprocal(node->operands[1]) && !IsNonzeroRoot(node->operands[1]);
      }
      return IsTranscendental(node->op) || node->op == Op::kProduct || !IsModerateScale(node->real);
    });
  }

  // Whether `expr` has such a root, as a batch norm's scale does. No result is exact after one.
  bool InvolvesRoot(const Expr& expr) const {
    return AnyNode(expr, [&](const Expr& node) {
      return node->op == Op::kRead ? rooted_.contains(node->tensor.name) : IsNonzeroRoot(node);
    });
  }

 private:
  NameSet nonzero_roots_;
  NameSet extreme_;
  NameSet rooted_;
};

class ScaleFolder {
 public:
  ScaleFolder(const Stage& stage, const StageInfo& info, const NameSet& constants,
              const ConstantFacts& facts, Exactness exactness)
      : info_(info),
        constants_(constants),
        facts_(facts),
        exactness_(exactness),
        as_written_(exactness == Exactness::kDecisive && !facts.InvolvesRoot(stage.body)),
        requantizes_(exactness == Exactness::kFree && Contains(stage.body, Op::kRound)),
        after_sum_(NodesOverReductions(stage.body)) {
    Visit(stage.body, [&](const Expr& node) {
      for (const Expr& operand : node->operands) ++uses_[operand.get()];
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
    if (op < Op::kAdd || op > Op::kDiv || (IsFloat(expr->type) ? as_written_ : op == Op::kDiv)) {
      return std::nullopt;
    }
    const int side = after_sum_.contains(expr->operands[0].get()) ? 0 : 1;
    const Expr& other = expr->operands[1 - side];
    if ((side == 1 && (op == Op::kSub || op == Op::kDiv)) || !IsConstant(other, constants_) ||
        Reads(other).empty()) {
      return std::nullopt;
    }
    if (op == Op::kDiv && !facts_.IsNonzeroRoot(other)) return std::nullopt;
    if (op >= Op::kMul && !requantizes_ && facts_.MayBeExtreme(other)) return std::nullopt;
    return side;
  }

  Expr FoldOperands(const Expr& expr) {
    std::vector<Expr> operands;
    for (const Expr& operand : expr->operands) operands.push_back(Fold(operand));
    const auto inverts = exactness_ == Exactness::kFree ? HasReciprocal : HasExactReciprocal;
    if (expr->op == Op::kDiv && inverts(operands[1])) {
      return operands[0] * Literal(expr->type, 1 / operands[1]->real);
    }
    return WithOperands(expr, std::move(operands));
  }

  // `scale`, with a check that fails prepack if it is so large that what it multiplies would
  // overflow. The importer has seen a model's own weights, but not those that replace them.
  Expr Checked(const Expr& scale) const {
    if (!IsFloat(scale->type) || facts_.InvolvesRoot(scale)) return scale;
    const Expr huge = Binary(Op::kLt, Literal(scale->type, 0x1p100), Unary(Op::kAbs, scale));
    return Lookup(Var("moderate", 1), Cast(Type::kI32, huge), scale);
  }

  // Gathers the run that ends at `expr`, and returns what it starts from. A run has room for
  // `factors` float factors, since the product of more might fail Checked although each is
  // moderate.
  Expr GatherRun(const Expr& expr, ScaleAndShift& run, int factors = 2) const {
    const auto is_factor = [&](const Expr& node) {
      return node->op == Op::kMul && IsFloat(node->type) && !requantizes_ &&
             !facts_.InvolvesRoot(node);
    };
    const int side = VaryingSide(expr).value_or(0);
    const Expr& below = expr->operands[side];
    if (is_factor(expr)) --factors;
    const bool goes_on =
        uses_.at(below.get()) == 1 && VaryingSide(below) && (factors > 0 || !is_factor(below));
    Expr start = goes_on ? GatherRun(below, run, factors) : below;
    const Expr& by = expr->operands[1 - side];
    run.Apply(expr->op, by, Checked(by));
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
    if (sum->op != Op::kSum || uses_.at(sum.get()) > 1 || !IsFloat(sum->type) || !info_.weights ||
        (*info_.weights)->op != Op::kRead) {
      return std::nullopt;
    }
    const Expr& weights = *info_.weights;
    const std::set<Var> vars = FreeVars(weights);
    const Shape shape = ExtentsOf({vars.begin(), vars.end()});
    if (!std::ranges::includes(vars, FreeVars(scale)) || Inflates(weights, shape) ||
        !ElementCount(shape).is_constant()) {
      return std::nullopt;
    }
    const std::vector<Expr>& factors = sum->operands[0]->operands;
    const Expr& data = factors[factors[0].get() == weights.get() ? 1 : 0];
    return Reduce(Op::kSum, sum->vars, data * (weights * Checked(scale)));
  }

  const StageInfo& info_;
  const NameSet& constants_;
  const ConstantFacts& facts_;
  const Exactness exactness_;
  const bool as_written_;  // Whether float arithmetic must stay as it is.
  // Inside a quantised network, the only place where a rounding is free. The importer has checked
  // the scale whose reciprocal it multiplies by.
  const bool requantizes_;
  const NodeSet after_sum_;
  absl::flat_hash_map<const ExprNode*, int> uses_;
  absl::flat_hash_map<const ExprNode*, Expr> done_;
};

}  // namespace

Program FoldScales(Program program) {
  const NameSet constants = ConstantTensors(program);
  const auto exactness = FindExactness(program);
  ConstantFacts facts;
  for (Stage& stage : program.stages) {
    if (constants.contains(stage.tensor.name)) facts.Add(stage);
    if (IsConstant(stage.body, constants)) continue;
    const StageInfo info = AnalyzeStage(stage, constants);
    if (!info.is_contraction()) continue;
    stage.body = ScaleFolder(stage, info, constants, facts, exactness.at(stage.tensor.name))
                     .Fold(stage.body);
  }
  return program;
}

}  // namespace whet
