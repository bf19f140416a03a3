// Operators that reduce along whole axes, and norms.
#include <cfloat>
#include <functional>

#include "compiler/onnx/conditions.h"
#include "compiler/onnx/operators/axes.h"
#include "compiler/onnx/operators/extremes.h"
#include "compiler/onnx/operators/functions.h"
#include "compiler/onnx/operators/operators.h"
#include "compiler/onnx/operators/window.h"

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

// The float type that functions of `x` are computed in.
Type RealTypeOf(const Tensor& x) { return IsFloat(x.type) ? Computed(x.type) : Type::kF64; }

double LargestReal(Type type) { return type == Type::kF32 ? FLT_MAX : DBL_MAX; }
double SmallestNormalReal(Type type) { return type == Type::kF32 ? FLT_MIN : DBL_MIN; }

// `x`, brought between `lowest` and the largest finite number.
Expr MadeFinite(const Expr& x, double lowest) {
  return Binary(Op::kMin, Binary(Op::kMax, x, Like(x, lowest)), Like(x, LargestReal(x->type)));
}

Expr MeanOf(const Axes& axes, const Indices& at, const Tensor& x) {
  const Type type = IsFloat(x.type) || x.type == Type::kU64 ? Computed(x.type) : Type::kI64;
  return axes.Mean(at, [&](const Indices& position) { return Cast(type, Load(x, position)); });
}

Expr NormOf(const Axes& axes, const Indices& at, const Tensor& x) {
  return Unary(Op::kSqrt, axes.Reduce(Op::kSum, at, [&](const Indices& position) {
    const Expr value = Cast(RealTypeOf(x), Load(x, position));
    return value * value;
  }));
}

Expr SumOfMagnitudes(const Axes& axes, const Indices& at, const Tensor& x) {
  return axes.Reduce(Op::kSum, at,
                     [&](const Indices& position) { return Unary(Op::kAbs, Load(x, position)); });
}

Expr SumOfSquares(const Axes& axes, const Indices& at, const Tensor& x) {
  return axes.Reduce(Op::kSum, at, [&](const Indices& position) {
    const Expr value = Load(x, position);
    return value * value;
  });
}

// In f64, where the sum does not overflow, and one near 1 keeps the digits that its logarithm has.
Expr LogOfSum(const Axes& axes, const Indices& at, const Tensor& x) {
  return Unary(Op::kLog, axes.Reduce(Op::kSum, at, [&](const Indices& position) {
    return Cast(Type::kF64, Load(x, position));
  }));
}

absl::Status ReducedResult(Node& node, Type type, const Axes& axes, const Body& body) {
  if (node.Flag("keepdims", true)) return node.Result(type, axes.kept(), body);
  const Shape shape = axes.dropped();
  return node.Result(type, shape,
                     [&](const Indices& at) { return body(Reshaped(axes.kept(), shape, at)); });
}

// The axes are an input from opset `since`.
absl::StatusOr<Axes> ReadReducedAxes(Node& node, int since) {
  const Tensor& x = node.input(0);
  WHET_ASSIGN_OR_RETURN(const std::optional<Shape> given, node.List("axes", 1, since));
  WHET_ASSIGN_OR_RETURN(std::vector<int> named, NormalizeAxes(given.value_or(Shape()), Rank(x)));
  if (!node.Flag("noop_with_empty_axes") && named.empty()) named = AxisRange(0, Rank(x));
  return Axes(x.shape, named);
}

auto Reducing(const Reducer& reducer, int since = 18) {
  return [=](Node& node) -> absl::Status {
    const Tensor& x = node.input(0);
    WHET_ASSIGN_OR_RETURN(const Axes axes, ReadReducedAxes(node, since));
    return ReducedResult(node, x.type, axes,
                         [&](const Indices& at) { return reducer(axes, at, x); });
  };
}

// The highest term is taken out, so that no power overflows. The rest is added to 1 in f64, since
// it is the whole result when that term is 0.
absl::Status ImportReduceLogSumExp(Node& node) {
  const Tensor& x = node.input(0);
  WHET_ASSIGN_OR_RETURN(const Axes axes, ReadReducedAxes(node, 18));
  const Type type = RealTypeOf(x);
  const Body term = [&](const Indices& at) { return Cast(type, Load(x, at)); };
  const Tensor highest = node.Stage("max", type, axes.kept(), [&](const Indices& at) {
    return MadeFinite(axes.Reduce(Op::kMaxOf, at, term), -LargestReal(type));
  });
  return ReducedResult(node, x.type, axes, [&](const Indices& at) {
    const Expr total = axes.Reduce(Op::kSum, at, [&](const Indices& position) {
      return Cast(Type::kF64, Unary(Op::kExp, term(position) - Load(highest, at)));
    });
    return Load(highest, at) + Unary(Op::kLog1p, Cast(type, total - Like(total, 1)));
  });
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

// Gives the position, counted along `axes` together, of the term that `op` finds. Among equal ones
// it is the first, or the `last`. The body refers to `axes`.
Body PositionOfBest(Node& node, Op op, const Axes& axes, bool last) {
  const Tensor& x = node.input(0);
  const Tensor best = node.Stage("best", Computed(x.type), axes.kept(),
                                 [&](const Indices& at) { return Plain(op)(axes, at, x); });
  const Op pick = last ? Op::kMaxOf : Op::kMinOf;
  return [=, &axes](const Indices& at) {
    return axes.Reduce(pick, at, [&](const Indices& position) {
      return PositionIfBest(op, Load(x, position), Load(best, at),
                            Number(Type::kI64, axes.Offset(position)), Identity(pick, Type::kI64));
    });
  };
}

absl::Status ArgumentOfBest(Node& node, Op op) {
  const Tensor& x = node.input(0);
  WHET_ASSIGN_OR_RETURN(const int axis, node.Axis(Rank(x), 0));
  if (x.shape[axis] == 0) return BadInput("the axis is empty");
  WHET_RETURN_IF_ERROR(AtLeast(node, x.shape[axis], 1, "the length of the axis").status());
  const Axes axes(x.shape, {axis});
  return ReducedResult(node, Type::kI64, axes,
                       PositionOfBest(node, op, axes, node.Flag("select_last_index")));
}

absl::Status ImportHardmax(Node& node) {
  const Tensor& x = node.input(0);
  // Before opset 13 the axis was where the tensor is flattened into a matrix.
  const bool flattens = node.opset() < 13;
  WHET_ASSIGN_OR_RETURN(const int axis, node.Axis(Rank(x), flattens ? 1 : -1));
  const Axes axes(x.shape, AxisRange(axis, flattens ? Rank(x) : axis + 1));
  const Tensor first = node.Stage("first", Type::kI64, axes.kept(),
                                  PositionOfBest(node, Op::kMaxOf, axes, /*last=*/false));
  return node.Result(x.type, x.shape, [&](const Indices& at) {
    return Binary(Op::kEq, Load(first, at), Number(Type::kI64, axes.Offset(at)));
  });
}

// In f64, where the squares of an f32 neither overflow nor vanish.
absl::Status ImportMeanVarianceNormalization(Node& node) {
  const double epsilon = node.Real("epsilon", 1e-9F);
  const Tensor& x = node.input(0);
  const auto given =
      node.Find<std::vector<int64_t>>("axes").value_or(std::vector<int64_t>{0, 2, 3});
  WHET_ASSIGN_OR_RETURN(const std::vector<int> named,
                        NormalizeAxes(Shape(given.begin(), given.end()), Rank(x)));
  const Axes axes(x.shape, named.empty() ? AxisRange(0, Rank(x)) : named);
  const Body wide = [&](const Indices& at) { return Cast(Type::kF64, Load(x, at)); };
  const Tensor mean = node.Stage("mean", Type::kF64, axes.kept(),
                                 [&](const Indices& at) { return axes.Mean(at, wide); });
  const Body centred = [&](const Indices& at) { return wide(at) - Load(mean, at); };
  const Tensor inverse = node.Stage("inverse", Type::kF64, axes.kept(), [&](const Indices& at) {
    const Expr variance = axes.Mean(at, [&](const Indices& position) {
      const Expr value = centred(position);
      return value * value;
    });
    return ReciprocalOf(Unary(Op::kSqrt, variance) + Like(variance, epsilon));
  });
  return node.Result(x.type, x.shape,
                     [&](const Indices& at) { return centred(at) * Load(inverse, at); });
}

// The p-norms of groups of the first input's elements, each as the product of two factors. The
// elements are divided by the first before they are raised, so no power overflows or vanishes.
class ScaledNorms {
 public:
  using Term = std::function<Expr(const Expr& element)>;
  // Reduces `term` over the group whose norm is at `at`.
  using Groups = std::function<Expr(Op op, const Indices& at, const Term& term)>;

  ScaledNorms(Node& node, const Shape& shape, int64_t p, Groups groups)
      : p_(static_cast<double>(p)), groups_(std::move(groups)) {
    const Type type = Computed(node.input(0).type);
    scale_ = node.Stage("scale", type, shape, [&](const Indices& at) {
      const Expr largest =
          groups_(Op::kMaxOf, at, [](const Expr& x) { return Unary(Op::kAbs, x); });
      return MadeFinite(largest, SmallestNormalReal(type));
    });
  }

  Expr Scale(const Indices& at) const { return Load(scale_, at); }
  Expr Rest(const Indices& at) const {
    const Term raised = [&](const Expr& x) { return Raised(Unary(Op::kAbs, x) / Scale(at), p_); };
    return Raised(groups_(Op::kSum, at, raised), 1 / p_);
  }

 private:
  static Expr Raised(const Expr& x, double exponent) {
    const Expr literal = Like(x, exponent);
    return SimplePower(x, literal, /*unsigned_base=*/true).value_or(Binary(Op::kPow, x, literal));
  }

  double p_;
  Groups groups_;
  Tensor scale_;
};

ScaledNorms::Groups GroupsAlong(const Tensor& x, const Axes& axes) {
  return [=](Op op, const Indices& at, const ScaledNorms::Term& term) {
    return axes.Reduce(op, at, [&](const Indices& position) { return term(Load(x, position)); });
  };
}

absl::Status ImportLpNormalization(Node& node) {
  const Tensor& x = node.input(0);
  WHET_ASSIGN_OR_RETURN(const int axis, node.Axis(Rank(x), -1));
  const int64_t p = node.Int("p", 2);
  if (p != 1 && p != 2) return BadInput("p must be 1 or 2");
  const Axes axes(x.shape, {axis});
  const ScaledNorms norms(node, axes.kept(), p, GroupsAlong(x, axes));
  const Type type = Computed(x.type);
  // The lower limit keeps zeros from becoming NaN.
  const Tensor inverse = node.Stage("inverse", type, axes.kept(), [&](const Indices& at) {
    return ReciprocalOf(Binary(Op::kMax, norms.Rest(at), Literal(type, SmallestNormalReal(type))));
  });
  return node.Result(x.type, x.shape, [&](const Indices& at) {
    return Load(x, at) / norms.Scale(at) * Load(inverse, at);
  });
}

absl::Status PooledNorms(Node& node, const Shape& shape, const ScaledNorms::Groups& groups) {
  const int64_t p = node.Int("p", 2);
  if (p < 1) return BadInput("p must be positive");
  const ScaledNorms norms(node, shape, p, groups);
  return node.Result(node.input(0).type, shape,
                     [&](const Indices& at) { return norms.Rest(at) * norms.Scale(at); });
}

absl::Status ImportGlobalLpPool(Node& node) {
  const Tensor& x = node.input(0);
  WHET_RETURN_IF_ERROR(CheckRank(x, 2));
  const Axes axes(x.shape, AxisRange(2, Rank(x)));
  return PooledNorms(node, axes.kept(), GroupsAlong(x, axes));
}

absl::Status ImportLpPool(Node& node) {
  const Tensor& x = node.input(0);
  WHET_RETURN_IF_ERROR(CheckRank(x, 3));
  WHET_ASSIGN_OR_RETURN(const Window window,
                        ReadWindow(node, Part(x.shape, 2), std::nullopt, node.Flag("ceil_mode")));
  const auto windows = [&](Op op, const Indices& at, const ScaledNorms::Term& term) {
    return ReduceOver(op, window.kernel, [&](const Indices& tap) {
      const Indices source = Join(Part(at, 0, 2), window.Source(Part(at, 2), tap));
      return term(Cast(Computed(x.type), PaddedRead(x, source, Literal(x.type, 0))));
    });
  };
  return PooledNorms(node, Join(Part(x.shape, 0, 2), window.output), windows);
}

}  // namespace

std::vector<Operator> ReductionOperators() {
  return {
      {"ArgMax", "n", [](Node& node) { return ArgumentOfBest(node, Op::kMaxOf); }},
      {"ArgMin", "n", [](Node& node) { return ArgumentOfBest(node, Op::kMinOf); }},
      {"GlobalAveragePool", "f", GlobalPool(MeanOf)},
      {"GlobalLpPool", "f", ImportGlobalLpPool},
      {"GlobalMaxPool", "f", GlobalPool(Plain(Op::kMaxOf))},
      {"Hardmax", "f", ImportHardmax},
      {"LpNormalization", "f", ImportLpNormalization},
      {"LpPool", "f", ImportLpPool},
      {"MeanVarianceNormalization", "f", ImportMeanVarianceNormalization},
      {"ReduceL1", "n|i", Reducing(SumOfMagnitudes)},
      {"ReduceL2", "n|i", Reducing(NormOf)},
      {"ReduceLogSum", "n|i", Reducing(LogOfSum)},
      {"ReduceLogSumExp", "n|i", ImportReduceLogSumExp},
      {"ReduceMax", "a|i", Reducing(Plain(Op::kMaxOf))},
      {"ReduceMean", "n|i", Reducing(MeanOf)},
      {"ReduceMin", "a|i", Reducing(Plain(Op::kMinOf))},
      {"ReduceProd", "n|i", Reducing(Plain(Op::kProduct))},
      {"ReduceSum", "n|i", Reducing(Plain(Op::kSum), 13)},
      {"ReduceSumSquare", "n|i", Reducing(SumOfSquares)},
  };
}

}  // namespace whet::importer
