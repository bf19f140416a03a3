// Operators that draw random values. A routine draws them evenly from [0, 1), and expressions give
// them their distribution.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "compiler/ir/limits.h"
#include "compiler/onnx/compose.h"
#include "compiler/onnx/conditions.h"
#include "compiler/onnx/operators/opaque/calls.h"
#include "compiler/onnx/operators/opaque/parts.h"

namespace whet::importer {
namespace {

absl::StatusOr<Tensor> UniformDraws(Node& node, Type type, const Shape& shape) {
  std::optional<uint32_t> seed;
  if (const std::optional<double> given = node.Find<double>("seed")) {
    seed = std::bit_cast<uint32_t>(static_cast<float>(*given));
  }
  Builder& builder = node.builder();
  WHET_ASSIGN_OR_RETURN(Tensor draws,
                        CallRoutine(node, RandomCall(node.PartName("draws"), type, shape, seed,
                                                     builder.NewStream())));
  builder.LimitValues(draws, {0, 0.99});
  return draws;
}

absl::StatusOr<Type> DrawnType(Node& node, Type fallback) {
  const std::optional<int64_t> code = node.Find<int64_t>("dtype");
  return code ? ElementType(*code) : fallback;
}

// The type and shape of the result, from the input if there is one, and from attributes.
absl::StatusOr<Tensor> DrawnFloats(Node& node) {
  Tensor result;
  if (node.has_input(0)) {
    result = node.input(0);
  } else {
    const auto shape = node.Find<std::vector<int64_t>>("shape");
    if (!shape) return BadInput("the attribute 'shape' is missing");
    result.shape = {shape->begin(), shape->end()};
    WHET_RETURN_IF_ERROR(CheckRankLimit(result.shape));
  }
  WHET_ASSIGN_OR_RETURN(result.type, DrawnType(node, result.type));
  if (!IsFloat(result.type)) return BadInput("it draws floats, not ", TypeName(result.type));
  return result;
}

// The greatest number of `type` that is below `high`, or `low` if that is greater.
double HighestDraw(Type type, double low, double high) {
  for (double gap = high - std::nextafter(high, low); high - gap > low; gap *= 2) {
    const double below = RoundReal(type, high - gap);
    if (below < high) return below;
  }
  return low;
}

absl::Status ImportRandomUniform(Node& node) {
  WHET_ASSIGN_OR_RETURN(const Tensor result, DrawnFloats(node));
  const double low = node.Real("low", 0);
  const double high = node.Real("high", 1);
  if (!std::isfinite(high - low) || low > high) {
    return BadInput("low and high must be finite, and low must not be above high");
  }
  WHET_ASSIGN_OR_RETURN(const Tensor draws,
                        UniformDraws(node, Computed(result.type), result.shape));
  return node.Result(result.type, result.shape, [&](const Indices& at) {
    const Expr share = Read(draws, at);
    // Unlike high - low, neither product can overflow.
    const Expr value = (Like(share, 1) - share) * Like(share, low) + share * Like(share, high);
    return Binary(Op::kMin, Binary(Op::kMax, value, Like(value, low)),
                  Like(value, HighestDraw(result.type, low, high)));
  });
}

// sin(x) for |x| <= pi / 2, by its series. Unlike Op::kSin, this is vectorised.
Expr SineOfSmallAngle(const Expr& x) {
  const Expr square = x * x;
  Expr series = Like(x, 1);
  for (int power = x->type == Type::kF64 ? 21 : 11; power > 1; power -= 2) {
    series = Like(x, 1) - square * Like(x, 1.0 / (power * (power - 1))) * series;
  }
  return x * series;
}

// By Box and Muller's transform. The sine has the same distribution over half a turn as over a
// whole.
absl::Status ImportRandomNormal(Node& node) {
  WHET_ASSIGN_OR_RETURN(const Tensor result, DrawnFloats(node));
  const double mean = node.Real("mean", 0);
  const double scale = node.Real("scale", 1);
  WHET_ASSIGN_OR_RETURN(const Tensor draws,
                        UniformDraws(node, Computed(result.type), Join({2}, result.shape)));
  return node.Result(result.type, result.shape, [&](const Indices& at) {
    const Expr u = Read(draws, Join({0}, at));
    const Expr v = Read(draws, Join({1}, at));
    const Expr radius = Unary(Op::kSqrt, Unary(Op::kLog, Like(u, 1) - u) * Like(u, -2));
    const Expr sine = SineOfSmallAngle((v - Like(v, 0.5)) * Like(v, std::numbers::pi));
    return radius * sine * Like(u, scale) + Like(u, mean);
  });
}

absl::Status ImportBernoulli(Node& node) {
  const Tensor& chances = node.input(0);
  WHET_ASSIGN_OR_RETURN(const Type type, DrawnType(node, chances.type));
  WHET_ASSIGN_OR_RETURN(const Tensor draws,
                        UniformDraws(node, Computed(chances.type), chances.shape));
  return node.Result(type, chances.shape, [&](const Indices& at) {
    return Binary(Op::kLt, Read(draws, at), Load(chances, at));
  });
}

// A sample is the first class at which the running sum of probabilities passes a draw. That is
// found by a binary search, with a step for each bit that the number of classes may have.
absl::Status ImportMultinomial(Node& node) {
  const Tensor& logits = node.input(0);
  WHET_RETURN_IF_ERROR(CheckRank(logits, 2, 2));
  WHET_ASSIGN_OR_RETURN(const Type type, DrawnType(node, Type::kI32));
  if (type != Type::kI32 && type != Type::kI64) return BadInput("dtype must be i32 or i64");
  const Extent& classes = logits.shape[1];
  WHET_RETURN_IF_ERROR(AtLeast(node, classes, 1, "the number of classes").status());
  const Shape shape = {logits.shape[0], node.Int("sample_size", 1)};
  WHET_ASSIGN_OR_RETURN(const Tensor chances, Apply(node, "Softmax", {logits}));
  WHET_ASSIGN_OR_RETURN(
      const Tensor sums,
      Apply(node, "CumSum", {CastTensor(node, chances, Type::kF64), IntegerList(node, {1})}));
  WHET_ASSIGN_OR_RETURN(const Tensor draws, UniformDraws(node, Type::kF64, shape));
  const int64_t most = std::min(NumericBounds(classes, node.ranges()).highest, kMaxOpenSize);
  return node.Result(type, shape, [&](const Indices& at) {
    const Expr last = Number(Type::kI64, classes - 1);
    const auto sum_at = [&](const Expr& position) {
      return AtChecked(position, classes, [&](const Index& c) { return Read(sums, {at[0], c}); });
    };
    const Expr goal = Read(draws, at) * sum_at(last);
    Expr sample = Like(last, 0);
    for (auto step = static_cast<int64_t>(std::bit_floor<uint64_t>(most)); step > 0; step /= 2) {
      const Expr probe = Binary(Op::kMin, sample + Number(Type::kI64, step - 1), last);
      sample = Select(Binary(Op::kLe, sum_at(probe), goal), probe + Like(last, 1), sample);
    }
    return Binary(Op::kMin, sample, last);
  });
}

}  // namespace

std::vector<Operator> RandomOperators() {
  return {
      {"Bernoulli", "f", ImportBernoulli},        {"Multinomial", "f", ImportMultinomial},
      {"RandomNormal", "", ImportRandomNormal},   {"RandomNormalLike", "a", ImportRandomNormal},
      {"RandomUniform", "", ImportRandomUniform}, {"RandomUniformLike", "a", ImportRandomUniform},
  };
}

}  // namespace whet::importer
