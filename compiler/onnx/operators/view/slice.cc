// Operators that take parts of axes.
#include <algorithm>
#include <set>

#include "compiler/ir/limits.h"
#include "compiler/ir/prover.h"
#include "compiler/onnx/computed/elements.h"
#include "compiler/onnx/conditions.h"
#include "compiler/onnx/operators/rearrange.h"
#include "compiler/onnx/operators/view/view.h"
#include "compiler/onnx/sizes/demand.h"
#include "compiler/onnx/sizes/extents.h"

namespace whet::importer {
namespace {

// Some exporters write "to the end" as this, or as the largest i32.
constexpr int64_t kMeantAsEndless = 1'000'000'000;

// The elements of one axis that a slice takes.
struct SlicedAxis {
  Index first;
  Index step;
  Extent count;
  Inside inside = Inside::kAlways;
};

class AxisSlicer {
 public:
  AxisSlicer(Node& node, int axis) : node_(node), axis_(axis), extent_(node.input(0).shape[axis]) {}

  absl::StatusOr<SlicedAxis> Cut(const Index& start, const Index& end, const Index& step) {
    if (step == 0) return BadInput("a step must not be 0");
    const std::optional<Index> from = FromFront(start);
    const std::optional<Index> to = FromFront(end);
    if (!from || !to || !step.is_constant()) return ByCases(start, end, step);
    if (step == 1 && IsStepOfLoop(*from, *to)) {
      const Extent count = *to - *from;
      WHET_RETURN_IF_ERROR(AtMost(node_, *to, extent_, "the end of the slice").status());
      return SlicedAxis{*from, 1, count, Inside::kByConditions};
    }
    return Clamped(*from, *to, step.constant_term());
  }

 private:
  const SymbolRanges& ranges() const { return node_.ranges(); }
  bool Holds(const Index& slack) const { return ProveNonNegative(slack, ranges()); }
  bool IsOpen() const { return NumericBounds(extent_, ranges()).open(); }

  // Bounds alone do not show how minima and maxima of one size relate, as where a table is padded
  // by max(n - 5, 0) and cut from max(5 - n, 0).
  bool HoldsByCases(const Index& slack) const {
    return CountParts(slack) > std::ssize(slack.terms()) && IsTractable(slack) &&
           !DividesBySymbol(slack) && InequalityProver(ranges()).Prove(slack, {});
  }

  Index Between(const Index& lowest, const Index& index, const Index& highest) const {
    const Index raised = Greatest(index, lowest, ranges());
    const Index least = Least(raised, highest, ranges());
    return least != highest && least != raised && HoldsByCases(highest - raised) ? raised : least;
  }

  // Where a bound lies, before it is clamped, if it counts from the same end at all sizes.
  std::optional<Index> FromFront(const Index& bound) const {
    if (bound.is_constant() && IsOpen() && std::abs(bound.constant_term()) >= kMeantAsEndless) {
      RequireNoLongerThan(std::abs(bound.constant_term()));
      return bound.constant_term() > 0 ? extent_ : -1;
    }
    if (Holds(bound)) return bound;
    return Holds(-1 - bound) ? std::optional(bound + extent_) : std::nullopt;
  }

  // Like the limits on sizes, this leaves the ranges of the dimensions as they are.
  void RequireNoLongerThan(int64_t most) const {
    const Atom* atom = extent_.AsAtom();
    const bool is_symbol = atom != nullptr && !atom->has_operands();
    if (most >= (is_symbol ? kMaxOpenSize : kMaxTensorElements) || Holds(most - extent_)) return;
    node_.builder().AddCondition({most - extent_,
                                  {{Shown(node_, extent_), extent_}},
                                  Cat("must be at most ", most, " for ", Escaped(node_.name()))});
  }

  // Whether the slice is a window of fixed length that moves with the turns of a loop, and is to
  // stay inside the axis. A loop can collect only pieces of one shape, and a window of one element
  // that leaves the axis would be empty.
  bool IsStepOfLoop(const Index& from, const Index& to) const {
    const int64_t count = (to - from).AsConstant().value_or(0);
    if (count < 1 || !Holds(from)) return false;
    std::set<std::string> symbols;
    from.CollectSymbols(symbols);
    bool moves = false;
    Indices facts;
    for (const Turn& turn : node_.builder().Turns()) {
      moves = moves || symbols.contains(turn.symbol.ToString());
      if (turn.most_turns) facts.push_back(*turn.most_turns - 1 - turn.symbol);
    }
    return moves && (count == 1 || InequalityProver(ranges()).Prove(extent_ - to, facts));
  }

  SlicedAxis Clamped(const Index& from, const Index& to, int64_t step) const {
    const int sign = step > 0 ? 1 : -1;
    const Index last = step > 0 ? extent_ : extent_ - 1;
    const Index end = Between(step > 0 ? 0 : -1, to, last);
    // A start past the end needs no clamping to give nothing. Without it, x[1:] has the length of
    // x[:-1] even where x may be empty.
    const bool may_pass = step > 0 && IsFreeExtent(node_, extent_);
    const Index start = may_pass ? Greatest(from, 0, ranges()) : Between(0, from, last);
    const Extent count = Greatest(CeilDiv((end - start) * sign, step * sign), 0, ranges());
    if (IsTractable(count)) return {start, step, Simplified(node_, count)};
    return {Named("start", Between(0, start, extent_)), step, Named("count", count),
            Inside::kByConditions};
  }

  Extent Named(std::string_view role, const Extent& formula) const {
    return SymbolFor(node_.builder(), node_.PartName(Cat(role, axis_)), formula, extent_);
  }

  // FromFront for a bound of either sign.
  Index EitherWay(const Index& bound) const {
    if (const std::optional<Index> known = FromFront(bound)) return *known;
    const Extent back = PositivePart(node_.builder(), -bound);
    return PositivePart(node_.builder(), bound) + Min(back, 1) * (extent_ - back);
  }

  // For signs that only a run can tell. A slice that runs backwards is counted from 1, so that the
  // same two formulas serve for both directions.
  absl::StatusOr<SlicedAxis> ByCases(const Index& start, const Index& end,
                                     const Index& step) const {
    if (node_.builder().IsComputed(start) || node_.builder().IsComputed(end)) {
      RequireNoLongerThan(kMaxOpenSize);
    }
    const Extent ahead = PositivePart(node_.builder(), step);
    const Extent back = PositivePart(node_.builder(), -step);
    WHET_RETURN_IF_ERROR(AtLeast(node_, ahead + back, 1, "the size of the step").status());
    const Extent shift = Least(back, 1, ranges());
    const Extent first = Named("start", Between(shift, EitherWay(start) + shift, extent_));
    const Extent limit = Named("end", Between(0, EitherWay(end) + shift, extent_));
    const Extent span = Greatest((limit - first) * (1 - 2 * shift), 0, ranges());
    const Extent count = Named("count", CeilDiv(span, Greatest(ahead + back, 1, ranges())));
    return SlicedAxis{first - shift, step, count, Inside::kByConditions};
  }

  Node& node_;
  int axis_;
  const Extent& extent_;
};

// Starts, ends and steps may lie far outside their axes.
absl::StatusOr<std::optional<Shape>> SliceList(Node& node, const std::string& name, int position) {
  std::optional<Shape> list;
  if (node.opset() >= 10 && node.has_input(position)) {
    WHET_ASSIGN_OR_RETURN(
        list, ElementsAsExtents(node.builder(), node.input(position), Reading::kClamped));
  } else {
    WHET_ASSIGN_OR_RETURN(list, node.List(name, position, 10));
  }
  if (list) std::ranges::transform(*list, list->begin(), WithinReach);
  return list;
}

// Converters write the largest i32 or i64 for "to the end", whichever way the slice runs. ONNX
// Runtime reads it so, where the standard would give an empty slice.
absl::Status TurnEndlessEnds(Node& node) {
  if (node.opset() < 10 || !node.has_input(2) || !node.has_input(4)) return absl::OkStatus();
  const Tensor ends = node.input(2);
  const Tensor& steps = node.input(4);
  if (ends.shape != steps.shape) return absl::OkStatus();
  const auto is_endless = [](int64_t end) { return end == INT32_MAX || end == INT64_MAX; };
  const auto known_ends = DerivedElements(node.builder(), ends);
  const auto known_steps = DerivedElements(node.builder(), steps);
  bool may_turn = false;
  const int64_t count = ElementCount(ends.shape).AsConstant().value_or(0);
  for (int64_t i = 0; i < count && i < Rank(node.input(0)); ++i) {
    const bool may_be_endless = !known_ends || ((*known_ends)[i]->op == Op::kLiteral &&
                                                is_endless((*known_ends)[i]->integer));
    const bool rises =
        known_steps && (*known_steps)[i]->op == Op::kLiteral && (*known_steps)[i]->integer > 0;
    may_turn |= may_be_endless && !rises;
  }
  if (!may_turn) return absl::OkStatus();
  node.ReplaceInput(2, node.Stage("ends", Type::kI64, ends.shape, [&](const Indices& at) {
    const Expr end = Cast(Type::kI64, Read(ends, at));
    const auto is = [&](int64_t value) {
      return Binary(Op::kEq, end, IntegerLiteral(Type::kI64, value));
    };
    const Expr falls = Binary(Op::kLt, Cast(Type::kI64, Read(steps, at)), Like(end, 0));
    return Select(Binary(Op::kAnd, falls, Binary(Op::kOr, is(INT32_MAX), is(INT64_MAX))),
                  IntegerLiteral(Type::kI64, INT64_MIN), end);
  }));
  return node.failure();
}

absl::StatusOr<Shape> EqualParts(Node& node, const Extent& extent) {
  const int count = node.output_count();
  if (node.opset() < 18) {
    WHET_ASSIGN_OR_RETURN(const Extent size, Quotient(node, extent, count, "the axis to split"));
    return Shape(count, size);
  }
  Shape sizes(count, CeilDiv(extent, count));
  WHET_ASSIGN_OR_RETURN(sizes.back(),
                        AtLeast(node, extent - sizes[0] * (count - 1), 0, "the last part"));
  return sizes;
}

absl::StatusOr<Shape> PartsOfSplit(Node& node, const Extent& extent) {
  std::optional<Shape> given;
  if (node.opset() >= 13 && node.has_input(1)) {
    WHET_ASSIGN_OR_RETURN(given, ReadSizes(node, 1));
  } else {
    WHET_ASSIGN_OR_RETURN(given, node.List("split", 1, 13));
  }
  return given && !given->empty() ? *given : EqualParts(node, extent);
}

}  // namespace

absl::Status ImportSlice(Node& node) {
  const Tensor& x = node.input(0);
  WHET_RETURN_IF_ERROR(TurnEndlessEnds(node));
  WHET_ASSIGN_OR_RETURN(const auto starts, SliceList(node, "starts", 1));
  WHET_ASSIGN_OR_RETURN(const auto ends, SliceList(node, "ends", 2));
  WHET_ASSIGN_OR_RETURN(const auto given_axes, node.List("axes", 3, 10));
  WHET_ASSIGN_OR_RETURN(const auto given_steps, SliceList(node, "steps", 4));
  if (!starts || !ends) return BadInput("the starts or the ends are missing");
  const std::vector<int> front = AxisRange(0, static_cast<int>(starts->size()));
  WHET_ASSIGN_OR_RETURN(
      const std::vector<int> axes,
      NormalizeAxes(given_axes.value_or(Shape(front.begin(), front.end())), Rank(x)));
  const Shape steps = given_steps.value_or(Shape(axes.size(), 1));
  if (starts->size() != axes.size() || ends->size() != axes.size() || steps.size() != axes.size()) {
    return BadInput("starts, ends, axes and steps must have one length");
  }

  Shape shape = x.shape;
  Indices firsts(shape.size(), 0);
  Indices strides(shape.size(), 1);
  Inside inside = Inside::kAlways;
  for (size_t i = 0; i < axes.size(); ++i) {
    WHET_ASSIGN_OR_RETURN(const SlicedAxis sliced,
                          AxisSlicer(node, axes[i]).Cut((*starts)[i], (*ends)[i], steps[i]));
    shape[axes[i]] = sliced.count;
    firsts[axes[i]] = sliced.first;
    strides[axes[i]] = sliced.step;
    inside = std::max(inside, sliced.inside);
  }
  const IndexMap source = [&](Indices at) {
    for (size_t i = 0; i < at.size(); ++i) at[i] = firsts[i] + at[i] * strides[i];
    return at;
  };
  return MovedResult(node, shape, source, inside);
}

absl::Status ImportSplit(Node& node) {
  const Tensor& x = node.input(0);
  WHET_ASSIGN_OR_RETURN(const int axis, node.Axis(Rank(x), 0));
  const Extent& extent = x.shape[axis];
  WHET_ASSIGN_OR_RETURN(const Shape sizes, PartsOfSplit(node, extent));
  const int count = node.output_count();
  if (node.Int("num_outputs", count) != count || std::ssize(sizes) != count) {
    return BadInput("cannot split ", extent.ToString(), " into ", count, " parts of sizes ",
                    Bracketed(sizes));
  }
  Extent total;
  for (const Extent& size : sizes) total = total + size;
  WHET_RETURN_IF_ERROR(Agree(node, total, extent, "the sum of the parts").status());
  const Inside inside = total == extent ? Inside::kAlways : Inside::kByConditions;
  Index first;
  for (int i = 0; i < count; ++i) {
    WHET_RETURN_IF_ERROR(MovedResult(
        node, Replace(x.shape, axis, sizes[i]),
        [&](const Indices& at) { return Replace(at, axis, first + at[axis]); }, inside, i));
    first = first + sizes[i];
  }
  return absl::OkStatus();
}

}  // namespace whet::importer
