// Loop. Its body is imported once, for all turns. Where the turns are too unlike for that, the
// first of them or all of them are imported one by one, ahead of what is left of the loop.
#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "compiler/ir/limits.h"
#include "compiler/onnx/compose.h"
#include "compiler/onnx/control/collector.h"
#include "compiler/onnx/control/elements.h"
#include "compiler/onnx/control/scope.h"
#include "compiler/onnx/control/truth.h"
#include "compiler/onnx/fold.h"
#include "compiler/onnx/order.h"

namespace whet::importer {
namespace {

constexpr int64_t kMostUnrolledTurns = 256;

// For each carried value, whether the body only hands it on. Exporters carry weights that way.
std::vector<bool> FindInvariants(const FileGraph& body, size_t carried) {
  absl::flat_hash_map<std::string, std::string> copied;
  for (const FileNode& node : body.nodes) {
    if (OperatorName(node) == "Identity" && node.inputs.size() == 1 && node.outputs.size() == 1) {
      copied[node.outputs[0]] = node.inputs[0];
    }
  }
  std::vector<bool> invariant;
  for (size_t i = 0; i < carried; ++i) {
    std::string name = body.outputs[1 + i];
    for (size_t steps = 0; steps < copied.size() && copied.contains(name); ++steps) {
      name = copied[name];
    }
    invariant.push_back(name == body.inputs[2 + i].name);
  }
  return invariant;
}

// How a value gets from one turn to the next.
enum class Carriage : uint8_t {
  kInvariant,
  kTensor,
  kAppended,  // A sequence, of which the loop collects what each turn adds.
  kStacked,   // A sequence, as a tensor with one more axis.
};

class LoopImporter {
 public:
  LoopImporter(const ControlNode& control, const FileGraph& body)
      : control_(control),
        node_(control.node),
        body_(body),
        plan_(control.scope.findings().loops[&control.node.description()]),
        values_(control.inputs.begin() + 2, control.inputs.end()),
        invariant_(FindInvariants(body, values_.size())),
        scans_(body.outputs.size() - 1 - values_.size()) {}

  absl::StatusOr<Values> Import() {
    WHET_RETURN_IF_ERROR(ReadLimits());
    for (;;) {
      // Only the body can tell the shapes of scan outputs, even if it never runs.
      if (Continues() == false && (done_ > 0 || scans_.empty())) return Outputs();
      if ((plan_.unrolled && CanUnroll()) || (plan_.peeled && done_ == 0)) {
        WHET_RETURN_IF_ERROR(Peel());
        continue;
      }
      absl::Status status = Roll();
      if (status.ok()) return Outputs();
      if (!IsIrregular(status) || !ChangePlan()) return status;
    }
  }

 private:
  absl::Status ReadLimits() {
    go_on_ = ScalarOf(node_, Type::kBool, 1);
    if (!node_.description().inputs[1].empty()) {
      WHET_ASSIGN_OR_RETURN(go_on_, control_.TensorAt(1));
      WHET_ASSIGN_OR_RETURN(go_on_, AsCondition(node_, go_on_));
    }
    if (node_.description().inputs[0].empty()) return absl::OkStatus();
    WHET_ASSIGN_OR_RETURN(Tensor count, control_.TensorAt(0));
    if (count.type != Type::kI64 || !IsSingle(count)) {
      return BadInput("its trip count must be one i64");
    }
    const std::optional<Expr> known = node_.builder().KnownSingle(count);
    if (const std::optional<Extent> trips = known ? AsExtent(*known) : std::nullopt) {
      // Exporters give a while loop the largest i64.
      if (!ProveNonNegative(*trips - kMaxOpenSize, node_.ranges())) {
        trips_ = Greatest(*trips, 0, node_.ranges());
      }
      return absl::OkStatus();
    }
    // No run gets as far as the upper limit, since the turn is a size.
    WHET_ASSIGN_OR_RETURN(count, Local(node_, count));
    const Expr wanted = Binary(Op::kMax, Load(count, {}), Literal(Type::kI64, 0));
    WHET_ASSIGN_OR_RETURN(
        trips_,
        SizeOf(node_, "trips", Binary(Op::kMin, wanted, IntegerLiteral(Type::kI64, kMaxOpenSize))));
    return absl::OkStatus();
  }

  // Whether there is another turn, if that is known.
  std::optional<bool> Continues() const {
    const std::optional<bool> go_on = Decide(node_.builder(), go_on_);
    if (!trips_ || go_on == false) return go_on;
    if (ProveNonNegative(done_ - *trips_, node_.ranges())) return false;
    return ProveNonNegative(*trips_ - done_ - 1, node_.ranges()) ? go_on : std::nullopt;
  }

  bool CanUnroll() const {
    return trips_ && trips_->is_constant() && trips_->constant_term() <= kMostUnrolledTurns &&
           Continues() == true;
  }

  // Returns whether there is another way to try.
  bool ChangePlan() {
    const auto is_sequence = [](const Value& v) { return std::holds_alternative<Sequence>(v); };
    if (!plan_.unrolled && CanUnroll()) {
      plan_.unrolled = true;
    } else if (!plan_.reads_sequences && std::ranges::any_of(values_, is_sequence)) {
      plan_.reads_sequences = true;
    } else if (!plan_.peeled && Continues() != false) {
      plan_ = {.unrolled = plan_.unrolled, .peeled = true};
    } else {
      return false;
    }
    plan_.varying.clear();
    return true;
  }

  // The body's first two inputs are scalars, or vectors of one element if it declares them so.
  absl::StatusOr<Tensor> Counter(int position, std::string_view role, const Expr& value) {
    const auto& declared = body_.inputs[position].shape;
    return NewStage(node_, role, value->type, Shape(declared && !declared->empty() ? 1 : 0, 1),
                    [&](const Indices&) { return value; });
  }

  // The body's outputs, with its condition as a scalar.
  absl::StatusOr<Values> ImportBody(const Extent& turn, Values inputs) {
    inputs.insert(inputs.begin(), 2, Value());
    WHET_ASSIGN_OR_RETURN(inputs[0], Counter(0, "iteration", Number(Type::kI64, turn)));
    WHET_ASSIGN_OR_RETURN(inputs[1], Counter(1, "running", Literal(Type::kBool, 1)));
    WHET_ASSIGN_OR_RETURN(Values outputs, control_.scope.Import(body_, inputs));
    for (size_t i = 0; i < outputs.size(); ++i) {
      if ((i == 0 || i > values_.size()) && !std::holds_alternative<Tensor>(outputs[i])) {
        return BadInput("the output ", Quoted(body_.outputs[i]), " of its body is not a tensor");
      }
    }
    WHET_ASSIGN_OR_RETURN(outputs[0], AsCondition(node_, std::get<Tensor>(outputs[0])));
    return outputs;
  }

  absl::Status Peel() {
    WHET_ASSIGN_OR_RETURN(const Extent go_on, SlackOf(node_, go_on_));
    const Extent slack = trips_ ? Min(go_on, *trips_ - done_ - 1) : go_on;
    if (Continues() != true) control_.scope.NoteAssumedRank(node_.description(), slack);
    RequireSlack(node_, slack,
                 Cat("must make ", Escaped(node_.name()), " take a turn, since its first turn ",
                     "changes the rank or kind of what it carries"));
    WHET_ASSIGN_OR_RETURN(const Values outputs, ImportBody(done_, values_));
    go_on_ = std::get<Tensor>(outputs[0]);
    std::copy_n(outputs.begin() + 1, values_.size(), values_.begin());
    for (size_t i = 0; i < scans_.size(); ++i) {
      scans_[i].push_back({.tensor = std::get<Tensor>(outputs[1 + values_.size() + i])});
    }
    ++done_;
    return absl::OkStatus();
  }

  Carriage CarriageOf(size_t position) const {
    const Value& value = values_[position];
    if (invariant_[position] || value == Value()) return Carriage::kInvariant;
    if (std::holds_alternative<Tensor>(value)) return Carriage::kTensor;
    return plan_.reads_sequences ? Carriage::kStacked : Carriage::kAppended;
  }

  Segment Earlier(size_t position) const {
    return {.kind = Segment::Kind::kEarlier, .tensor = {node_.PartName(Cat("earlier", position))}};
  }

  // The tensors that the loop carries for these values.
  absl::StatusOr<std::vector<Tensor>> Packed(const Values& values) {
    std::vector<Tensor> tensors;
    for (size_t i = 0; i < values_.size(); ++i) {
      if (values[i].index() != values_[i].index()) {
        return Irregular("the carried value ", Quoted(body_.outputs[1 + i]), " changes its kind");
      }
      if (CarriageOf(i) == Carriage::kTensor) tensors.push_back(std::get<Tensor>(values[i]));
      if (CarriageOf(i) != Carriage::kStacked) continue;
      const absl::StatusOr<Tensor> stack = StackElements(node_, std::get<Sequence>(values[i]), 0);
      if (!stack.ok()) return Irregular("it cannot carry a sequence: ", stack.status().message());
      tensors.push_back(*stack);
    }
    return tensors;
  }

  // The inverse of that, given each tensor by its position.
  Values Unpacked(const std::function<Tensor(int)>& tensor) const {
    Values values = values_;
    int position = 0;
    for (size_t i = 0; i < values.size(); ++i) {
      const Carriage carriage = CarriageOf(i);
      if (carriage == Carriage::kTensor) values[i] = tensor(position++);
      if (carriage == Carriage::kStacked) values[i] = Sequence{SlicesOf(tensor(position++), 0)};
      if (carriage == Carriage::kAppended) values[i] = Sequence{Earlier(i)};
    }
    return values;
  }

  absl::Status Roll() {
    WHET_ASSIGN_OR_RETURN(const std::vector<Tensor> initial, Packed(values_));
    plan_.conditional |= !trips_ || Decide(node_.builder(), go_on_) != true;
    for (bool finished = false; !finished;) {
      WHET_RETURN_IF_ERROR(control_.scope.guesses().Retrying([&]() -> absl::Status {
        WHET_ASSIGN_OR_RETURN(finished, TryToRoll(Head(initial)));
        return absl::OkStatus();
      }));
    }
    return absl::OkStatus();
  }

  LoopHead Head(const std::vector<Tensor>& initial) const {
    LoopHead head{.initial = initial, .varying = plan_.varying};
    // What starts empty is there to grow, and the body may not make sense while it is empty.
    for (int i = 0; i < std::ssize(initial); ++i) {
      for (int axis = 0; axis < Rank(initial[i]); ++axis) {
        if (initial[i].shape[axis] == 0) head.varying.emplace(i, axis);
      }
    }
    if (trips_) head.most_turns = Greatest(*trips_ - done_, 0, node_.ranges());
    head.limited = !trips_ || trips_->is_constant() || node_.builder().IsComputed(*trips_);
    if (plan_.conditional) {
      head.condition = static_cast<int>(initial.size());
      head.initial.push_back(go_on_);
    }
    return head;
  }

  // Returns false if the body showed the head to be wrong, and the plan has been corrected.
  absl::StatusOr<bool> TryToRoll(const LoopHead& head) {
    LoopBuilder loop(node_);
    WHET_RETURN_IF_ERROR(loop.Begin(head));
    WHET_ASSIGN_OR_RETURN(
        const Values outputs,
        ImportBody(loop.turn() + done_, Unpacked([&](int i) { return loop.current(i); })));
    WHET_ASSIGN_OR_RETURN(std::vector<Tensor> next, Packed({outputs.begin() + 1, outputs.end()}));
    const auto& go_on = std::get<Tensor>(outputs[0]);
    if (head.condition) next.push_back(go_on);
    WHET_ASSIGN_OR_RETURN(const bool widened, loop.Widen(next, plan_.varying));
    const bool may_stop = !head.condition && Decide(node_.builder(), go_on) != true;
    plan_.conditional |= may_stop;
    if (widened || may_stop) return false;

    std::vector<Collector> collectors(outputs.size() - 1);
    for (size_t i = 0; i < collectors.size(); ++i) {
      WHET_ASSIGN_OR_RETURN(const Sequence added, Added(i, outputs[1 + i]));
      WHET_RETURN_IF_ERROR(collectors[i].Add(node_, loop, added));
    }
    WHET_RETURN_IF_ERROR(loop.End(next));
    WHET_RETURN_IF_ERROR(TakeResults(loop, collectors));
    return true;
  }

  // What a turn adds to the loop's output at `position`.
  absl::StatusOr<Sequence> Added(size_t position, const Value& output) const {
    if (position >= values_.size()) return Sequence{{.tensor = std::get<Tensor>(output)}};
    if (CarriageOf(position) != Carriage::kAppended) return Sequence();
    const auto& sequence = std::get<Sequence>(output);
    if (sequence.empty() || sequence[0] != Earlier(position)) {
      return Irregular("its body replaces a sequence that it carries");
    }
    return Sequence(sequence.begin() + 1, sequence.end());
  }

  absl::Status TakeResults(const LoopBuilder& loop, const std::vector<Collector>& collectors) {
    std::vector<Sequence> collected;
    for (const Collector& collector : collectors) {
      WHET_ASSIGN_OR_RETURN(collected.emplace_back(), collector.Result(node_, loop));
    }
    const Values lasts = Unpacked([&](int i) { return loop.last(i); });
    for (size_t i = 0; i < collected.size(); ++i) {
      if (i < values_.size() && CarriageOf(i) != Carriage::kAppended) {
        values_[i] = lasts[i];
        continue;
      }
      Sequence& all =
          i < values_.size() ? std::get<Sequence>(values_[i]) : scans_[i - values_.size()];
      all.insert(all.end(), collected[i].begin(), collected[i].end());
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Values> Outputs() {
    Values outputs = values_;
    for (const Sequence& scan : scans_) {
      Value& output = outputs.emplace_back();
      if (!node_.wants_output(static_cast<int>(outputs.size()) - 1)) continue;
      WHET_ASSIGN_OR_RETURN(output, StackElements(node_, scan, 0));
    }
    return outputs;
  }

  const ControlNode& control_;
  Node& node_;
  const FileGraph& body_;
  Findings::LoopPlan& plan_;
  std::optional<Extent> trips_;
  // These are as they are after the `done_` turns that have been imported one by one.
  int64_t done_ = 0;
  Tensor go_on_;
  Values values_;
  const std::vector<bool> invariant_;
  std::vector<Sequence> scans_;
};

absl::StatusOr<Values> ImportLoop(const ControlNode& control) {
  WHET_ASSIGN_OR_RETURN(const FileGraph* body, control.Graph("body"));
  const size_t count = control.inputs.size();
  if (count < 2) return Refusal("it needs a trip count and a condition, even if they are empty");
  if (body->inputs.size() < count || body->outputs.size() < count - 1) {
    return Refusal("its body has too few inputs or outputs for ", count - 2, " carried values");
  }
  return LoopImporter(control, *body).Import();
}

}  // namespace

std::vector<ControlOperator> LoopOperators() {
  return {{"Loop", kMaxNodeArity, {"body"}, ImportLoop}};
}

}  // namespace whet::importer
