// Normalisations and softmax. Each statistic is a stage, and whatever is computed once for a row
// (a root, a reciprocal) is too, so that the last stage only multiplies and adds.

#include "compiler/onnx/operators/axes.h"
#include "compiler/onnx/operators/operators.h"
#include "compiler/onnx/sizes/fit_input.h"

namespace whet::importer {
namespace {

constexpr float kDefaultEpsilon = 1e-5F;

Expr InverseRoot(const Expr& variance, double epsilon) {
  return Like(variance, 1) / Unary(Op::kSqrt, variance + Like(variance, epsilon));
}

struct Moments {
  Tensor mean;
  Tensor variance;
};

Moments ComputeMoments(Node& node, const Tensor& x, const Axes& axes) {
  const Type type = Computed(x.type);
  const Tensor mean = node.Stage("mean", type, axes.kept(), [&](const Indices& at) {
    return axes.Mean(at, [&](const Indices& position) { return Load(x, position); });
  });
  const Tensor variance = node.Stage("variance", type, axes.kept(), [&](const Indices& at) {
    return axes.Mean(at, [&](const Indices& position) {
      const Expr centred = Load(x, position) - Load(mean, at);
      return centred * centred;
    });
  });
  return {mean, variance};
}

// A tensor brought to mean 0 and variance 1 along some axes.
struct Standardized {
  Standardized(Node& node, const Tensor& input, const std::vector<int>& axes)
      : x(input), moments(ComputeMoments(node, input, Axes(input.shape, axes))) {
    const double epsilon = node.Real("epsilon", kDefaultEpsilon);
    const Tensor& variance = moments.variance;
    inverse = node.Stage("inverse", variance.type, variance.shape, [&](const Indices& at) {
      return InverseRoot(Load(variance, at), epsilon);
    });
  }

  Expr At(const Indices& at) const {
    return (Load(x, at) - Load(moments.mean, at)) * Load(inverse, at);
  }

  Tensor x;
  Moments moments;
  Tensor inverse;
};

// Input `position` of `node`, in the type of `like`.
Expr Weight(const Node& node, int position, const Indices& at, const Expr& like) {
  return Cast(like->type, Load(node.input(position), at));
}

Expr ScaleAndShift(const Node& node, const Expr& value, const Indices& at) {
  const Expr scaled = value * Weight(node, 1, at, value);
  return node.has_input(2) ? scaled + Weight(node, 2, at, value) : scaled;
}

absl::Status BroadcastWeights(Node& node) {
  for (int position = 1; node.has_input(position); ++position) {
    WHET_RETURN_IF_ERROR(BroadcastInput(node, position, node.input(0).shape));
  }
  return absl::OkStatus();
}

absl::Status ConformWeightVectors(Node& node, const Extent& length) {
  for (int position = 1; node.has_input(position); ++position) {
    WHET_RETURN_IF_ERROR(ConformInput(node, position, {length}));
  }
  return absl::OkStatus();
}

// Normalises by the batch's own statistics, and gives the running ones that follow.
absl::Status BatchNormInTraining(Node& node, double momentum) {
  const Tensor& x = node.input(0);
  std::vector<int> axes = AxisRange(1, Rank(x));
  axes[0] = 0;
  const Standardized standard(node, x, axes);
  for (const int position : {1, 2}) {
    const Tensor& running = node.input(position + 2);
    const Tensor& batch = position == 1 ? standard.moments.mean : standard.moments.variance;
    const Body updated = [&](const Indices& at) {
      const Expr now = Load(batch, Replace(Indices(Rank(x)), 1, at[0]));
      return Weight(node, position + 2, at, now) * Like(now, momentum) +
             now * Like(now, 1 - momentum);
    };
    WHET_RETURN_IF_ERROR(node.Result(running.type, running.shape, updated, position));
  }
  return node.Result(x.type, x.shape, [&](const Indices& at) {
    return ScaleAndShift(node, standard.At(at), {at[1]});
  });
}

absl::Status ImportBatchNormalization(Node& node) {
  const Tensor& x = node.input(0);
  WHET_RETURN_IF_ERROR(CheckRank(x, 1));
  const Extent channels = Rank(x) > 1 ? x.shape[1] : 1;
  node.builder().LimitValues(node.input(4), {0.5, 2});
  WHET_RETURN_IF_ERROR(ConformWeightVectors(node, channels));
  if (node.opset() < 9 && !node.Flag("spatial", true)) return BadInput("spatial must be 1");
  const double momentum = node.Real("momentum", 0.9F);
  if (node.Flag("training_mode")) {
    WHET_RETURN_IF_ERROR(CheckRank(x, 2));
    return BatchNormInTraining(node, momentum);
  }
  const double epsilon = node.Real("epsilon", kDefaultEpsilon);
  const auto channel_of = [&](const Indices& at) { return Indices{Rank(x) > 1 ? at[1] : 0}; };
  if (epsilon <= 0) {
    // The divisor may be 0, and an infinite scale plus an infinite shift could give NaN.
    return node.Result(x.type, x.shape, [&](const Indices& at) {
      const Indices channel = channel_of(at);
      const Expr value = Load(x, at);
      const Expr deviation =
          Unary(Op::kSqrt, Weight(node, 4, channel, value) + Like(value, epsilon));
      return ScaleAndShift(node, (value - Weight(node, 3, channel, value)) / deviation, channel);
    });
  }
  const Type type = Computed(x.type);
  const Tensor scale = node.Stage("scale", type, {channels}, [&](const Indices& at) {
    const Expr inverse = InverseRoot(Cast(type, Load(node.input(4), at)), epsilon);
    return Weight(node, 1, at, inverse) * inverse;
  });
  const Tensor shift = node.Stage("shift", type, {channels}, [&](const Indices& at) {
    const Expr factor = Load(scale, at);
    return Weight(node, 2, at, factor) - Weight(node, 3, at, factor) * factor;
  });
  return node.Result(x.type, x.shape, [&](const Indices& at) {
    return Load(x, at) * Load(scale, channel_of(at)) + Load(shift, channel_of(at));
  });
}

absl::Status ImportLayerNormalization(Node& node) {
  const Tensor& x = node.input(0);
  WHET_ASSIGN_OR_RETURN(const int axis, node.Axis(Rank(x), -1));
  WHET_ASSIGN_OR_RETURN(const Type stash, ElementType(node.Int("stash_type", 1)));
  WHET_RETURN_IF_ERROR(BroadcastWeights(node));
  const Standardized standard(node, x, AxisRange(axis, Rank(x)));
  for (const int position : {1, 2}) {
    const Tensor& statistic = position == 1 ? standard.moments.mean : standard.inverse;
    WHET_RETURN_IF_ERROR(node.Result(
        stash, statistic.shape, [&](const Indices& at) { return Load(statistic, at); }, position));
  }
  return node.Result(x.type, x.shape,
                     [&](const Indices& at) { return ScaleAndShift(node, standard.At(at), at); });
}

absl::Status ImportRmsNormalization(Node& node) {
  const Tensor& x = node.input(0);
  WHET_ASSIGN_OR_RETURN(const int axis, node.Axis(Rank(x), -1));
  WHET_RETURN_IF_ERROR(BroadcastWeights(node));
  node.Ignore("stash_type");
  const double epsilon = node.Real("epsilon", kDefaultEpsilon);
  const Type type = Computed(x.type);
  const Axes axes(x.shape, AxisRange(axis, Rank(x)));
  const Tensor power = node.Stage("power", type, axes.kept(), [&](const Indices& at) {
    return axes.Mean(at, [&](const Indices& position) {
      const Expr value = Load(x, position);
      return value * value;
    });
  });
  const Tensor inverse = node.Stage("inverse", type, axes.kept(), [&](const Indices& at) {
    return InverseRoot(Load(power, at), epsilon);
  });
  return node.Result(node.input(1).type, x.shape, [&](const Indices& at) {
    return ScaleAndShift(node, Load(x, at) * Load(inverse, at), at);
  });
}

absl::Status ImportInstanceNormalization(Node& node) {
  const Tensor& x = node.input(0);
  WHET_RETURN_IF_ERROR(CheckRank(x, 2));
  WHET_RETURN_IF_ERROR(ConformWeightVectors(node, x.shape[1]));
  const Standardized standard(node, x, AxisRange(2, Rank(x)));
  return node.Result(x.type, x.shape, [&](const Indices& at) {
    return ScaleAndShift(node, standard.At(at), {at[1]});
  });
}

absl::Status ImportGroupNormalization(Node& node) {
  const Tensor& x = node.input(0);
  WHET_RETURN_IF_ERROR(CheckRank(x, 2));
  node.Ignore("stash_type");
  const int64_t groups = node.Int("num_groups", 0);
  if (groups < 1) return BadInput("num_groups must be positive");
  WHET_ASSIGN_OR_RETURN(const Extent size,
                        Quotient(node, x.shape[1], groups, "the number of channels"));
  WHET_RETURN_IF_ERROR(ConformInput(node, 0, Replace(x.shape, 1, size * groups)));
  const bool per_group = node.opset() < 21;
  WHET_RETURN_IF_ERROR(ConformWeightVectors(node, per_group ? groups : x.shape[1]));
  const Shape shape = Join({x.shape[0], groups, size}, Part(x.shape, 2));
  const Tensor grouped = node.Stage("grouped", x.type, shape, [&](const Indices& at) {
    return Read(x, Join({at[0], at[1] * size + at[2]}, Part(at, 3)));
  });
  const Standardized standard(node, grouped, AxisRange(2, Rank(grouped)));
  return node.Result(x.type, x.shape, [&](const Indices& at) {
    const Index group = FloorDiv(at[1], size);
    const Indices position = Join({at[0], group, FloorMod(at[1], size)}, Part(at, 2));
    const Expr centred = Load(x, at) - Load(standard.moments.mean, position);
    return ScaleAndShift(node, centred * Load(standard.inverse, position),
                         {per_group ? group : at[1]});
  });
}

absl::Status ImportLrn(Node& node) {
  const Tensor& x = node.input(0);
  WHET_RETURN_IF_ERROR(CheckRank(x, 2));
  const int64_t size = node.Int("size", 0);
  if (size < 1) return BadInput("size must be positive");
  const double alpha = node.Real("alpha", 1e-4F) / static_cast<double>(size);
  const double beta = node.Real("beta", 0.75F);
  const double bias = node.Real("bias", 1);
  const Type type = Computed(x.type);
  return node.Result(x.type, x.shape, [&](const Indices& at) {
    const Expr squares = ReduceOver(Op::kSum, {size}, [&](const Indices& k) {
      const Indices near = Replace(at, 1, at[1] + k[0] - (size - 1) / 2);
      const Expr value = Cast(type, PaddedRead(x, near, Literal(x.type, 0)));
      return value * value;
    });
    const Expr base = squares * Literal(type, alpha) + Literal(type, bias);
    return Load(x, at) * Binary(Op::kPow, base, Literal(type, -beta));
  });
}

absl::Status SoftmaxOrItsLog(Node& node, bool logarithm) {
  const Tensor& x = node.input(0);
  // Before opset 13 the axis was where the tensor is flattened into a matrix.
  const bool flattens = node.opset() < 13;
  WHET_ASSIGN_OR_RETURN(const int axis, node.Axis(Rank(x), flattens ? 1 : -1));
  const Axes axes(x.shape, AxisRange(axis, flattens ? Rank(x) : axis + 1));
  const Type type = Computed(x.type);
  const Tensor highest = node.Stage("max", type, axes.kept(), [&](const Indices& at) {
    return axes.Reduce(Op::kMaxOf, at, [&](const Indices& position) { return Load(x, position); });
  });
  const Body shifted = [&](const Indices& at) { return Load(x, at) - Load(highest, at); };
  const Tensor powers = node.Stage("exp", type, x.shape,
                                   [&](const Indices& at) { return Unary(Op::kExp, shifted(at)); });
  // When one class dominates, the total is 1 plus a tiny rest, and that class's logarithm depends
  // only on the rest. So LogSoftmax sums in f64.
  const Type wide = logarithm ? Type::kF64 : type;
  const Tensor total = node.Stage("sum", wide, axes.kept(), [&](const Indices& at) {
    return axes.Reduce(Op::kSum, at,
                       [&](const Indices& position) { return Cast(wide, Load(powers, position)); });
  });
  const Tensor norm = node.Stage("norm", type, axes.kept(), [&](const Indices& at) {
    const Expr one = Literal(wide, 1);
    return logarithm ? Unary(Op::kLog1p, Cast(type, Load(total, at) - one)) : one / Load(total, at);
  });
  return node.Result(x.type, x.shape, [&](const Indices& at) {
    return logarithm ? shifted(at) - Load(norm, at) : Load(powers, at) * Load(norm, at);
  });
}

}  // namespace

std::vector<Operator> NormalizationOperators() {
  return {
      {"BatchNormalization", "fffff", ImportBatchNormalization},
      {"GroupNormalization", "FFF", ImportGroupNormalization},
      {"InstanceNormalization", "FFF", ImportInstanceNormalization},
      {"LRN", "f", ImportLrn},
      {"LayerNormalization", "FF|F", ImportLayerNormalization},
      {"LogSoftmax", "f", [](Node& node) { return SoftmaxOrItsLog(node, /*logarithm=*/true); }},
      {"RMSNormalization", "ff", ImportRmsNormalization},
      {"Softmax", "f", [](Node& node) { return SoftmaxOrItsLog(node, /*logarithm=*/false); }},
  };
}

}  // namespace whet::importer
