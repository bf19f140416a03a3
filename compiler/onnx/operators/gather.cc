// Operators that read at positions held in a tensor. One outside its axis fails the run.
#include <algorithm>

#include "compiler/ir/limits.h"
#include "compiler/onnx/conditions.h"
#include "compiler/onnx/fold.h"
#include "compiler/onnx/operators/operators.h"
#include "compiler/onnx/operators/rearrange.h"
#include "compiler/onnx/operators/view/view.h"

namespace whet::importer {
namespace {

// `body` at `position` on an axis of `extent`. Negative positions count from the back.
Expr AtPosition(const Expr& position, const Extent& extent,
                const std::function<Expr(const Index&)>& body) {
  const Expr wide = Cast(Type::kI64, position);
  const Expr backwards = Binary(Op::kLt, wide, Like(wide, 0));
  const Var var("p", extent);
  return Lookup(var, Select(backwards, wide + Number(Type::kI64, extent), wide), body(var));
}

// Checks what can be checked now, and says what test data for `positions` may be.
absl::Status LimitPositions(Node& node, const Tensor& positions, const Extent& extent) {
  if (extent == 0) {
    WHET_RETURN_IF_ERROR(
        AtMost(node, ElementCount(positions.shape), 0, "the number of indices into an empty axis")
            .status());
  }
  // An axis that may be empty is not tested when it is.
  const int64_t least = std::max<int64_t>(NumericBounds(extent, node.ranges()).lowest, 1);
  node.builder().LimitValues(positions, {0, static_cast<double>(least - 1)});
  return absl::OkStatus();
}

// A single known position, counted from the front, if it is on the axis for all sizes.
std::optional<Index> FixedPosition(const Node& node, const Extent& extent) {
  const std::optional<Expr> known = node.builder().KnownSingle(node.input(1));
  const std::optional<Index> given = known ? AsExtent(*known) : std::nullopt;
  if (!given) return std::nullopt;
  for (const Index& index : {*given, *given + extent}) {
    if (ProveNonNegative(index, node.ranges()) &&
        ProveNonNegative(extent - 1 - index, node.ranges())) {
      return index;
    }
  }
  return std::nullopt;
}

// A constant index says how long an axis must be. One with a closed range has its lookups checked
// like any others, since its user chose the range.
absl::Status RequireRoomForIndex(Node& node, const Extent& extent) {
  const std::optional<Expr> known = node.builder().KnownSingle(node.input(1));
  if (!known || (*known)->op != Op::kLiteral) return absl::OkStatus();
  const int64_t index = (*known)->integer;
  const Extent needed = index < 0 ? -Extent(index) : Extent(index) + 1;
  const Range range = NumericBounds(extent, node.ranges());
  if (needed.constant_term() > std::min(range.highest, kMaxTensorElements)) {
    return BadInput("the index ", index, " is outside an axis of ", extent.ToString());
  }
  if (!IsFreeExtent(node, extent)) return absl::OkStatus();
  return AtLeast(node, extent, needed, "the length of the axis").status();
}

// `read` of the data, guarded on those of `axes` where the indices fit it only by a condition.
Expr WhereFitting(const Node& node, const std::vector<int>& axes, const Expr& read,
                  const Expr& zero) {
  Indices inside;
  for (const int axis : axes) {
    const Extent& extent = read->tensor.shape[axis];
    if (!ProveNonNegative(extent - node.input(1).shape[axis], node.ranges())) {
      inside.push_back(extent - 1 - read->indices[axis]);
    }
  }
  return When(inside, read, zero);
}

absl::Status ImportGather(Node& node) {
  const Tensor& data = node.input(0);
  const Tensor& positions = node.input(1);
  WHET_ASSIGN_OR_RETURN(const int axis, node.Axis(Rank(data), 0));
  const Extent& extent = data.shape[axis];
  WHET_RETURN_IF_ERROR(RequireRoomForIndex(node, extent));
  WHET_RETURN_IF_ERROR(LimitPositions(node, positions, extent));
  const std::optional<Index> fixed = FixedPosition(node, extent);
  const int end = axis + Rank(positions);
  const Shape shape =
      Join(Join(Part(data.shape, 0, axis), positions.shape), Part(data.shape, axis + 1));
  return RearrangedResult(node, shape, [&](const Tensor& from, const Indices& at, const Expr&) {
    const auto element = [&](const Index& index) {
      return Read(from, Join(Join(Part(at, 0, axis), {index}), Part(at, end)));
    };
    return fixed ? element(*fixed)
                 : AtPosition(Read(positions, Part(at, axis, end)), extent, element);
  });
}

absl::Status ImportGatherElements(Node& node) {
  const Tensor& data = node.input(0);
  const Tensor& positions = node.input(1);
  WHET_ASSIGN_OR_RETURN(const int axis, node.Axis(Rank(data), 0));
  WHET_RETURN_IF_ERROR(CheckRank(positions, Rank(data), Rank(data)));
  std::vector<int> others = AxisRange(0, Rank(data));
  std::erase(others, axis);
  for (const int i : others) {
    WHET_RETURN_IF_ERROR(
        AtMost(node, positions.shape[i], data.shape[i], Cat("axis ", i, " of the indices"))
            .status());
  }
  WHET_RETURN_IF_ERROR(LimitPositions(node, positions, data.shape[axis]));
  return RearrangedResult(
      node, positions.shape, [&](const Tensor& from, const Indices& at, const Expr& zero) {
        return AtPosition(Read(positions, at), data.shape[axis], [&](const Index& index) {
          return WhereFitting(node, others, Read(from, Replace(at, axis, index)), zero);
        });
      });
}

absl::Status ImportGatherND(Node& node) {
  const Tensor& data = node.input(0);
  const Tensor& positions = node.input(1);
  WHET_RETURN_IF_ERROR(CheckRank(positions, 1));
  const int outer = Rank(positions) - 1;
  const int64_t batch_dims = node.Int("batch_dims", 0);
  const int64_t depth = Simplified(node, positions.shape.back()).AsConstant().value_or(0);
  if (batch_dims < 0 || batch_dims > outer || depth < 1 || batch_dims + depth > Rank(data)) {
    return BadInput("indices of shape ", Bracketed(positions.shape), " with ", batch_dims,
                    " batch axes do not fit data of shape ", Bracketed(data.shape));
  }
  const auto begin = static_cast<int>(batch_dims);
  const auto end = static_cast<int>(batch_dims + depth);
  const std::vector<int> batch = AxisRange(0, begin);
  for (const int i : batch) {
    WHET_RETURN_IF_ERROR(
        Agree(node, positions.shape[i], data.shape[i], Cat("axis ", i, " of the indices"))
            .status());
  }
  for (int axis = begin; axis < end; ++axis) {
    WHET_RETURN_IF_ERROR(LimitPositions(node, positions, data.shape[axis]));
  }
  const Shape shape = Join(Part(positions.shape, 0, outer), Part(data.shape, end));
  return RearrangedResult(
      node, shape, [&](const Tensor& from, const Indices& at, const Expr& zero) {
        const Body descend = [&](const Indices& found) {
          const auto axis = static_cast<int>(found.size());
          if (axis == end)
            return WhereFitting(node, batch, Read(from, Join(found, Part(at, outer))), zero);
          return AtPosition(Read(positions, Join(Part(at, 0, outer), {axis - begin})),
                            data.shape[axis],
                            [&](const Index& index) { return descend(Join(found, {index})); });
        };
        return descend(Part(at, 0, begin));
      });
}

}  // namespace

std::vector<Operator> GatherOperators() {
  return {
      {"Gather", "ai", ImportGather},
      {"GatherElements", "ai", ImportGatherElements},
      {"GatherND", "ai", ImportGatherND},
  };
}

}  // namespace whet::importer
