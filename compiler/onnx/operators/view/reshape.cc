// Operators that keep the elements in their order, and change the shape.
#include <algorithm>

#include "compiler/ir/verify.h"
#include "compiler/onnx/computed/elements.h"
#include "compiler/onnx/conditions.h"
#include "compiler/onnx/operators/rearrange.h"
#include "compiler/onnx/operators/view/view.h"
#include "compiler/onnx/sizes/demand.h"
#include "compiler/onnx/sizes/extents.h"

namespace whet::importer {
namespace {

// Whether Verify would accept a stage of `shape` that reads the input at `source`. Only divisions
// by sizes leave that in doubt.
bool IsProvable(const Node& node, const Shape& shape, const IndexMap& source, Inside inside) {
  const Tensor& x = node.input(0);
  if (std::ranges::all_of(x.shape, &Extent::is_constant)) return true;
  bool divides = false;
  Program probe;
  probe.operands.push_back({x});
  probe.stages.push_back(MakeStage(node.PartName("probe"), shape, [&](const Indices& at) {
    const Indices from = source(Aligned(shape, at));
    divides = std::ranges::any_of(from, DividesBySymbol);
    return inside == Inside::kAlways ? Read(x, from)
                                     : GuardedRead(node, x, from, Literal(x.type, 0));
  }));
  return !divides || Verify(probe, node.ranges()).ok();
}

// The input's memory under another shape. That needs no proof, but nothing is fused across it.
absl::Status ReshapeByView(Node& node, Shape shape) {
  for (Extent& extent : shape) {
    if (IsTractable(extent) || extent.overflowed()) continue;
    extent = SymbolFor(node.builder(), node.PartName("extent"), extent, Range::kOpen);
  }
  WHET_ASSIGN_OR_RETURN(const Tensor view,
                        node.builder().ViewOf(node.input(0), node.PartName("view"), shape));
  return node.Forward(view);
}

absl::Status ReshapeTo(Node& node, const Shape& extents) {
  const Shape shape = PlainlyNonNegative(node, extents);
  const Tensor& x = node.input(0);
  if (shape == x.shape) return node.Forward(x);
  WHET_RETURN_IF_ERROR(CheckRankLimit(shape));
  const Inside inside =
      ElementCount(shape) == ElementCount(x.shape) ? Inside::kAlways : Inside::kByConditions;
  const IndexMap source = [&](const Indices& at) { return Reshaped(x.shape, shape, at); };
  const bool as_stage = std::ranges::all_of(shape, IsTractable) &&
                        (IsEmpty(shape) || IsProvable(node, shape, source, inside));
  return as_stage ? MovedResult(node, shape, source, inside) : ReshapeByView(node, shape);
}

struct ElementCounts {
  Extent before;
  Extent after;
};

// Without the sizes that both have as factors, so that a condition names only those at fault.
ElementCounts ReducedCounts(const Shape& from, const Shape& to) {
  ElementCounts counts{ElementCount(from), ElementCount(to)};
  for (const Extent& factor : Join(from, to)) {
    if (factor.is_constant()) continue;
    const std::optional<Extent> before = DivideExactly(counts.before, factor);
    const std::optional<Extent> after = DivideExactly(counts.after, factor);
    if (before && after) counts = {*before, *after};
  }
  return counts;
}

absl::Status RequireEqualCounts(Node& node, const Shape& shape) {
  const Shape& from = node.input(0).shape;
  const auto [before, after] = ReducedCounts(from, shape);
  if (before != after && before.is_constant() && after.is_constant()) {
    return BadInput("the element counts of the old and the new shape do not match: ",
                    Bracketed(from), " and ", Bracketed(shape));
  }
  return Agree(node, before, after, "the number of elements").status();
}

// What is left of the elements for `axis`, beside the other extents of `shape`.
absl::StatusOr<Extent> RemainingExtent(Node& node, const Shape& shape, int axis) {
  const Shape& from = node.input(0).shape;
  const Shape others = Replace(shape, axis, 1);
  if (const auto exact = DivideExactly(ElementCount(from), ElementCount(others))) return *exact;
  const auto [count, divisor] = ReducedCounts(from, others);
  WHET_ASSIGN_OR_RETURN(const Extent quotient,
                        Quotient(node, count, divisor, "the number of elements"));
  return Simplified(node, quotient);
}

// The new shape as it is given, in which -1 stands for what is left and 0 may stand for the old
// extent. Where only a run can tell whether an entry is one of those, the entry is in doubt, and
// its extent is a formula that covers each case.
class ReshapeTarget {
 public:
  ReshapeTarget(Node& node, Shape given)
      : node_(node),
        from_(node.input(0).shape),
        copied_(node.Flag("allowzero") ? 0 : std::min(from_.size(), given.size())),
        entries_(std::move(given)) {
    for (int axis = 0; axis < copied_; ++axis) {
      if (entries_[axis] == 0) entries_[axis] = from_[axis];
    }
  }

  absl::StatusOr<Shape> Resolve() {
    std::vector<int> doubtful;
    for (int axis = 0; axis < std::ssize(entries_); ++axis) {
      const Extent& entry = entries_[axis];
      if (entry == -1 && !open_) {
        open_ = axis;
      } else if (entry.is_constant() && entry.constant_term() < 0) {
        return BadInput("the shape ", Bracketed(entries_),
                        " may have no negative entry but one -1");
      } else if (!Holds(entry) || MayCopy(axis)) {
        doubtful.push_back(axis);
      }
    }
    return doubtful.empty() || IsEvident(doubtful) ? Plain() : ByCases(doubtful);
  }

 private:
  bool Holds(const Extent& slack) const { return ProveNonNegative(slack, node_.ranges()); }

  // Whether the entry may be a 0 that stands for another extent. An exporter that writes one of the
  // inputs' dimensions here means that dimension, even when it is 0.
  bool MayCopy(int axis) const {
    const Extent& entry = entries_[axis];
    return axis < copied_ && node_.builder().IsComputed(entry) && !Holds(entry - 1) &&
           !DivideExactly(from_[axis], entry) &&
           !RulesOf(node_).Follows(node_.builder(), entry - 1);
  }

  // Whether the one entry in doubt accounts for the elements as it is, and no other extent could be
  // 0 in its place.
  bool IsEvident(const std::vector<int>& doubtful) const {
    if (doubtful.size() != 1 || open_ || !Holds(entries_[doubtful[0]])) return false;
    const auto may_be_empty = [&](const Extent& extent) {
      return node_.builder().IsComputed(extent) && !Holds(extent - 1);
    };
    return ElementCount(entries_) == ElementCount(from_) &&
           std::ranges::none_of(Replace(entries_, doubtful[0], 1), may_be_empty);
  }

  absl::StatusOr<Shape> Plain() const {
    Shape shape = entries_;
    if (open_) {
      WHET_ASSIGN_OR_RETURN(shape[*open_], RemainingExtent(node_, shape, *open_));
    } else {
      WHET_RETURN_IF_ERROR(RequireEqualCounts(node_, shape));
    }
    return shape;
  }

  absl::StatusOr<Shape> ByCases(const std::vector<int>& doubtful) const {
    // With 1 for an entry of -1, which `inferred` marks with a 1.
    Shape shape = entries_;
    Shape inferred(shape.size());
    if (open_) shape[*open_] = inferred[*open_] = 1;
    for (const int axis : doubtful) {
      const Extent& entry = entries_[axis];
      WHET_RETURN_IF_ERROR(
          AtLeast(node_, entry, -1, Cat("entry ", axis, " of the shape")).status());
      const Extent above = PositivePart(node_.builder(), entry);
      inferred[axis] = Least(PositivePart(node_.builder(), -entry), 1, node_.ranges());
      const Extent zero = 1 - Least(above, 1, node_.ranges()) - inferred[axis];
      shape[axis] =
          Named("given", axis, above + inferred[axis] + (axis < copied_ ? zero * from_[axis] : 0));
    }
    Extent count;
    for (const Extent& flag : inferred) count = count + flag;
    WHET_RETURN_IF_ERROR(AtMost(node_, count, 1, "the number of entries of -1").status());
    const Extent left = FloorDiv(ElementCount(from_), Max(ElementCount(shape), 1));
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      if (inferred[axis] == 0) continue;
      shape[axis] = Named("extent", axis, shape[axis] + inferred[axis] * (left - 1));
    }
    WHET_RETURN_IF_ERROR(RequireEqualCounts(node_, shape));
    return doubtful.size() == 1 && !open_ ? InTermsOfInput(shape, doubtful[0]) : shape;
  }

  // The other extents decide this one, and its formula then agrees with those of other tensors.
  Shape InTermsOfInput(const Shape& shape, int axis) const {
    const Extent others = ElementCount(Replace(shape, axis, 1));
    const std::optional<Extent> exact = DivideExactly(ElementCount(from_), others);
    return exact && Holds(others - 1) ? Replace(shape, axis, *exact) : shape;
  }

  Extent Named(std::string_view role, int axis, const Extent& formula) const {
    // An extent of an empty tensor is not bounded by the number of elements.
    const bool filled = Holds(ElementCount(from_) - 1);
    return SymbolFor(node_.builder(), node_.PartName(Cat(role, axis)), formula,
                     filled ? ElementCount(from_) : Range::kOpen);
  }

  Node& node_;
  const Shape& from_;
  int copied_;  // The number of entries, from the front, in which 0 stands for the old extent.
  Shape entries_;
  std::optional<int> open_;  // The entry that is always -1.
};

}  // namespace

absl::Status ImportReshape(Node& node) {
  WHET_ASSIGN_OR_RETURN(Shape given, node.Integers(1));
  WHET_RETURN_IF_ERROR(CheckRankLimit(given));
  WHET_ASSIGN_OR_RETURN(const Shape shape, ReshapeTarget(node, std::move(given)).Resolve());
  return ReshapeTo(node, shape);
}

absl::Status ImportFlatten(Node& node) {
  const Tensor& x = node.input(0);
  int axis = Rank(x);
  if (node.Int("axis", 1) != axis) {
    WHET_ASSIGN_OR_RETURN(axis, node.Axis(Rank(x), 1));
  }
  return ReshapeTo(node, {ElementCount(Part(x.shape, 0, axis)), ElementCount(Part(x.shape, axis))});
}

absl::Status ImportSqueeze(Node& node) {
  const Tensor& x = node.input(0);
  WHET_ASSIGN_OR_RETURN(const std::optional<Shape> given, node.List("axes", 1, 13));
  WHET_ASSIGN_OR_RETURN(const std::vector<int> axes,
                        NormalizeAxes(given.value_or(Shape()), Rank(x)));
  Shape from = x.shape;  // With 1 for each axis that goes.
  Shape shape;
  Inside inside = Inside::kAlways;
  for (int axis = 0; axis < Rank(x); ++axis) {
    const Extent& extent = x.shape[axis];
    // Without axes, one that is 1 in only some runs stays: see control/squeezed.h.
    if (axes.empty() ? !IsAlwaysOne(extent, node.ranges()) : std::ranges::count(axes, axis) == 0) {
      shape.push_back(extent);
      continue;
    }
    WHET_RETURN_IF_ERROR(Agree(node, extent, 1, Cat("axis ", axis)).status());
    if (!ProveNonNegative(extent - 1, node.ranges())) inside = Inside::kByConditions;
    from[axis] = 1;
  }
  if (shape == x.shape) return node.Forward(x);
  return MovedResult(
      node, shape, [&](const Indices& at) { return Reshaped(from, shape, at); }, inside);
}

absl::Status ImportUnsqueeze(Node& node) {
  Shape shape = node.input(0).shape;
  WHET_ASSIGN_OR_RETURN(const std::optional<Shape> given, node.List("axes", 1, 13));
  if (!given) return BadInput("the axes are missing");
  WHET_ASSIGN_OR_RETURN(std::vector<int> axes,
                        NormalizeAxes(*given, static_cast<int>(shape.size() + given->size())));
  std::ranges::sort(axes);
  for (const int axis : axes) shape.insert(shape.begin() + axis, 1);
  return ReshapeTo(node, shape);
}

}  // namespace whet::importer
