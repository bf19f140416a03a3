// Operators that reduce along whole axes.
#include "compiler/onnx/operators/axes.h"
#include "compiler/onnx/operators/extremes.h"
#include "compiler/onnx/operators/operators.h"

namespace whet::importer {
namespace {

// The result at `at`, a position in axes.kept().
using Reducer = std::function<Expr(const Axes& axes, const Indices& at, const Tensor& x)>;

Reducer Plain(Op op) {
  return [op](const Axes& axes, const Indices& at, const Tensor& x) {
    return axes.Reduce(KeepingNan(op, x.type), at,
                       [&](const Indices& position) { return Load(x, position); });
  };
}

Expr MeanOf(const Axes& axes, const Indices& at, const Tensor& x) {
  const Type type = IsFloat(x.type) ? Computed(x.type) : Type::kI64;
  return axes.Mean(at, [&](const Indices& position) { return Cast(type, Load(x, position)); });
}

Expr NormOf(const Axes& axes, const Indices& at, const Tensor& x) {
  const Type type = IsFloat(x.type) ? Computed(x.type) : Type::kF64;
  return Unary(Op::kSqrt, axes.Reduce(Op::kSum, at, [&](const Indices& position) {
    const Expr value = Cast(type, Load(x, position));
    return value * value;
  }));
}

absl::Status ReducedResult(Node& node, Type type, const Axes& axes, const Body& body) {
  if (node.Flag("keepdims", true)) return node.Result(type, axes.kept(), body);
  const Shape shape = axes.dropped();
  return node.Result(type, shape,
                     [&](const Indices& at) { return body(Reshaped(axes.kept(), shape, at)); });
}

// The axes are an input from opset `since`.
auto Reducing(const Reducer& reducer, int since = 18) {
  return [=](Node& node) -> absl::Status {
    const Tensor& x = node.input(0);
    WHET_ASSIGN_OR_RETURN(const std::optional<Shape> given, node.List("axes", 1, since));
    WHET_ASSIGN_OR_RETURN(std::vector<int> named, NormalizeAxes(given.value_or(Shape()), Rank(x)));
    if (!node.Flag("noop_with_empty_axes") && named.empty()) named = AxisRange(0, Rank(x));
    const Axes axes(x.shape, named);
    return ReducedResult(node, x.type, axes,
                         [&](const Indices& at) { return reducer(axes, at, x); });
  };
}

auto GlobalPool(const Reducer& reducer) {
  return [=](Node& node) -> absl::Status {
    const Tensor& x = node.input(0);
    WHET_RETURN_IF_ERROR(CheckRank(x, 2));
    const Axes axes(x.shape, AxisRange(2, Rank(x)));
    return node.Result(x.type, axes.kept(),
                       [&](const Indices& at) { return reducer(axes, at, x); });
  };
}

absl::Status PositionOfBest(Node& node, Op op) {
  const Tensor& x = node.input(0);
  WHET_ASSIGN_OR_RETURN(const int axis, node.Axis(Rank(x), 0));
  if (x.shape[axis] == 0) return BadInput("the axis is empty");
  const bool last = node.Flag("select_last_index");
  const Axes axes(x.shape, {axis});
  const Tensor best = node.Stage("best", Computed(x.type), axes.kept(),
                                 [&](const Indices& at) { return Plain(op)(axes, at, x); });
  const Op pick = last ? Op::kMaxOf : Op::kMinOf;
  return ReducedResult(node, Type::kI64, axes, [&](const Indices& at) {
    return axes.Reduce(pick, at, [&](const Indices& position) {
      return PositionIfBest(op, Load(x, position), Load(best, at),
                            Number(Type::kI64, position[axis]), Identity(pick, Type::kI64));
    });
  });
}

}  // namespace

std::vector<Operator> ReductionOperators() {
  return {
      {"ArgMax", "n", [](Node& node) { return PositionOfBest(node, Op::kMaxOf); }},
      {"ArgMin", "n", [](Node& node) { return PositionOfBest(node, Op::kMinOf); }},
      {"GlobalAveragePool", "f", GlobalPool(MeanOf)},
      {"GlobalMaxPool", "f", GlobalPool(Plain(Op::kMaxOf))},
      {"ReduceL2", "n|i", Reducing(NormOf)},
      {"ReduceMax", "a|i", Reducing(Plain(Op::kMaxOf))},
      {"ReduceMean", "n|i", Reducing(MeanOf)},
      {"ReduceMin", "a|i", Reducing(Plain(Op::kMinOf))},
      {"ReduceProd", "n|i", Reducing(Plain(Op::kProduct))},
      {"ReduceSum", "n|i", Reducing(Plain(Op::kSum), 13)},
  };
}

}  // namespace whet::importer
