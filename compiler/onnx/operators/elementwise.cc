// Operators that compute each element from the elements at the same, broadcast, position.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <utility>

#include "compiler/ir/scales.h"
#include "compiler/onnx/operators/extremes.h"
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

absl::Status MapTo(Type type, Node& node, const Formula& formula) {
  Shape shape;
  for (const Tensor& input : node.inputs()) {
    WHET_ASSIGN_OR_RETURN(shape, Broadcast(shape, input.shape));
  }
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

Expr IsNegative(const Expr& x) { return Binary(Op::kLt, x, Like(x, 0)); }
Expr IsPositive(const Expr& x) { return Binary(Op::kLt, Like(x, 0), x); }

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

Expr Reciprocal(const Expr& x) { return Like(x, 1) / x; }
Expr Relu(const Expr& x) { return Binary(Op::kMax, x, Like(x, 0)); }
Expr Sigmoid(const Expr& x) { return Reciprocal(Like(x, 1) + Unary(Op::kExp, Unary(Op::kNeg, x))); }
Expr Softplus(const Expr& x) {
  const Expr small = Unary(Op::kExp, Unary(Op::kNeg, Unary(Op::kAbs, x)));
  return Relu(x) + Unary(Op::kLog1p, small);
}
Expr Ramp(const Expr& x, double slope, double offset) {
  return Binary(Op::kMin, Relu(x * Like(x, slope) + Like(x, offset)), Like(x, 1));
}
Expr HardSwish(const Expr& x) { return x * Ramp(x, 1.0 / 6, 0.5); }
Expr Sign(const Expr& x) {
  return Select(IsPositive(x), Like(x, 1), Select(IsNegative(x), Like(x, -1), x));
}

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
  const Tensor& x = node.input(0);
  const Tensor& divisor = node.input(1);
  // A normalisation written out as primitives divides a whole row by one root, whose reciprocal
  // cannot overflow.
  const Stage* producer = node.builder().Producer(divisor);
  if (producer != nullptr && producer->body->op == Op::kSqrt && divisor.shape != x.shape &&
      CheckBroadcasts(divisor, x.shape).ok() && Rank(divisor) <= Rank(x) &&
      !node.builder().facts(divisor).constant) {
    const Tensor inverse = node.Stage("inverse", x.type, divisor.shape, [&](const Indices& at) {
      return Reciprocal(Load(divisor, at));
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
    return MapTo(x.type, node, quotient(HasExactReciprocal));
  }
  WHET_ASSIGN_OR_RETURN(const Shape shape, Broadcast(x.shape, divisor.shape));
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
    const Expr opposed = Select(IsNegative(x[1]), IsPositive(rest), IsNegative(rest));
    return Select(opposed, rest + x[1], rest);
  });
}

// Powers that need no logarithm.
std::optional<Expr> SimplePower(const Expr& x, const Expr& exponent) {
  if (IsLiteral(exponent, 1)) return x;
  if (IsLiteral(exponent, 2)) return x * x;
  if (IsLiteral(exponent, 3)) return x * x * x;
  if (!IsFloat(x->type)) return std::nullopt;
  if (IsLiteral(exponent, -1)) return Reciprocal(x);
  if (IsLiteral(exponent, 0.5)) return Unary(Op::kSqrt, x);
  if (IsLiteral(exponent, -0.5)) return Reciprocal(Unary(Op::kSqrt, x));
  return std::nullopt;
}

// By squaring, since a float cannot hold every i64. From the 64th power up only the bases -1, 0 and
// 1 do not overflow, and for those the parity is enough.
Expr IntegerPower(const Expr& base, const Expr& exponent) {
  const Expr magnitude = Unary(Op::kAbs, exponent);
  const Expr two = Like(exponent, 2);
  const Expr parity = Binary(Op::kRem, magnitude, two);
  const Expr bits = Binary(Op::kMin, magnitude, Like(exponent, 62) + parity);
  Expr power = Like(base, 1);
  Expr square = base;
  for (int bit = 1; bit < 64; bit *= 2) {
    const Expr set = IsPositive(Binary(Op::kRem, bits / Like(bits, bit), two));
    power = power * Select(set, square, Like(base, 1));
    square = square * square;
  }
  const Expr whole = Binary(Op::kEq, Unary(Op::kAbs, base), Like(base, 1));
  return Select(IsNegative(exponent), Select(whole, power, Like(base, 0)), power);
}

absl::Status ImportPow(Node& node) {
  const std::optional<Expr> known = node.builder().KnownSingle(node.input(1));
  return MapTo(node.input(0).type, node, [&](const Elements& x) {
    if (std::optional<Expr> simple = SimplePower(x[0], known.value_or(x[1]))) return *simple;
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
    return Select(IsNegative(x), Unary(Op::kExpm1, x) * Like(x, alpha), x);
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
  return MapOne(node, [&](const Expr& x) { return Ramp(x, alpha, beta); });
}

absl::Status ImportLeakyRelu(Node& node) {
  const double alpha = node.Real("alpha", 0.01F);
  return MapOne(node, [&](const Expr& x) { return Select(IsNegative(x), x * Like(x, alpha), x); });
}

absl::Status ImportSwish(Node& node) {
  const double alpha = node.Real("alpha", 1);
  return MapOne(node,
                [&](const Expr& x) { return x * Sigmoid(alpha == 1 ? x : x * Like(x, alpha)); });
}

absl::Status ImportPRelu(Node& node) {
  const Tensor& x = node.input(0);
  const Tensor& slope = node.input(1);
  WHET_RETURN_IF_ERROR(CheckBroadcasts(slope, x.shape));
  return node.Result(x.type, x.shape, [&](const Indices& at) {
    const Expr value = Load(x, at);
    return Select(IsNegative(value), value * Load(slope, at), value);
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
  node.result_facts().rounds = type == Type::kF16;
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
      {"Add", "NN", Combining(Op::kAdd)},
      {"And", "bb", Combining(Op::kAnd)},
      {"Cast", "a", ImportCast},
      {"CastLike", "aa", [](Node& node) { return ConvertTo(node.input(1).type, node); }},
      {"Ceil", "f", Mapping(Op::kCeil)},
      {"Clip", "N|NN", ImportClip},
      {"Cos", "f", Mapping(Op::kCos)},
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
      {"HardSwish", "f", Mapping(HardSwish)},
      {"Identity", "a", [](Node& node) { return node.Forward(node.input(0)); }},
      {"IsInf", "f", ImportIsInf},
      {"IsNaN", "f", Predicate([](const Elements& x) { return IsNan(x[0]); })},
      {"LeakyRelu", "f", ImportLeakyRelu},
      {"Less", "NN", Comparison(Op::kLt)},
      {"LessOrEqual", "NN", Comparison(Op::kLe)},
      {"Log", "f", Mapping(Op::kLog)},
      {"Max", "N*", Combining(Op::kMax)},
      {"Min", "N*", Combining(Op::kMin)},
      {"Mod", "NN", ImportMod},
      {"Mul", "NN", ImportMul},
      {"Neg", "n", Mapping(Op::kNeg)},
      {"Not", "b", Mapping(Op::kNot)},
      {"Or", "bb", Combining(Op::kOr)},
      {"PRelu", "NN", ImportPRelu},
      {"Pow", "nn", ImportPow},
      {"Reciprocal", "f", Mapping(Reciprocal)},
      {"Relu", "n", Mapping(Relu)},
      {"Round", "f", Mapping(Op::kRound)},
      {"Sigmoid", "f", Mapping(Sigmoid)},
      {"Sign", "n", Mapping(Sign)},
      {"Sin", "f", Mapping(Op::kSin)},
      {"Softplus", "f", Mapping(Softplus)},
      {"Sqrt", "f", Mapping(Op::kSqrt)},
      {"Sub", "NN", Combining(Op::kSub)},
      {"Sum", "N*", Combining(Op::kAdd)},
      {"Swish", "f", ImportSwish},
      {"Tanh", "f", Mapping(Op::kTanh)},
      {"Where", "bAA", ImportWhere},
      {"Xor", "bb",
       Predicate([](const Elements& x) { return Unary(Op::kNot, Binary(Op::kEq, x[0], x[1])); })},
  };
}

}  // namespace whet::importer
