#include "compiler/onnx/conditions.h"

#include <algorithm>
#include <set>
#include <string>
#include <utility>

namespace whet::importer {
namespace {

// 0 where the two are equal, and negative elsewhere.
Extent SlackOfEquality(const Extent& a, const Extent& b) { return Min(a - b, b - a); }

absl::Status Demand(Node& node, const Extent& slack,
                    std::vector<std::pair<std::string, Extent>> subjects,
                    const std::string& requirement) {
  if (ProveNonNegative(slack, node.ranges())) return absl::OkStatus();
  if (ProveNonNegative(-1 - slack, node.ranges())) {
    return BadInput(subjects[0].first, " is ", subjects[0].second.ToString(), ", but ",
                    requirement);
  }
  node.builder().AddCondition(
      {slack, std::move(subjects), Cat(requirement, " for ", Escaped(node.name()))});
  return absl::OkStatus();
}

std::string AxisName(const Tensor& tensor, int axis) {
  return Cat("axis ", axis, " of ", Quoted(tensor.name));
}

}  // namespace

absl::Status Require(Node& node, const Extent& slack, std::string_view what) {
  return Demand(node, slack, {{Cat("the room for ", what), slack}}, "must be 0 or more");
}

absl::StatusOr<Extent> AtLeast(Node& node, const Extent& extent, const Extent& lowest,
                               std::string_view what) {
  WHET_RETURN_IF_ERROR(Demand(node, extent - lowest, {{std::string(what), extent}},
                              Cat("must be at least ", lowest.ToString())));
  return Greatest(extent, lowest, node.ranges());
}

absl::StatusOr<Extent> AtMost(Node& node, const Extent& extent, const Extent& highest,
                              std::string_view what) {
  WHET_RETURN_IF_ERROR(Demand(node, highest - extent, {{std::string(what), extent}},
                              Cat("must be at most ", highest.ToString())));
  return Least(extent, highest, node.ranges());
}

absl::StatusOr<Extent> Agree(Node& node, const Extent& a, const Extent& b, std::string_view what) {
  WHET_RETURN_IF_ERROR(Demand(node, SlackOfEquality(a, b), {{std::string(what), a}},
                              Cat("must be ", b.ToString())));
  return b.is_constant() || !ProveNonNegative(a, node.ranges()) ? b : a;
}

absl::StatusOr<Extent> Quotient(Node& node, const Extent& dividend, const Extent& divisor,
                                std::string_view what) {
  if (const std::optional<Extent> exact = DivideExactly(dividend, divisor)) return *exact;
  WHET_ASSIGN_OR_RETURN(const Extent positive,
                        AtLeast(node, divisor, 1, Cat("the divisor of ", what)));
  WHET_RETURN_IF_ERROR(Demand(node, -FloorMod(dividend, positive), {{std::string(what), dividend}},
                              Cat("must be a multiple of ", divisor.ToString())));
  return FloorDiv(dividend, positive);
}

absl::StatusOr<Tensor> Conform(Node& node, const Tensor& tensor, const Shape& shape) {
  if (tensor.shape == shape) return tensor;
  if (tensor.shape.size() != shape.size()) return CheckShape(tensor, shape);
  for (int axis = 0; axis < Rank(tensor); ++axis) {
    WHET_RETURN_IF_ERROR(
        Agree(node, tensor.shape[axis], shape[axis], AxisName(tensor, axis)).status());
  }
  return node.Stage("conformed", tensor.type, shape, [&](const Indices& at) {
    return PaddedRead(tensor, at, Literal(tensor.type, 0));
  });
}

absl::StatusOr<Tensor> BroadcastTo(Node& node, const Tensor& tensor, const Shape& shape) {
  if (IsSingle(tensor)) return tensor;
  if (tensor.shape.size() > shape.size()) return CheckShape(tensor, shape);
  Shape wide = Part(shape, static_cast<int>(shape.size()) - Rank(tensor));
  for (int axis = 0; axis < Rank(tensor); ++axis) {
    const Extent& extent = tensor.shape[axis];
    if (extent == 1) wide[axis] = 1;
    const Extent slack = Max(SlackOfEquality(extent, 1), SlackOfEquality(extent, wide[axis]));
    WHET_RETURN_IF_ERROR(Demand(node, slack, {{AxisName(tensor, axis), extent}},
                                Cat("must be 1 or ", wide[axis].ToString())));
  }
  if (wide == tensor.shape) return tensor;
  return node.Stage("broadcast", tensor.type, wide, [&](Indices at) {
    Indices present;
    for (int axis = 0; axis < Rank(tensor); ++axis) {
      if (tensor.shape[axis] == wide[axis]) continue;
      at[axis] = Min(at[axis], tensor.shape[axis] - 1);
      present.push_back(tensor.shape[axis] - 1);
    }
    return When(present, Read(tensor, at), Literal(tensor.type, 0));
  });
}

absl::StatusOr<Shape> CommonShape(Node& node, const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& other = a.size() >= b.size() ? b : a;
  const SymbolRanges& ranges = node.ranges();
  for (size_t i = 0; i < other.size(); ++i) {
    Extent& extent = result[result.size() - other.size() + i];
    if (other[i] == 1 || other[i] == extent) continue;
    if (extent == 1 || other[i].is_constant()) {
      if (extent != 1 && extent.is_constant()) return Mismatch("the shapes to broadcast", a, b);
      extent = other[i];
    } else if (!ProveNonNegative(extent - 2, ranges)) {
      extent = Greatest(extent, other[i], ranges) * Least(Min(extent, other[i]), 1, ranges);
    }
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

Extent Simplified(const Node& node, const Extent& extent) {
  const Range range = NumericBounds(extent, node.ranges());
  return range.lowest == range.highest ? range.lowest : extent;
}

}  // namespace whet::importer
