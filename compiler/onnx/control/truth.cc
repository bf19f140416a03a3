#include "compiler/onnx/control/truth.h"

#include <set>
#include <utility>

#include "compiler/onnx/conditions.h"
#include "compiler/onnx/control/blocks.h"
#include "compiler/onnx/fold.h"

namespace whet::importer {
namespace {

// Follows comparisons of sizes through the stages that hold them.
class SlackFinder {
 public:
  explicit SlackFinder(const Builder& builder) : builder_(builder) {}

  std::optional<Extent> Slack(const Expr& truth) {
    if (--steps_left_ < 0) return std::nullopt;
    std::optional<Extent> slack = SlackOfOperation(truth);
    if (!slack || !IsTractable(*slack)) return std::nullopt;
    if (ProveNonNegative(*slack, builder_.ranges())) return 0;
    return ProveNonNegative(-1 - *slack, builder_.ranges()) ? -1 : slack;
  }

 private:
  std::optional<Extent> SlackOfOperation(const Expr& truth) {
    switch (truth->op) {
      case Op::kLiteral:
        return truth->integer - 1;
      case Op::kRead: {
        const std::optional<Expr> element = Element(truth);
        return element ? Slack(*element) : std::nullopt;
      }
      case Op::kNot: {
        const std::optional<Extent> opposite = Slack(truth->operands[0]);
        return opposite ? std::optional(-1 - *opposite) : std::nullopt;
      }
      case Op::kCast: {
        const std::optional<Extent> number = Whole(truth->operands[0]);
        return number ? std::optional(Max(*number, -*number) - 1) : std::nullopt;
      }
      case Op::kAnd:
      case Op::kOr:
        return Junction(truth);
      case Op::kEq:
      case Op::kLt:
      case Op::kLe:
        return Comparison(truth);
      default:
        return std::nullopt;
    }
  }

  std::optional<Extent> Junction(const Expr& truth) {
    const std::optional<Extent> a = Slack(truth->operands[0]);
    const std::optional<Extent> b = Slack(truth->operands[1]);
    Extent decisive = truth->op == Op::kAnd ? -1 : 0;
    if (a == decisive || b == decisive) return decisive;
    if (!a || !b) return std::nullopt;
    return truth->op == Op::kAnd ? Min(*a, *b) : Max(*a, *b);
  }

  std::optional<Extent> Comparison(const Expr& truth) {
    const std::optional<Extent> a = Whole(truth->operands[0]);
    const std::optional<Extent> b = Whole(truth->operands[1]);
    if (!a || !b) return std::nullopt;
    if (truth->op == Op::kEq) return Min(*a - *b, *b - *a);
    return *b - *a - (truth->op == Op::kLt ? 1 : 0);
  }

  // The value of a whole number, or of a bool as 0 or 1.
  std::optional<Extent> Whole(const Expr& value) {
    if (--steps_left_ < 0) return std::nullopt;
    if (value->type == Type::kBool) {
      const std::optional<Extent> slack = Slack(value);
      return slack ? std::optional(Min(Max(*slack + 1, 0), 1)) : std::nullopt;
    }
    if (value->op == Op::kRead) {
      const std::optional<Expr> element = Element(value);
      return element ? Whole(*element) : std::nullopt;
    }
    if (value->op == Op::kCast) {
      const Expr& from = value->operands[0];
      const bool kept =
          from->type == Type::kBool ||
          (IsSigned(value->type) && ByteSize(value->type) >= 4 && from->op == Op::kIndex);
      return kept ? Whole(from) : std::nullopt;
    }
    if (value->op != Op::kLiteral && value->op != Op::kIndex) return std::nullopt;
    const std::optional<Extent> whole = AsExtent(value);
    const bool wrapped = value->type == Type::kU64 && value->integer < 0;
    return whole && !wrapped && !whole->overflowed() ? whole : std::nullopt;
  }

  std::optional<Expr> Element(const Expr& read) const {
    const std::optional<int64_t> offset = Flatten(read->indices, read->tensor.shape).AsConstant();
    if (!offset) return std::nullopt;
    if (std::optional<Expr> known = builder_.Known(read->tensor, *offset)) return known;
    const Stage* producer = builder_.Producer(read->tensor);
    return producer == nullptr ? std::nullopt : std::optional(ElementAt(*producer, read->indices));
  }

  const Builder& builder_;
  int steps_left_ = 256;
};

}  // namespace

absl::StatusOr<Tensor> AsCondition(Node& node, const Tensor& condition) {
  if (condition.type != Type::kBool) {
    return BadInput("its condition is ", TypeName(condition.type), " instead of bool");
  }
  if (condition.shape.empty()) return condition;
  WHET_ASSIGN_OR_RETURN(const Tensor local, Local(node, condition));
  WHET_ASSIGN_OR_RETURN(const Tensor single, Conform(node, local, Shape(Rank(local), 1)));
  return Moved(node, "condition", single, {}, [&](const Indices&) { return Indices(Rank(local)); });
}

std::optional<bool> Decide(const Builder& builder, const Tensor& condition) {
  const std::optional<Extent> slack = SlackFinder(builder).Slack(Read(condition, {}));
  if (!slack || !slack->is_constant()) return std::nullopt;
  return slack->constant_term() >= 0;
}

absl::StatusOr<Extent> SlackOf(Node& node, const Tensor& condition) {
  if (std::optional<Extent> slack = SlackFinder(node.builder()).Slack(Read(condition, {}))) {
    return *std::move(slack);
  }
  WHET_ASSIGN_OR_RETURN(
      const Extent holds,
      node.builder().SizeFrom(condition, Cat("the condition of ", node.name()), {.range = {0, 1}}));
  return holds - 1;
}

void RequireSlack(Node& node, const Extent& slack, const std::string& requirement) {
  if (ProveNonNegative(slack, node.ranges())) return;
  std::set<std::string> symbols;
  slack.CollectSymbols(symbols);
  Condition condition{.slack = slack, .requirement = requirement};
  for (const std::string& symbol : symbols) {
    condition.subjects.emplace_back(Escaped(symbol), Index::Symbol(symbol));
  }
  if (symbols.empty()) condition.subjects.emplace_back("the condition", 0);
  node.builder().AddCondition(std::move(condition));
}

}  // namespace whet::importer
