#include "compiler/ir/exactness.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <ranges>
#include <vector>

namespace whet {
namespace {

// How far exactness propagates from a value to its operands: not at all, through what only copies,
// selects or scales an output, as far as the nearest sum of products, or all the way.
enum class Reach : uint8_t { kNone, kReturned, kToProduct, kAll };

bool IsSameValue(const Expr& a, const Expr& b) {
  return a.get() == b.get() || (a->op == Op::kRead && b->op == Op::kRead &&
                                a->tensor.name == b->tensor.name && a->indices == b->indices);
}

// Whether `expr` is 0 where `x` is, as far as its top `depth` operators show.
bool VanishesWith(const Expr& expr, const Expr& x, int depth = 4) {
  if (IsSameValue(expr, x) || IsLiteral(expr, 0)) return true;
  const auto vanishes = [&](const Expr& part) {
    return depth > 0 && VanishesWith(part, x, depth - 1);
  };
  const Op op = expr->op;
  if (op == Op::kMul) return std::ranges::any_of(expr->operands, vanishes);
  return (op == Op::kNeg || op == Op::kDiv || op == Op::kExpm1 || op == Op::kTanh) &&
         vanishes(expr->operands[0]);
}

// Whether the two values of `select` meet where its condition changes.
bool IsContinuousChoice(const Expr& select) {
  const Expr& test = select->operands[0];
  if (test->op != Op::kLt && test->op != Op::kLe) return false;
  const int zero = IsLiteral(test->operands[0], 0) ? 0 : 1;
  const Expr& x = test->operands[1 - zero];
  return IsLiteral(test->operands[zero], 0) && VanishesWith(select->operands[1], x) &&
         VanishesWith(select->operands[2], x);
}

// The x of u8(round(x) + zero_point), or of the same with i8 or without a zero point.
std::optional<Expr> QuantizedValue(const Expr& node) {
  if (node->op != Op::kCast || (node->type != Type::kU8 && node->type != Type::kI8)) {
    return std::nullopt;
  }
  const Expr& shifted = node->operands[0];
  const Expr& rounded = shifted->op == Op::kAdd ? shifted->operands[0] : shifted;
  return rounded->op == Op::kRound ? std::optional(rounded->operands[0]) : std::nullopt;
}

// The operand that makes `node` infinite or NaN when it is 0 or slightly negative.
std::optional<Expr> SingularAtZero(const Expr& node) {
  const Op op = node->op;
  if (op == Op::kDiv) return node->operands[1];
  return op == Op::kSqrt || op == Op::kLog || op == Op::kPow ? std::optional(node->operands[0])
                                                             : std::nullopt;
}

class ExactnessFinder {
 public:
  ExactnessFinder(const Program& program, bool through_products)
      : program_(program), through_products_(through_products) {
    for (const std::string& output : program.outputs) tensors_[output] = Reach::kReturned;
    for (const Operand& operand : program.operands) {
      if (operand.sources.empty()) continue;
      sources_.emplace(operand.tensor.name, &operand.sources);
      // One of its sources may be a difference.
      differences_.insert(operand.tensor.name);
    }
    for (const Stage& stage : program.stages) {
      const std::string& name = stage.tensor.name;
      if (const std::optional<Expr> extreme = AsExtreme(stage.body)) {
        extremes_.emplace(name, *extreme);
      }
      if (IsDifference(stage.body)) differences_.insert(name);
      Visit(stage.body, [&](const Expr& node) {
        if (node->op == Op::kRead ? after_integer_sum_.contains(node->tensor.name)
                                  : IsSumOfProducts(node) && IsInteger(node->type)) {
          after_integer_sum_.insert(name);
        }
      });
    }
  }

  // Traces readers before what they read. The flow can lead back to a stage that has been traced,
  // which is then traced again: at most three times, since its reach has risen each time.
  absl::flat_hash_map<std::string, Exactness> Find() {
    absl::flat_hash_map<std::string, Exactness> found;
    absl::flat_hash_map<std::string, const Stage*> traced;
    for (const Stage& stage : std::views::reverse(program_.stages)) {
      if (!sources_.empty()) traced.emplace(stage.tensor.name, &stage);
      found[stage.tensor.name] = Trace(stage);
      while (!risen_.empty()) {
        const std::string name = std::move(risen_.back());
        risen_.pop_back();
        if (const auto again = traced.find(name); again != traced.end()) {
          found[name] = Trace(*again->second);
        } else if (const auto operand = sources_.find(name); operand != sources_.end()) {
          const Reach reach = tensors_[name];
          for (const std::string& source : *operand->second) RaiseTensor(source, reach);
        }
      }
    }
    return found;
  }

 private:
  Exactness Trace(const Stage& stage) {
    std::vector<Expr> nodes;
    Visit(stage.body, [&](const Expr& node) { nodes.push_back(node); });
    nodes_ = {{stage.body.get(), tensors_[stage.tensor.name]}};
    Reach furthest = Reach::kNone;
    for (const Expr& node : std::views::reverse(nodes)) {
      const auto used = nodes_.find(node.get());
      if (used == nodes_.end()) continue;
      const Reach reach = used->second;
      furthest = std::max(furthest, reach);
      Propagate(node, reach, after_integer_sum_.contains(stage.tensor.name));
    }
    if (furthest == Reach::kNone) return Exactness::kFree;
    return furthest == Reach::kReturned ? Exactness::kReturned : Exactness::kDecisive;
  }

  void RaiseTensor(const std::string& name, Reach to) {
    Reach& known = tensors_[name];
    if (to <= known) return;
    known = to;
    if (!sources_.empty()) risen_.push_back(name);
  }

  // The reduction, if `expr` is a maximum or minimum, perhaps cast or limited by a literal.
  std::optional<Expr> AsExtreme(const Expr& expr) const {
    const Op op = expr->op;
    if (TakesHighest(op) || TakesLowest(op)) return expr;
    if (op == Op::kRead) {
      const auto found = extremes_.find(expr->tensor.name);
      return found == extremes_.end() ? std::nullopt : std::optional(found->second);
    }
    const bool limits =
        op >= Op::kMin && op <= Op::kMaximum && expr->operands[1]->op == Op::kLiteral;
    return limits || op == Op::kCast ? AsExtreme(expr->operands[0]) : std::nullopt;
  }

  // Whether `expr` is a float subtraction, perhaps negated or scaled by a literal.
  bool IsDifference(const Expr& expr) const {
    const Op op = expr->op;
    if (!IsFloat(expr->type)) return false;
    if (op == Op::kRead) return differences_.contains(expr->tensor.name);
    if (op == Op::kNeg || op == Op::kAbs) return IsDifference(expr->operands[0]);
    if (op != Op::kAdd && op != Op::kMul) return op == Op::kSub;
    const int side = expr->operands[0]->op == Op::kLiteral ? 0 : 1;
    const Expr& literal = expr->operands[side];
    if (literal->op != Op::kLiteral) return false;
    return op == Op::kAdd ? literal->real < 0 : IsDifference(expr->operands[1 - side]);
  }

  Reach ReachOfComparison(const Expr& a, const Expr& b) const {
    const auto is_infinite = [](const Expr& x) {
      return x->op == Op::kLiteral && std::isinf(x->real);
    };
    if (IsSameValue(a, b) || is_infinite(a) || is_infinite(b)) return Reach::kNone;
    const std::optional<Expr> left = AsExtreme(a);
    const std::optional<Expr> right = AsExtreme(b);
    if (!left && !right) return Reach::kAll;
    absl::flat_hash_set<std::string> names;
    for (const Expr& read : Reads(left.value_or(a))) names.insert(read->tensor.name);
    const auto shared = [&](const Expr& read) { return names.contains(read->tensor.name); };
    if (std::ranges::none_of(Reads(right.value_or(b)), shared)) return Reach::kAll;
    const bool opposite = left && right && TakesHighest((*left)->op) != TakesHighest((*right)->op);
    return opposite ? Reach::kNone : Reach::kToProduct;
  }

  // The exactness that the operands of `node` need, given that its own value needs `reach`.
  Reach ReachOfOperands(const Expr& node, Reach reach) const {
    const Op op = node->op;
    const bool floats = !node->operands.empty() && IsFloat(node->operands[0]->type);
    if (op >= Op::kEq && op <= Op::kLe)
      return ReachOfComparison(node->operands[0], node->operands[1]);
    if ((op >= Op::kFloor && op <= Op::kRound) || (op == Op::kRem && floats) ||
        (op == Op::kCast && floats && !IsFloat(node->type))) {
      return Reach::kAll;
    }
    if (IsSumOfProducts(node))
      return through_products_ && floats && reach == Reach::kAll ? reach : Reach::kNone;
    if (reach != Reach::kReturned)
      return IsTranscendental(op) ? std::min(reach, Reach::kToProduct) : reach;
    const bool adds = op == Op::kAdd || op == Op::kSub || op == Op::kSum;
    return (adds && floats) || IsTranscendental(op) ? Reach::kNone : reach;
  }

  void Propagate(const Expr& node, Reach reach, bool after_integer_sum) {
    const auto raise = [](Reach& known, Reach to) { known = std::max(known, to); };
    if (node->op == Op::kRead) return RaiseTensor(node->tensor.name, reach);
    if (const std::optional<Expr> value = QuantizedValue(node)) {
      const Expr& shifted = node->operands[0];
      if (shifted->op == Op::kAdd) raise(nodes_[shifted->operands[1].get()], reach);
      return raise(nodes_[value->get()],
                   after_integer_sum ? reach : std::max(reach, Reach::kToProduct));
    }
    const Reach below = ReachOfOperands(node, reach);
    const int skipped = node->op == Op::kSelect && IsContinuousChoice(node) ? 1 : 0;
    for (const Expr& operand : std::span(node->operands).subspan(skipped)) {
      raise(nodes_[operand.get()], below);
    }
    if (const std::optional<Expr> operand = SingularAtZero(node);
        operand && IsDifference(*operand)) {
      raise(nodes_[operand->get()], Reach::kToProduct);
    }
  }

  const Program& program_;
  const bool through_products_;
  absl::flat_hash_map<std::string, const std::vector<std::string>*> sources_;  // By operand.
  std::vector<std::string> risen_;  // Tensors whose new reach is yet to be passed on.
  absl::flat_hash_map<std::string, Reach> tensors_;
  absl::flat_hash_map<const ExprNode*, Reach> nodes_;   // Of the stage that is being traced.
  absl::flat_hash_map<std::string, Expr> extremes_;     // AsExtreme of the stages that have one.
  absl::flat_hash_set<std::string> differences_;        // The stages that IsDifference accepts.
  absl::flat_hash_set<std::string> after_integer_sum_;  // Stages after a sum of integer products.
};

}  // namespace

absl::flat_hash_map<std::string, Exactness> FindExactness(const Program& program) {
  return ExactnessFinder(program, /*through_products=*/true).Find();
}

absl::flat_hash_set<std::string> FindDecisiveSums(const Program& program) {
  absl::flat_hash_set<std::string> found;
  for (const auto& [name, exactness] :
       ExactnessFinder(program, /*through_products=*/false).Find()) {
    if (exactness == Exactness::kDecisive) found.insert(name);
  }
  return found;
}

}  // namespace whet
