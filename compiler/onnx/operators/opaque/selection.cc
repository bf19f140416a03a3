// Operators that keep some elements of a tensor, as many as its values say.
#include <optional>

#include "compiler/onnx/operators/opaque/calls.h"
#include "compiler/onnx/operators/opaque/parts.h"
#include "compiler/onnx/operators/rearrange.h"

namespace whet::importer {
namespace {

// Older exporters write a range of integers as NonZero of a tensor of ones.
bool IsNowhereZero(const Builder& builder, const Tensor& x) {
  const Stage* stage = builder.Producer(x);
  return stage != nullptr && stage->body->op == Op::kLiteral && !IsLiteral(stage->body, 0);
}

// The offsets of those among the first `length` elements of `x` that are not zero.
absl::StatusOr<Tensor> NonZeroOffsets(Node& node, const Tensor& x, const Extent& length) {
  if (IsNowhereZero(node.builder(), x)) {
    return node.Stage("offsets", Type::kI64, {length},
                      [](const Indices& at) { return Number(Type::kI64, at[0]); });
  }
  const OpaqueCall call =
      CompactCall(node.PartName("offsets"), CastTensor(node, x, Type::kBool), length);
  WHET_ASSIGN_OR_RETURN(
      const std::vector<Tensor> results,
      CallAndCut(node, call, {.key = Cat("nonzero/", length.ToString(), "/", x.name)}));
  LimitToAxis(node, results[0], length);
  return results[0];
}

// The position on `axis` of the element at `offset`.
Expr CoordinateOf(const Expr& offset, const Shape& shape, int axis) {
  if (shape[axis] == 1) return Like(offset, 0);
  const Extent stride = ElementCount(Part(shape, axis + 1));
  Expr steps = stride == 1 ? offset : offset / Number(Type::kI64, stride);
  if (ElementCount(Part(shape, 0, axis)) == 1) return steps;
  return Binary(Op::kRem, steps, Number(Type::kI64, shape[axis]));
}

absl::Status ImportNonZero(Node& node) {
  const Tensor& x = node.input(0);
  WHET_ASSIGN_OR_RETURN(const Tensor offsets, NonZeroOffsets(node, x, ElementCount(x.shape)));
  return node.Result(Type::kI64, {Rank(x), offsets.shape[0]}, [&](const Indices& at) {
    const Expr offset = Read(offsets, {at[1]});
    Expr coordinate = CoordinateOf(offset, x.shape, Rank(x) - 1);
    for (int axis = Rank(x) - 2; axis >= 0; --axis) {
      coordinate = When({axis - at[0]}, CoordinateOf(offset, x.shape, axis), coordinate);
    }
    return coordinate;
  });
}

// Without the attribute, an operator works on the flattened tensor.
absl::StatusOr<std::optional<int>> AxisIfGiven(Node& node) {
  const std::optional<int64_t> given = node.Find<int64_t>("axis");
  if (!given) return std::optional<int>();
  WHET_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(*given, Rank(node.input(0))));
  return std::optional(axis);
}

Extent LengthAlong(const Tensor& x, std::optional<int> axis) {
  return axis ? x.shape[*axis] : ElementCount(x.shape);
}

// Sets the first output to the slices of the first input at `positions`.
absl::Status ChosenSlicesResult(Node& node, std::optional<int> axis, const Tensor& positions) {
  const Tensor& x = node.input(0);
  const Extent length = LengthAlong(x, axis);
  const Shape shape = axis ? Replace(x.shape, *axis, positions.shape[0]) : positions.shape;
  return RearrangedResult(node, shape, [&](const Tensor& from, const Indices& at, const Expr&) {
    return AtChecked(Read(positions, {at[axis.value_or(0)]}), length, [&](const Index& position) {
      return Read(from,
                  axis ? Replace(at, *axis, position) : Reshaped(x.shape, {length}, {position}));
    });
  });
}

absl::Status ImportCompress(Node& node) {
  const Tensor& condition = node.input(1);
  WHET_RETURN_IF_ERROR(CheckRank(condition, 1, 1));
  WHET_ASSIGN_OR_RETURN(const std::optional<int> axis, AxisIfGiven(node));
  const Extent length = Least(condition.shape[0], LengthAlong(node.input(0), axis), node.ranges());
  WHET_ASSIGN_OR_RETURN(const Tensor positions, NonZeroOffsets(node, condition, length));
  return ChosenSlicesResult(node, axis, positions);
}

absl::Status ImportUnique(Node& node) {
  const Tensor& x = node.input(0);
  WHET_ASSIGN_OR_RETURN(const std::optional<int> axis, AxisIfGiven(node));
  const OpaqueCall call =
      UniqueCall(node.PartName("unique"), ComparableTensor(node, x, axis.value_or(0), 0),
                 axis ? 1 : Rank(x), node.Flag("sorted", true));
  WHET_ASSIGN_OR_RETURN(const std::vector<Tensor> results, CallAndCut(node, call, {.cut = 2}));
  const Tensor& firsts = results[0];
  const Tensor& members = results[1];
  const Tensor& groups = results[2];
  LimitToAxis(node, firsts, LengthAlong(x, axis));
  LimitToAxis(node, groups, firsts.shape[0]);
  WHET_RETURN_IF_ERROR(node.Forward(firsts, 1));
  WHET_RETURN_IF_ERROR(node.Forward(groups, 2));
  WHET_RETURN_IF_ERROR(node.Forward(members, 3));
  return ChosenSlicesResult(node, axis, firsts);
}

}  // namespace

std::vector<Operator> SelectionOperators() {
  return {
      {"Compress", "ab", ImportCompress},
      {"NonZero", "a", ImportNonZero},
      {"Unique", "a", ImportUnique},
  };
}

}  // namespace whet::importer
