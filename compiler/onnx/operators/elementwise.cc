// Operators that compute each element from the elements at the same, broadcast, position.
#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <limits>
#include <numbers>
#include <utility>

#include "compiler/ir/scales.h"
#include "compiler/onnx/conditions.h"
#include "compiler/onnx/operators/extremes.h"
#include "compiler/onnx/operators/functions.h"
#include "compiler/onnx/operators/operators.h"
#include "compiler/onnx/operators/shortcut.h"

namespace whet::importer {
namespace {

using Elements = std::vector<Expr>;
using Formula = std::function<Expr(const Elements&)>;

// `formula` of the inputs' elements. The body refers to `node`.
Body OfInputs(const Node& node, Formula formula) {
  return [&node, formula = std::move(formula)](const Indices& at) {
    const Builder& builder = node.builder();
    const std::vector<Tensor> inputs = node.inputs();
    // A constant that is combined with a computed scalar is a scale, and stays an operand: dynamic
    // quantisation multiplies the activations' scale by the weights' scale.
    const bool scales = std::ranges::any_of(inputs, [&](const Tensor& input) {
      return input.shape.empty() && IsFloat(input.type) && !builder.facts(input).constant;
    });
    Elements elements;
    for (const Tensor& input : inputs) {
      const bool weight = scales || builder.facts(input).learned;
      const std::optional<Expr> literal = weight ? std::nullopt : builder.KnownSingle(input);
      elements.push_back(literal ? Cast(Computed(input.type), *literal) : Load(input, at));
    }
    return formula(elements);
  };
}

// Returns the inputs' common shape, at any position of which they can then be loaded.
absl::StatusOr<Shape> BroadcastInputs(Node& node) {
  std::vector<Tensor> inputs = node.inputs();
  WHET_ASSIGN_OR_RETURN(Shape shape, BroadcastTogether(node, inputs));
  WHET_RETURN_IF_ERROR(node.failure());
  for (int i = 0; i < std::ssize(inputs); ++i) node.ReplaceInput(i, inputs[i]);
  return shape;
}

absl::Status MapTo(Type type, Node& node, const Formula& formula) {
  WHET_ASSIGN_OR_RETURN(const Shape shape, BroadcastInputs(node));
  return node.Result(type, shape, OfInputs(node, formula));
}

absl::Status MapOne(Node& node, const std::function<Expr(const Expr&)>& formula) {
  return MapTo(node.input(0).type, node, [&](const Elements& x) { return formula(x[0]); });
}

auto Mapping(Expr (*formula)(const Expr&)) {
  return [formula](Node& node) { return MapOne(node, formula); };
}

auto Mapping(Op op) {
  return [op](Node& node) { return MapOne(node, [&](const Expr& x) { return Unary(op, x); }); };
}

auto Predicate(Expr (*formula)(const Elements&)) {
  return [formula](Node& node) { return MapTo(Type::kBool, node, formula); };
}

auto Comparison(Op op, bool swapped = false) {
  return [=](Node& node) {
    return MapTo(Type::kBool, node, [&](const Elements& x) {
      return swapped ? Binary(op, x[1], x[0]) : Binary(op, x[0], x[1]);
    });
  };
}

// ONNX's Min and Max keep a NaN from either side, and ours only from the left.
Expr Arithmetic(Op op, Expr a, Expr b) {
  if ((op != Op::kMin && op != Op::kMax) || !IsFloat(a->type)) return Binary(op, a, b);
  if (a->op == Op::kLiteral) std::swap(a, b);
  if (b->op == Op::kLiteral && !std::isnan(b->real)) return Binary(op, a, b);
  return Select(Binary(Op::kEq, b, b), Binary(op, a, b), b);
}

auto Combining(Op op) {
  return [op](Node& node) {
    return MapTo(node.input(0).type, node, [&](const Elements& x) {
      return Combine(x, [&](Expr a, Expr b) { return Arithmetic(op, std::move(a), std::move(b)); });
    });
  };
}

// Each term is scaled by a power of two, which is exact, so that their sum cannot overflow.
absl::Status ImportMean(Node& node) {
  return MapTo(node.input(0).type, node, [](Elements x) {
    const double scale = 1 / static_cast<double>(std::bit_ceil(x.size()));
    for (Expr& term : x) term = term * Like(term, scale);
    const Expr sum = Combine(x, std::plus());
    return std::has_single_bit(x.size()) ? sum
                                         : sum / Like(sum, static_cast<double>(x.size()) * scale);
  });
}

absl::Status ImportBitShift(Node& node) {
  const std::string_view direction = node.Choice("direction", {"", "LEFT", "RIGHT"});
  if (direction.empty()) return BadInput("direction must be LEFT or RIGHT");
  return MapTo(node.input(0).type, node, [&](const Elements& x) {
    if (direction == "LEFT") return Binary(Op::kShiftLeft, x[0], x[1]);
    if (!IsSigned(x[0]->type)) return Binary(Op::kShiftRight, x[0], x[1]);
    // Inverted before and after, a negative number is filled with ones.
    const Expr sign = Select(IsBelowZero(x[0]), Like(x[0], -1), Like(x[0], 0));
    const Expr shifted = Binary(Op::kShiftRight, Binary(Op::kBitXor, x[0], sign), x[1]);
    return Binary(Op::kBitXor, shifted, sign);
  });
}

Expr InvertedBits(const Expr& x) { return Binary(Op::kBitXor, x, IntegerLiteral(x->type, -1)); }

absl::Status ImportMul(Node& node) {
  const Builder& builder = node.builder();
  const int side = builder.facts(node.input(0)).constant ? 0 : 1;
  const Tensor& factor = node.input(side);
  const bool extreme = IsFloat(factor.type) && builder.facts(factor).constant &&
                       !builder.facts(node.input(1 - side)).constant &&
                       !IsMadeOfModerateScales(builder, factor);
  return MapTo(factor.type, node, [&](const Elements& x) {
    if (!extreme || x[side]->op == Op::kLiteral) return x[0] * x[1];
    // Passes cannot see the values of weights, and would merge this extreme factor with its
    // neighbours. The two negations cost nothing, and prevent that.
    return Unary(Op::kNeg, Unary(Op::kNeg, x[1 - side]) * x[side]);
  });
}

absl::Status ImportDiv(Node& node) {
  WHET_ASSIGN_OR_RETURN(const Shape shape, BroadcastInputs(node));
  const Tensor& x = node.input(0);
  const Tensor& divisor = node.input(1);
  // A normalisation written out as primitives divides a whole row by one root, whose reciprocal
  // cannot overflow.
  const Stage* producer = node.builder().Producer(divisor);
  if (producer != nullptr && producer->body->op == Op::kSqrt && divisor.shape != x.shape &&
      shape == x.shape && !node.builder().facts(divisor).constant) {
    const Tensor inverse = node.Stage("inverse", x.type, divisor.shape, [&](const Indices& at) {
      return ReciprocalOf(Load(divisor, at));
    });
    return ResultWithShortcut(
        node, x.type, x.shape, [&](const Indices& at) { return Load(x, at) / Load(divisor, at); },
        [&](const Indices& at) { return Load(x, at) * Load(inverse, at); });
  }
  const auto quotient = [](bool (*inverts)(const Expr&)) {
    return [=](const Elements& in) {
      return inverts(in[1]) ? in[0] * Like(in[1], 1 / in[1]->real) : in[0] / in[1];
    };
  };
  // The last bit of a matrix product, such as attention's scores, mostly depends on the schedule.
  const Stage* dividend = node.builder().Producer(x);
  if (dividend == nullptr || !IsSumOfProducts(dividend->body)) {
    return node.Result(x.type, shape, OfInputs(node, quotient(HasExactReciprocal)));
  }
  return ResultWithShortcut(node, x.type, shape, OfInputs(node, quotient(HasExactReciprocal)),
                            OfInputs(node, quotient(HasReciprocal)));
}

absl::Status ImportErf(Node& node) {
  const Tensor& x = node.input(0);
  // GELU written out as primitives divides by sqrt(2) first, which a multiplication does as well.
  const Stage* producer = node.builder().Producer(x);
  if (producer != nullptr && producer->body->op == Op::kDiv &&
      IsLiteral(producer->body->operands[1], std::numbers::sqrt2_v<float>)) {
    const Stage quotient = *producer;
    return node.Result(x.type, x.shape, [&](const Indices& at) {
      const Expr dividend = ElementAt(quotient, at)->operands[0];
      return Unary(Op::kErf, dividend * Like(dividend, 1 / std::numbers::sqrt2));
    });
  }
  return MapOne(node, [](const Expr& value) { return Unary(Op::kErf, value); });
}

absl::Status ImportMod(Node& node) {
  const bool truncating = node.Flag("fmod");
  return MapTo(node.input(0).type, node, [&](const Elements& x) {
    Expr rest = Binary(Op::kRem, x[0], x[1]);
    if (truncating || !IsSigned(rest->type)) return rest;
    const Expr opposed = Select(IsBelowZero(x[1]), IsAboveZero(rest), IsBelowZero(rest));
    return Select(opposed, rest + x[1], rest);
  });
}

absl::Status ImportPow(Node& node) {
  const std::optional<Expr> known = node.builder().KnownSingle(node.input(1));
  return MapTo(node.input(0).type, node, [&](const Elements& x) {
    const bool unsigned_base = IsUnsigned(node.builder(), x[0]);
    if (auto simple = SimplePower(x[0], known.value_or(x[1]), unsigned_base)) return *simple;
    if (IsFloat(x[0]->type)) return Binary(Op::kPow, x[0], Cast(x[0]->type, x[1]));
    Expr exact = IntegerPower(x[0], Cast(Type::kI64, x[1]));
    if (!IsFloat(x[1]->type)) return exact;
    const Expr real = Binary(Op::kPow, Cast(Type::kF64, x[0]), Cast(Type::kF64, x[1]));
    return Select(Binary(Op::kEq, x[1], Unary(Op::kFloor, x[1])), exact, Cast(x[0]->type, real));
  });
}

absl::Status ImportClip(Node& node) {
  const Tensor& x = node.input(0);
  std::vector<std::pair<Op, Expr>> bounds;
  for (const int position : {1, 2}) {
    const char* name = position == 1 ? "min" : "max";
    const Op op = position == 1 ? Op::kMax : Op::kMin;
    if (node.has_input(position)) {
      const Tensor& bound = node.input(position);
      if (node.opset() < 11) return BadInput(name, " is an input only from opset 11");
      if (!IsSingle(bound)) return BadInput(name, " must be a scalar");
      const Expr value = node.builder().KnownSingle(bound).value_or(Load(bound, {}));
      bounds.emplace_back(op, Cast(Computed(x.type), value));
    } else if (const auto value = node.opset() < 11 ? node.Find<double>(name) : std::nullopt) {
      bounds.emplace_back(op, Literal(Computed(x.type), *value));
    }
  }
  return node.Result(x.type, x.shape, [&](const Indices& at) {
    Expr value = Load(x, at);
    for (const auto& [op, bound] : bounds) {
      const bool number = bound->op == Op::kLiteral && !std::isnan(bound->real);
      value = Binary(number ? op : KeepingNan(op, x.type), value, bound);
    }
    return value;
  });
}

absl::Status ImportElu(Node& node) {
  const double alpha = node.Real("alpha", 1);
  return MapOne(node, [&](const Expr& x) {
    return Select(IsBelowZero(x), Unary(Op::kExpm1, x) * Like(x, alpha), x);
  });
}

absl::Status ImportCelu(Node& node) {
  const double alpha = node.Real("alpha", 1);
  if (alpha == 0) return BadInput("alpha cannot be 0");
  return MapOne(node, [&](const Expr& x) {
    return Select(IsBelowZero(x), Unary(Op::kExpm1, x / Like(x, alpha)) * Like(x, alpha), x);
  });
}

absl::Status ImportSelu(Node& node) {
  const double alpha = node.Real("alpha", 1.67326324F);
  const double gamma = node.Real("gamma", 1.05070102F);
  return MapOne(node, [&](const Expr& x) {
    return Select(IsBelowZero(x), Unary(Op::kExpm1, x) * Like(x, alpha * gamma),
                  x * Like(x, gamma));
  });
}

absl::Status ImportShrink(Node& node) {
  const double bias = node.Real("bias", 0);
  const double threshold = node.Real("lambd", 0.5F);
  return MapOne(node, [&](const Expr& given) {
    const Expr x = IsFloat(given->type) ? given : Cast(Type::kF64, given);
    const Expr above =
        Select(Binary(Op::kLt, Like(x, threshold), x), x - Like(x, bias), Like(x, 0));
    return Select(Binary(Op::kLt, x, Like(x, -threshold)), x + Like(x, bias), above);
  });
}

absl::Status ImportThresholdedRelu(Node& node) {
  const double alpha = node.Real("alpha", 1);
  return MapOne(node, [&](const Expr& x) {
    return Select(Binary(Op::kLt, Like(x, alpha), x), x, Like(x, 0));
  });
}

absl::Status ImportGelu(Node& node) {
  const bool exact = node.Choice("approximate", {"none", "tanh"}) == "none";
  return MapOne(node, [&](const Expr& x) {
    // The standard's 1 + erf(u) and 1 + tanh(u) cancel for negative u. They are erfc(-u) and
    // 2 / (1 + exp(-2u)).
    if (exact) return x * Like(x, 0.5) * Unary(Op::kErfc, x * Like(x, -1 / std::numbers::sqrt2));
    const double slope = -2 * std::sqrt(2 / std::numbers::pi);
    const Expr exponent = x * (x * x * Like(x, slope * 0.044715) + Like(x, slope));
    return x / (Unary(Op::kExp, exponent) + Like(x, 1));
  });
}

absl::Status ImportHardSigmoid(Node& node) {
  const double alpha = node.Real("alpha", 0.2F);
  const double beta = node.Real("beta", 0.5F);
  return MapOne(node, [&](const Expr& x) { return RampOf(x, alpha, beta); });
}

absl::Status ImportLeakyRelu(Node& node) {
  const double alpha = node.Real("alpha", 0.01F);
  return MapOne(node, [&](const Expr& x) { return Select(IsBelowZero(x), x * Like(x, alpha), x); });
}

absl::Status ImportSwish(Node& node) {
  const double alpha = node.Real("alpha", 1);
  return MapOne(node,
                [&](const Expr& x) { return x * SigmoidOf(alpha == 1 ? x : x * Like(x, alpha)); });
}

absl::Status ImportPRelu(Node& node) {
  const Tensor& x = node.input(0);
  WHET_ASSIGN_OR_RETURN(const Tensor slope, BroadcastTo(node, node.input(1), x.shape));
  return node.Result(x.type, x.shape, [&](const Indices& at) {
    const Expr value = Load(x, at);
    return Select(IsBelowZero(value), value * Load(slope, at), value);
  });
}

absl::Status ImportIsInf(Node& node) {
  const bool below = node.Flag("detect_negative", true);
  const bool above = node.Flag("detect_positive", true);
  return MapTo(Type::kBool, node, [&](const Elements& x) {
    const auto is = [&](bool wanted, double sign) {
      const Expr infinity = Like(x[0], sign * std::numeric_limits<double>::infinity());
      return wanted ? Binary(Op::kEq, x[0], infinity) : Literal(Type::kBool, 0);
    };
    return Binary(Op::kOr, is(below, -1), is(above, 1));
  });
}

absl::Status ImportWhere(Node& node) {
  return MapTo(node.input(1).type, node,
               [](const Elements& x) { return Select(x[0], x[1], x[2]); });
}

absl::Status ConvertTo(Type type, Node& node) {
  node.Ignore("saturate");  // Both are for 8-bit floats.
  node.Ignore("round_mode");
  const Tensor& x = node.input(0);
  if (x.type == type) return node.Forward(x);
  WHET_RETURN_IF_ERROR(node.Result(type, x.shape, [&](const Indices& at) { return Read(x, at); }));
  node.result_facts().rounds = IsHalfFloat(type);
  return absl::OkStatus();
}

absl::Status ImportCast(Node& node) {
  WHET_ASSIGN_OR_RETURN(const Type type, ElementType(node.Int("to", 0)));
  return ConvertTo(type, node);
}

absl::Status ImportDropout(Node& node) {
  node.Ignore(node.opset() < 12 ? "ratio" : "seed");
  if (node.has_input(2)) {
    WHET_ASSIGN_OR_RETURN(const std::vector<double> training, node.Reals(2));
    std::vector<double> ratio = {0.5};
    if (training != std::vector{0.0} && node.has_input(1)) {
      WHET_ASSIGN_OR_RETURN(ratio, node.Reals(1));
    }
    if (training != std::vector{0.0} && ratio != std::vector{0.0}) {
      return BadInput("training mode is random; export the model in evaluation mode");
    }
  }
  const Tensor& x = node.input(0);
  const Type mask = node.opset() < 10 ? x.type : Type::kBool;
  WHET_RETURN_IF_ERROR(
      node.Result(mask, x.shape, [&](const Indices&) { return Literal(mask, 1); }, 1));
  return node.Forward(x);
}

}  // namespace

std::vector<Operator> ElementwiseOperators() {
  return {
      {"Abs", "n", Mapping(Op::kAbs)},
      {"Acos", "f", Mapping(AcosOf)},
      {"Acosh", "f", Mapping(AcoshOf)},
      {"Add", "NN", Combining(Op::kAdd)},
      {"And", "bb", Combining(Op::kAnd)},
      {"Asin", "f", Mapping(AsinOf)},
      {"Asinh", "f", Mapping(AsinhOf)},
      {"Atan", "f", Mapping(Op::kAtan)},
      {"Atanh", "f", Mapping(AtanhOf)},
      {"BitShift", "WW", ImportBitShift},
      {"BitwiseAnd", "WW", Combining(Op::kBitAnd)},
      {"BitwiseNot", "w", Mapping(InvertedBits)},
      {"BitwiseOr", "WW", Combining(Op::kBitOr)},
      {"BitwiseXor", "WW", Combining(Op::kBitXor)},
      {"Cast", "a", ImportCast},
      {"CastLike", "aa", [](Node& node) { return ConvertTo(node.input(1).type, node); }},
      {"Ceil", "f", Mapping(Op::kCeil)},
      {"Celu", "f", ImportCelu},
      {"Clip", "N|NN", ImportClip},
      {"Cos", "f", Mapping(Op::kCos)},
      {"Cosh", "f", Mapping(CoshOf)},
      {"Div", "NN", ImportDiv},
      {"Dropout", "f|fb", ImportDropout},
      {"Elu", "f", ImportElu},
      {"Equal", "AA", Comparison(Op::kEq)},
      {"Erf", "f", ImportErf},
      {"Exp", "f", Mapping(Op::kExp)},
      {"Floor", "f", Mapping(Op::kFloor)},
      {"Gelu", "f", ImportGelu},
      {"Greater", "NN", Comparison(Op::kLt, /*swapped=*/true)},
      {"GreaterOrEqual", "NN", Comparison(Op::kLe, /*swapped=*/true)},
      {"HardSigmoid", "f", ImportHardSigmoid},
      {"HardSwish", "f", Mapping(HardSwishOf)},
      {"Identity", "a", [](Node& node) { return node.Forward(node.input(0)); }},
      {"IsInf", "f", ImportIsInf},
      {"IsNaN", "f", Predicate([](const Elements& x) { return IsNan(x[0]); })},
      {"LeakyRelu", "f", ImportLeakyRelu},
      {"Less", "NN", Comparison(Op::kLt)},
      {"LessOrEqual", "NN", Comparison(Op::kLe)},
      {"Log", "f", Mapping(Op::kLog)},
      {"Max", "N*", Combining(Op::kMax)},
      {"Mean", "F*", ImportMean},
      {"Min", "N*", Combining(Op::kMin)},
      {"Mish", "f", Mapping(MishOf)},
      {"Mod", "NN", ImportMod},
      {"Mul", "NN", ImportMul},
      {"Neg", "n", Mapping(Op::kNeg)},
      {"Not", "b", Mapping(Op::kNot)},
      {"Or", "bb", Combining(Op::kOr)},
      {"PRelu", "NN", ImportPRelu},
      {"Pow", "nn", ImportPow},
      {"Reciprocal", "f", Mapping(ReciprocalOf)},
      {"Relu", "n", Mapping(ReluOf)},
      {"Round", "f", Mapping(Op::kRound)},
      {"Selu", "f", ImportSelu},
      {"Shrink", "n", ImportShrink},
      {"Sigmoid", "f", Mapping(SigmoidOf)},
      {"Sign", "n", Mapping(SignOf)},
      {"Sin", "f", Mapping(Op::kSin)},
      {"Sinh", "f", Mapping(SinhOf)},
      {"Softplus", "f", Mapping(SoftplusOf)},
      {"Softsign", "f", Mapping(SoftsignOf)},
      {"Sqrt", "f", Mapping(Op::kSqrt)},
      {"Sub", "NN", Combining(Op::kSub)},
      {"Sum", "N*", Combining(Op::kAdd)},
      {"Swish", "f", ImportSwish},
      {"Tan", "f", Mapping(Op::kTan)},
      {"Tanh", "f", Mapping(Op::kTanh)},
      {"ThresholdedRelu", "f", ImportThresholdedRelu},
      {"Where", "bAA", ImportWhere},
      {"Xor", "bb",
       Predicate([](const Elements& x) { return Unary(Op::kNot, Binary(Op::kEq, x[0], x[1])); })},
  };
}

}  // namespace whet::importer
