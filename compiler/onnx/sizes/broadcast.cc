// The part of conditions.h for broadcasting. Whether a free size is 1 is known only in a run, so a
// tensor that may be stretched along such an axis is read through a stage that does that.
#include <algorithm>
#include <vector>

#include "compiler/onnx/conditions.h"
#include "compiler/onnx/operators/rearrange.h"
#include "compiler/onnx/sizes/demand.h"
#include "compiler/onnx/sizes/extents.h"

namespace whet::importer {
namespace {

// Whether `extent` may be 1 while `other` is not.
//
// Two roundings of one size never count as that. They meet where a network adds an upsampled image
// to a finer one, and stretch only for images of a few pixels, which would slow all other sizes.
bool MayStretch(const Node& node, const Extent& extent, const Extent& other) {
  if (extent.is_constant()) return extent == 1;
  if (RulesOf(node).AreRoundings(node.builder(), extent, other)) return false;
  const auto follows = [&](const Extent& goal) {
    return RulesOf(node).Follows(node.builder(), goal, {extent - 1, 1 - extent});
  };
  return !follows(other - 1) || !follows(1 - other);
}

absl::Status DemandOneOr(Node& node, const Extent& extent, const Extent& target,
                         const std::string& what) {
  const SymbolRanges& ranges = node.ranges();
  const Extent slack =
      Greatest(SlackOfEquality(extent, 1, ranges), SlackOfEquality(extent, target, ranges), ranges);
  return DemandOf(node, slack, extent, what, target == 1 ? "1" : Cat("1 or ", Shown(node, target)));
}

// The result does not say which of the two is stretched, so one condition covers both.
absl::Status DemandCompatible(Node& node, const Extent& a, const Extent& b) {
  const SymbolRanges& ranges = node.ranges();
  const Extent either_is_one = Max(SlackOfEquality(a, 1, ranges), SlackOfEquality(b, 1, ranges));
  const bool plain = IsPlain(node, a) && IsPlain(node, b);
  return Demand(node, Max(either_is_one, SlackOfEquality(a, b, ranges)),
                plain ? "must be equal, or one of them 1," : "must give shapes that broadcast",
                Cat("the sizes ", Shown(node, a), " and ", Shown(node, b), " do not broadcast"));
}

absl::StatusOr<Extent> CommonExtent(Node& node, const Extent& a, const Extent& b) {
  constexpr char kWhat[] = "a size to broadcast";
  if (a == b || b == 1) return a;
  if (a == 1 || IsAlwaysOne(a, node.ranges())) return b;
  if (IsAlwaysOne(b, node.ranges()) || RulesOf(node).IsBroadcastOf(a, b)) return a;
  if (RulesOf(node).IsBroadcastOf(b, a)) return b;
  const bool a_stretches = MayStretch(node, a, b);
  const bool b_stretches = MayStretch(node, b, a);
  if (!a_stretches && !b_stretches) return Agree(node, a, b, "the sizes to broadcast");
  if (a_stretches && b_stretches) {
    Extent common = RulesOf(node).Broadcast(node.builder(), a, b);
    if (RulesOf(node).IsBroadcastOf(common, a) && RulesOf(node).IsBroadcastOf(common, b)) {
      WHET_RETURN_IF_ERROR(DemandCompatible(node, a, b));
    } else {
      // A later operator has ruled out that one of them stretches the other.
      WHET_RETURN_IF_ERROR(DemandOneOr(node, a, common, kWhat));
      WHET_RETURN_IF_ERROR(DemandOneOr(node, b, common, kWhat));
    }
    return common;
  }
  WHET_RETURN_IF_ERROR(a_stretches ? DemandOneOr(node, a, b, kWhat)
                                   : DemandOneOr(node, b, a, kWhat));
  return a_stretches ? b : a;
}

// The element for `at`, where each of `axes` is 1 or as long as the result's.
Expr Stretched(const Node& node, const Tensor& tensor, const std::vector<int>& axes, Indices at,
               const Expr& zero) {
  Indices nonempty;
  for (const int axis : axes) {
    const Extent last = tensor.shape[axis] - 1;
    if (!ProveNonNegative(last, node.ranges())) nonempty.push_back(last);
    if (axis < Rank(tensor) - 1) at[axis] = Min(at[axis], last);
  }
  if (axes.back() < Rank(tensor) - 1) return When(nonempty, Read(tensor, at), zero);
  // A minimum in the last index would make a vector load into a gather.
  const Expr element = When({tensor.shape.back() - 1 - at.back()}, Read(tensor, at),
                            Read(tensor, Replace(at, Rank(tensor) - 1, 0)));
  return When(nonempty, element, zero);
}

bool ClashesOutright(const Shape& a, const Shape& b) {
  for (size_t i = 1; i <= std::min(a.size(), b.size()); ++i) {
    const Extent& x = a[a.size() - i];
    const Extent& y = b[b.size() - i];
    if (x.is_constant() && y.is_constant() && x != y && x != 1 && y != 1) return true;
  }
  return false;
}

}  // namespace

absl::StatusOr<Tensor> BroadcastTo(Node& node, const Tensor& tensor, const Shape& shape) {
  if (IsSingle(tensor)) return tensor;
  if (tensor.shape.size() > shape.size() || ClashesOutright(tensor.shape, shape)) {
    return BadInput(Quoted(tensor.name), " has shape ", Bracketed(tensor.shape),
                    ", which does not broadcast to ", Bracketed(shape));
  }
  Shape wide = Part(shape, static_cast<int>(shape.size()) - Rank(tensor));
  Shape exact = wide;  // With the tensor's own extents where those may be stretched.
  std::vector<int> stretched;
  for (int axis = 0; axis < Rank(tensor); ++axis) {
    const Extent& extent = tensor.shape[axis];
    if (extent == wide[axis]) continue;
    if (IsAlwaysOne(extent, node.ranges())) {
      exact[axis] = wide[axis] = 1;
    } else if (MayStretch(node, extent, wide[axis])) {
      if (!RulesOf(node).IsBroadcastOf(wide[axis], extent)) {
        WHET_RETURN_IF_ERROR(DemandOneOr(node, extent, wide[axis], AxisName(tensor, axis)));
      }
      exact[axis] = extent;
      stretched.push_back(axis);
    }
  }
  WHET_ASSIGN_OR_RETURN(Tensor conformed, Conform(node, tensor, exact));
  if (stretched.empty()) return conformed;
  const auto element = [&](const Tensor& from, const Indices& at, const Expr& zero) {
    return Stretched(node, from, stretched, at, zero);
  };
  Tensor result = RearrangedStage(node, "stretched", conformed, wide, element);
  WHET_RETURN_IF_ERROR(node.failure());
  return result;
}

absl::StatusOr<Shape> CommonShape(Node& node, const Shape& a, const Shape& b) {
  if (ClashesOutright(a, b)) {
    return BadInput("the shapes to broadcast do not match: ", Bracketed(a), " and ", Bracketed(b));
  }
  Shape result = a.size() >= b.size() ? a : b;
  // The last axis comes first: in a causal mask, its condition settles that of the rows.
  for (size_t i = 1; i <= std::min(a.size(), b.size()); ++i) {
    WHET_ASSIGN_OR_RETURN(result[result.size() - i],
                          CommonExtent(node, a[a.size() - i], b[b.size() - i]));
  }
  return result;
}

absl::StatusOr<Shape> BroadcastTogether(Node& node, std::vector<Tensor>& tensors) {
  Shape shape;
  for (const Tensor& tensor : tensors) {
    WHET_ASSIGN_OR_RETURN(shape, CommonShape(node, shape, tensor.shape));
  }
  for (Tensor& tensor : tensors) {
    WHET_ASSIGN_OR_RETURN(tensor, BroadcastTo(node, tensor, shape));
  }
  return shape;
}

}  // namespace whet::importer
