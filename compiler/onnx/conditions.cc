// The part of conditions.h for broadcasting is in sizes/broadcast.cc.
#include "compiler/onnx/conditions.h"

#include <algorithm>
#include <optional>
#include <string>
#include <tuple>
#include <utility>

#include "compiler/onnx/operators/rearrange.h"
#include "compiler/onnx/sizes/demand.h"
#include "compiler/onnx/sizes/extents.h"

namespace whet::importer {
namespace {

// Requires of `extent`, which is `what`, that it stands in `relation` to `other`.
absl::Status DemandRelation(Node& node, const Extent& slack, const Extent& extent,
                            std::string_view relation, const Extent& other, std::string_view what) {
  if (ProveNonNegative(slack, node.ranges())) return absl::OkStatus();
  return DemandOf(node, slack, extent, what, Cat(relation, " ", Shown(node, other)));
}

// The c for which `cut` is min(whole, c), if there is one.
std::optional<Extent> LimitOf(const Extent& cut, const Extent& whole) {
  const Atom* atom = cut.AsAtom();
  if (atom == nullptr || atom->kind != Atom::Kind::kMin) return std::nullopt;
  if (atom->a == whole) return atom->b;
  return atom->b == whole ? std::optional(atom->a) : std::nullopt;
}

std::string RequirementOfEquality(const Node& node, const Extent& a, const Extent& b,
                                  std::string_view what) {
  for (const auto& [cut, whole] : {std::pair(a, b), std::pair(b, a)}) {
    if (const std::optional<Extent> limit = LimitOf(cut, whole)) {
      return Cat("must keep ", Shown(node, whole), " at most ", Shown(node, *limit));
    }
  }
  const Extent& fixed = a.is_constant() ? a : b;
  const std::string number = fixed.is_constant() ? Cat(" ", fixed.ToString()) : "";
  if (!IsPlain(node, a) || !IsPlain(node, b)) return Cat("must make ", what, " match", number);
  return number.empty() ? "must be equal" : Cat("must be", number);
}

// Of two equal extents, the one that is known sooner. Otherwise the simpler, which later operators
// are likelier to meet again, and otherwise the smaller, at which both tensors need no guard.
Extent BetterExtent(const Node& node, const Extent& a, const Extent& b) {
  const auto drawbacks = [&](const Extent& extent, const Extent& other) {
    return std::tuple(!extent.is_constant(), !ProveNonNegative(extent, node.ranges()),
                      node.builder().IsComputed(extent), CountParts(extent),
                      !ProveNonNegative(other - extent, node.ranges()));
  };
  const Extent& better = drawbacks(b, a) < drawbacks(a, b) ? b : a;
  return better.is_constant() ? better : Greatest(better, 0, node.ranges());
}

}  // namespace

absl::Status Require(Node& node, const Extent& slack, std::string_view what) {
  return Demand(node, slack, Cat("must suit ", what), Cat("the sizes do not suit ", what));
}

absl::StatusOr<Extent> AtLeast(Node& node, const Extent& extent, const Extent& lowest,
                               std::string_view what) {
  WHET_RETURN_IF_ERROR(DemandRelation(node, extent - lowest, extent, "at least", lowest, what));
  return Greatest(extent, lowest, node.ranges());
}

absl::StatusOr<Extent> AtMost(Node& node, const Extent& extent, const Extent& highest,
                              std::string_view what) {
  WHET_RETURN_IF_ERROR(DemandRelation(node, highest - extent, extent, "at most", highest, what));
  Extent least = Least(extent, highest, node.ranges());
  if (IsTractable(least) || !ProveNonNegative(extent, node.ranges())) return least;
  return Min(Abbreviated(node.builder(), extent, node.PartName("size")), highest);
}

absl::StatusOr<Extent> Agree(Node& node, const Extent& a, const Extent& b, std::string_view what) {
  if (a == b) return a;
  const Extent first = Simplified(node, a);
  const Extent second = Simplified(node, b);
  WHET_RETURN_IF_ERROR(
      Demand(node, SlackOfEquality(first, second, node.ranges()),
             RequirementOfEquality(node, first, second, what),
             Cat(what, " must match, but ", Shown(node, a), " is not ", Shown(node, b))));
  RulesOf(node).Equate(node.builder(), first, second);
  return BetterExtent(node, a, b);
}

absl::StatusOr<Extent> Quotient(Node& node, const Extent& dividend, const Extent& divisor,
                                std::string_view what) {
  if (const std::optional<Extent> exact = DivideExactly(dividend, divisor)) return *exact;
  WHET_ASSIGN_OR_RETURN(const Extent positive,
                        AtLeast(node, divisor, 1, Cat("the divisor of ", what)));
  WHET_RETURN_IF_ERROR(DemandRelation(node, -FloorMod(dividend, positive), dividend,
                                      "a multiple of", divisor, what));
  return FloorDiv(dividend, positive);
}

absl::StatusOr<Tensor> Conform(Node& node, const Tensor& tensor, const Shape& shape) {
  if (tensor.shape == shape) return tensor;
  const auto differs = [&](int axis) {
    return (tensor.shape[axis] - shape[axis]).AsConstant().value_or(0) != 0;
  };
  if (tensor.shape.size() != shape.size() ||
      std::ranges::any_of(AxisRange(0, Rank(tensor)), differs)) {
    return CheckShape(tensor, shape);
  }
  for (int axis = 0; axis < Rank(tensor); ++axis) {
    WHET_RETURN_IF_ERROR(
        Agree(node, tensor.shape[axis], shape[axis], AxisName(tensor, axis)).status());
  }
  const auto element = [&](const Tensor& from, const Indices& at, const Expr& zero) {
    Indices inside;
    for (int axis = 0; axis < Rank(from); ++axis) {
      if (ProveNonNegative(from.shape[axis] - shape[axis], node.ranges())) continue;
      inside.push_back(from.shape[axis] - 1 - at[axis]);
    }
    return When(inside, Read(from, at), zero);
  };
  Tensor conformed = RearrangedStage(node, "conformed", tensor, shape, element);
  WHET_RETURN_IF_ERROR(node.failure());
  return conformed;
}

Extent Simplified(const Node& node, const Extent& extent) {
  return SimplifyExtent(extent, node.ranges());
}

}  // namespace whet::importer
