// Operators that read at positions held in a tensor. One outside its axis fails the run.
#include "compiler/onnx/fold.h"
#include "compiler/onnx/operators/operators.h"
#include "compiler/onnx/operators/rearrange.h"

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
  if (extent == 0 && !IsEmpty(positions.shape)) return BadInput("the axis to gather on is empty");
  const int64_t least = NumericBounds(extent, node.ranges()).lowest;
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

absl::Status ImportGather(Node& node) {
  const Tensor& data = node.input(0);
  const Tensor& positions = node.input(1);
  WHET_ASSIGN_OR_RETURN(const int axis, node.Axis(Rank(data), 0));
  const Extent& extent = data.shape[axis];
  WHET_RETURN_IF_ERROR(LimitPositions(node, positions, extent));
  const std::optional<Index> fixed = FixedPosition(node, extent);
  const std::optional<Expr> known = node.builder().KnownSingle(positions);
  if (!fixed && known && (*known)->op == Op::kLiteral && extent.is_constant()) {
    return BadInput("the index ", (*known)->integer, " is outside an axis of ", extent.ToString());
  }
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
  for (int i = 0; i < Rank(data); ++i) {
    if (i != axis && !ProveNonNegative(data.shape[i] - positions.shape[i], node.ranges())) {
      return Mismatch("the shapes of the data and the indices", data.shape, positions.shape);
    }
  }
  WHET_RETURN_IF_ERROR(LimitPositions(node, positions, data.shape[axis]));
  return RearrangedResult(
      node, positions.shape, [&](const Tensor& from, const Indices& at, const Expr&) {
        return AtPosition(Read(positions, at), data.shape[axis],
                          [&](const Index& index) { return Read(from, Replace(at, axis, index)); });
      });
}

absl::Status ImportGatherND(Node& node) {
  const Tensor& data = node.input(0);
  const Tensor& positions = node.input(1);
  WHET_RETURN_IF_ERROR(CheckRank(positions, 1));
  const int outer = Rank(positions) - 1;
  const int64_t batch_dims = node.Int("batch_dims", 0);
  const int64_t depth = positions.shape.back().AsConstant().value_or(0);
  if (batch_dims < 0 || batch_dims > outer || depth < 1 || batch_dims + depth > Rank(data) ||
      Part(data.shape, 0, batch_dims) != Part(positions.shape, 0, batch_dims)) {
    return Mismatch("the shapes of the data and the indices", data.shape, positions.shape);
  }
  const auto begin = static_cast<int>(batch_dims);
  const auto end = static_cast<int>(batch_dims + depth);
  for (int axis = begin; axis < end; ++axis) {
    WHET_RETURN_IF_ERROR(LimitPositions(node, positions, data.shape[axis]));
  }
  const Shape shape = Join(Part(positions.shape, 0, outer), Part(data.shape, end));
  return RearrangedResult(node, shape, [&](const Tensor& from, const Indices& at, const Expr&) {
    const Body descend = [&](const Indices& found) {
      const auto axis = static_cast<int>(found.size());
      if (axis == end) return Read(from, Join(found, Part(at, outer)));
      return AtPosition(Read(positions, Join(Part(at, 0, outer), {axis - begin})), data.shape[axis],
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
