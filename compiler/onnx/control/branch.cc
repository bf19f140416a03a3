// If. It is folded away where its condition is known, becomes a Branch where its arms give values
// of the same ranks, and otherwise becomes one arm with a Condition.
#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "compiler/onnx/control/blocks.h"
#include "compiler/onnx/control/elements.h"
#include "compiler/onnx/control/scope.h"
#include "compiler/onnx/control/truth.h"
#include "compiler/onnx/order.h"

namespace whet::importer {
namespace {

constexpr std::array<const char*, 2> kArmNames = {"then_branch", "else_branch"};

template <typename T>
using PerArm = std::array<T, 2>;

bool IsList(const Sequence& sequence) {
  return std::ranges::all_of(
      sequence, [](const Segment& segment) { return segment.kind == Segment::Kind::kOne; });
}

// Makes the results of a Branch from what its two arms give.
class ArmJoiner {
 public:
  // `outer` has the symbols from before the arms were imported.
  ArmJoiner(Node& node, Branch& branch, const SymbolRanges& outer)
      : node_(node), branch_(branch), outer_(outer) {}

  absl::StatusOr<Value> Join(const Value& a, const Value& b) {
    if (a == b) return a;
    if (std::holds_alternative<Tensor>(a)) {
      return JoinTensors({std::get<Tensor>(a), std::get<Tensor>(b)});
    }
    return JoinSequences({std::get<Sequence>(a), std::get<Sequence>(b)});
  }

 private:
  // Calls `make` as if at the end of the arm.
  absl::StatusOr<Tensor> InArm(int arm, const std::function<absl::StatusOr<Tensor>()>& make) {
    OpenedBlock opened(node_.builder());
    absl::StatusOr<Tensor> tensor = make();
    for (Action& action : opened.Close()) branch_.arms[arm].block.push_back(std::move(action));
    return tensor;
  }

  Extent JoinExtents(const Extent& a, const Extent& b) {
    if (a == b) return a;
    const auto [known, fresh] = sizes_.emplace(std::pair(a, b), 0);
    if (!fresh) return known->second;
    const Range first = NumericBounds(a, node_.ranges());
    const Range second = NumericBounds(b, node_.ranges());
    const Range range = {std::max<int64_t>(std::min(first.lowest, second.lowest), 0),
                         std::max(first.highest, second.highest)};
    known->second = node_.builder().AddSymbol(node_.PartName("size"), {.range = range});
    branch_.sizes.push_back(known->second.AsAtom()->name);
    return known->second;
  }

  absl::StatusOr<Tensor> JoinTensors(const PerArm<Tensor>& tensors) {
    const auto& [a, b] = tensors;
    if (a.type != b.type) {
      return Refusal("its branches give ", TypeName(a.type), " and ", TypeName(b.type));
    }
    if (Rank(a) != Rank(b)) return Irregular("its branches give sequences of different ranks");
    for (const int arm : {0, 1}) {
      WHET_ASSIGN_OR_RETURN(const Tensor result,
                            InArm(arm, [&] { return Argument(node_, tensors[arm]); }));
      branch_.arms[arm].results.push_back(result);
    }
    Shape shape;
    for (int axis = 0; axis < Rank(a); ++axis) {
      shape.push_back(JoinExtents(a.shape[axis], b.shape[axis]));
    }
    WHET_ASSIGN_OR_RETURN(const Tensor result,
                          node_.builder().AddResult(node_.PartName("chosen"), a.type, shape));
    return branch_.results.emplace_back(result);
  }

  // The stack of no tensors, shaped like `other` as far as that can be said outside its arm.
  absl::StatusOr<Tensor> EmptyStack(const Tensor& other) {
    Shape shape = Replace(other.shape, 0, 0);
    std::ranges::replace_if(
        shape, [&](const Extent& e) { return !IsOuter(node_.builder(), e, outer_); }, 0);
    return NewStage(node_, "none", other.type, shape,
                    [&](const Indices&) { return Literal(other.type, 0); });
  }

  // Lists of one length are joined element by element, and any others as stacks.
  absl::StatusOr<Sequence> JoinSequences(PerArm<Sequence> rest) {
    const auto [first, second] = std::ranges::mismatch(rest[0], rest[1]);
    Sequence joined(rest[0].begin(), first);
    rest = {Sequence(first, rest[0].end()), Sequence(second, rest[1].end())};
    if (rest[0].size() == rest[1].size() && IsList(rest[0]) && IsList(rest[1])) {
      for (size_t i = 0; i < rest[0].size(); ++i) {
        WHET_ASSIGN_OR_RETURN(joined.emplace_back().tensor,
                              JoinTensors({rest[0][i].tensor, rest[1][i].tensor}));
      }
      return joined;
    }
    PerArm<Tensor> stacks;
    const int longer = rest[0].empty() ? 1 : 0;
    for (const int arm : {longer, 1 - longer}) {
      WHET_ASSIGN_OR_RETURN(stacks[arm], InArm(arm, [&] {
                              return rest[arm].empty() ? EmptyStack(stacks[longer])
                                                       : StackElements(node_, rest[arm], 0);
                            }));
    }
    WHET_ASSIGN_OR_RETURN(const Tensor stack, JoinTensors(stacks));
    joined.push_back(SlicesOf(stack, 0));
    return joined;
  }

  Node& node_;
  Branch& branch_;
  const SymbolRanges& outer_;
  std::map<std::pair<Extent, Extent>, Extent> sizes_;
};

bool HaveOneRank(const Value& a, const Value& b) {
  const Tensor* tensor = std::get_if<Tensor>(&a);
  return a.index() == b.index() &&
         (tensor == nullptr || Rank(*tensor) == Rank(std::get<Tensor>(b)));
}

// What the arms of the node read, without the names of tensors and symbols, which differ from one
// import of it to the next.
std::string Surroundings(const ControlNode& control) {
  std::string text;
  for (const std::string& name : NamesRead(control.node.description())) {
    const absl::StatusOr<Value> value = control.scope.Find(name);
    const Tensor* tensor = value.ok() ? std::get_if<Tensor>(&*value) : nullptr;
    const Sequence* sequence = value.ok() ? std::get_if<Sequence>(&*value) : nullptr;
    text += sequence != nullptr ? Cat("sequence ", sequence->size(), ";") : ";";
    if (tensor == nullptr) continue;
    for (const Extent& extent : tensor->shape) text += Cat(extent.AsConstant().value_or(-1), ",");
    const std::optional<Expr> known = control.node.builder().KnownSingle(*tensor);
    text += known && (*known)->op == Op::kLiteral ? Cat("=", (*known)->integer) : "tensor";
  }
  return text;
}

class IfImporter {
 public:
  IfImporter(const ControlNode& control, const PerArm<const FileGraph*>& arms, Extent slack)
      : control_(control), node_(control.node), arms_(arms), slack_(std::move(slack)) {}

  absl::StatusOr<Values> Import() {
    auto& verdicts = control_.scope.findings().verdicts;
    const auto key = std::pair(&node_.description(), Surroundings(control_));
    if (const auto known = verdicts.find(key); known != verdicts.end()) {
      return TakeOneArm(known->second);
    }
    const SymbolRanges outer = node_.ranges();
    const size_t guesses = control_.scope.guesses().count();
    const PerArm<absl::Status> tried = {TryArm(0), TryArm(1)};
    for (const absl::Status& status : tried) {
      if (!status.ok() && !absl::IsInvalidArgument(status)) return status;
    }
    if (!tried[0].ok() && !tried[1].ok()) return tried[0];
    Findings::Verdict verdict = {.guess = true, .reason = "its branches differ in rank"};
    if (!tried[0].ok() || !tried[1].ok()) {
      const int failed = tried[0].ok() ? 1 : 0;
      verdict = {.arm = 1 - failed,
                 .reason = Cat("the other cannot run: ", tried[failed].message())};
    } else if (std::ranges::equal(outputs_[0], outputs_[1], HaveOneRank)) {
      return TakeBothArms(outer);
    }
    control_.scope.guesses().Forget(guesses);
    return TakeOneArm(verdicts[key] = verdict);
  }

 private:
  absl::Status TryArm(int arm) {
    return control_.scope.guesses().Retrying([&]() -> absl::Status {
      OpenedBlock opened(node_.builder());
      WHET_ASSIGN_OR_RETURN(outputs_[arm], control_.scope.Import(*arms_[arm], {}));
      branch_.arms[arm].block = opened.Close();
      return absl::OkStatus();
    });
  }

  absl::StatusOr<Values> TakeBothArms(const SymbolRanges& outer) {
    ArmJoiner joiner(node_, branch_, outer);
    Values results;
    for (size_t i = 0; i < outputs_[0].size(); ++i) {
      WHET_ASSIGN_OR_RETURN(results.emplace_back(), joiner.Join(outputs_[0][i], outputs_[1][i]));
    }
    branch_.condition = slack_ + 1;
    node_.builder().Add({std::move(branch_)});
    return results;
  }

  absl::StatusOr<Values> TakeOneArm(const Findings::Verdict& verdict) {
    const int arm =
        verdict.guess ? control_.scope.guesses().Guess(node_.description()) : verdict.arm;
    if (verdict.guess) control_.scope.NoteAssumedRank(node_.description(), slack_);
    RequireSlack(node_, arm == 0 ? slack_ : -1 - slack_,
                 Cat("must make ", Escaped(node_.name()), " take its ", kArmNames[arm], ", since ",
                     verdict.reason));
    return control_.scope.Import(*arms_[arm], {});
  }

  const ControlNode& control_;
  Node& node_;
  const PerArm<const FileGraph*> arms_;
  const Extent slack_;
  Branch branch_;
  PerArm<Values> outputs_;
};

absl::StatusOr<Values> ImportIf(const ControlNode& control) {
  Node& node = control.node;
  PerArm<const FileGraph*> arms{};
  for (const int arm : {0, 1}) {
    WHET_ASSIGN_OR_RETURN(arms[arm], control.Graph(kArmNames[arm]));
  }
  WHET_ASSIGN_OR_RETURN(Tensor condition, control.TensorAt(0));
  WHET_ASSIGN_OR_RETURN(condition, AsCondition(node, condition));
  if (const std::optional<bool> holds = Decide(node.builder(), condition)) {
    return control.scope.Import(*arms[*holds ? 0 : 1], {});
  }
  if (arms[0]->outputs.size() != arms[1]->outputs.size()) {
    return Refusal("its branches have ", arms[0]->outputs.size(), " and ", arms[1]->outputs.size(),
                   " outputs");
  }
  WHET_ASSIGN_OR_RETURN(const Extent slack, SlackOf(node, condition));
  return IfImporter(control, arms, slack).Import();
}

}  // namespace

std::vector<ControlOperator> BranchOperators() {
  return {{"If", 1, {kArmNames[0], kArmNames[1]}, ImportIf}};
}

}  // namespace whet::importer
