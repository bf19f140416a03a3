// The CPUs' dot-product instructions multiply u8 by i8, so every integer product is brought to that
// form by moving values and zero point by 128 together. With zero points za and zw over K terms,
//
//   sum((a - za) * (w - zw)) = sum(a * w) - za * sum(w) - zw * (sum(a) - K * za)
//
// and padding stands for a = za. These parts may wrap, but their sum is exact whenever it fits in
// i32. If it may not fit and the operator's result is not i32, the sum is split into pieces that
// do.
#include "compiler/onnx/operators/contraction.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "compiler/onnx/sizes/fit_input.h"

namespace whet::importer {
namespace {

using Side = Contraction::Side;

// The zero point applies to positions in the result.
struct Integers {
  Tensor values;
  std::optional<Parameter> zero_point;
};

// With its zero point as a function of the result's position, or null if that is zero.
struct Factor {
  Tensor values;
  Body zero_point;
  bool constant_zero_point = true;
};

bool IsAll(const Builder& builder, Tensor tensor, int value) {
  // A rearranged copy may be too long for its elements to be known.
  while (!builder.Known(tensor, 0) && builder.facts(tensor).constant) {
    const Stage* copy = builder.Producer(tensor);
    if (copy == nullptr || copy->body->op != Op::kRead) break;
    tensor = copy->body->tensor;
  }
  const std::optional<int64_t> count = ElementCount(tensor.shape).AsConstant();
  for (int64_t i = 0; count && i < *count; ++i) {
    const std::optional<Expr> element = builder.Known(tensor, i);
    if (!element || !IsLiteral(*element, value)) return false;
  }
  return count.has_value();
}

// Converts `operand` to `type`. A zero point that becomes 0 is left out of the code, unless it is
// `replaceable`: one number that other weights for the same program may change.
Factor AsFactor(Node& node, Type type, const Integers& operand, bool replaceable) {
  const int shift = operand.values.type == type ? 0 : (type == Type::kU8 ? 128 : -128);
  const auto shifted = [&](const Tensor& tensor) {
    if (shift == 0) return tensor;
    return node.Stage(TypeName(type), type, tensor.shape, [&](const Indices& at) {
      return Cast(Type::kI32, Read(tensor, at)) + Literal(Type::kI32, shift);
    });
  };
  Factor factor{shifted(operand.values)};
  if (!operand.zero_point) {
    if (shift != 0) factor.zero_point = [=](const Indices&) { return Literal(type, shift); };
  } else if (const Parameter& given = *operand.zero_point;
             (replaceable && IsSingle(given.tensor)) ||
             !IsAll(node.builder(), given.tensor, -shift)) {
    factor.constant_zero_point = node.builder().facts(given.tensor).constant;
    factor.zero_point = [moved = Parameter{shifted(given.tensor), given.axis}](const Indices& at) {
      return moved.At(at);
    };
  }
  return factor;
}

Expr Element(const Side& side, const Factor& factor, const Indices& at, const Indices& k) {
  const Tensor& values = factor.values;
  const Indices position = side.element(at, k);
  if (!side.padded) return Read(values, position);
  return PaddedRead(values, position,
                    factor.zero_point ? factor.zero_point(at) : Literal(values.type, 0));
}

Expr Wide(Expr value) { return Cast(Type::kI32, std::move(value)); }

Body ContractIntegers(Node& node, const Contraction& contraction, const Integers& left,
                      const Integers& right) {
  node.MarkApproximate();
  // Recalibration may change a zero point, so two kinds stay in the program even when they are 0.
  // With constant weights, the activations' zero point costs only a sum at prepack. The weights'
  // zero point costs a sum in each run, but weights are u8 in order to be asymmetric, so a zero
  // point of 128 is a coincidence.
  const bool weights = node.builder().facts(right.values).constant;
  const Factor a = AsFactor(node, Type::kU8, left, weights);
  const Factor w = AsFactor(node, Type::kI8, right, weights && right.values.type == Type::kU8);
  const auto narrow = [&](std::string_view role, const Body& body) -> Body {
    return [stage = node.NarrowStage(role, Type::kI32, contraction.shape, body)](
               const Indices& at) { return Load(stage, at); };
  };
  const auto sum_of = [&](std::string_view role, const Side& side, const Factor& factor) {
    return narrow(role, [&](const Indices& at) {
      return ReduceOver(Op::kSum, contraction.terms,
                        [&](const Indices& k) { return Wide(Element(side, factor, at, k)); });
    });
  };

  std::vector<Body> corrections;
  if (a.zero_point) {
    const Body correction = [a, sum = sum_of("weight_sum", contraction.right, w)](
                                const Indices& at) { return Wide(a.zero_point(at)) * sum(at); };
    const bool prepacked =
        a.constant_zero_point && weights && (!left.zero_point || IsSingle(left.zero_point->tensor));
    corrections.push_back(prepacked ? narrow("correction", correction) : correction);
  }
  if (w.zero_point) {
    corrections.emplace_back([a, w, sum = sum_of("input_sum", contraction.left, a),
                              count = ElementCount(contraction.terms)](const Indices& at) {
      Expr centred = sum(at);
      if (a.zero_point) centred = centred - Number(Type::kI32, count) * Wide(a.zero_point(at));
      return Wide(w.zero_point(at)) * centred;
    });
  }
  return [&contraction, a, w, corrections](const Indices& at) {
    Expr sum = ReduceOver(Op::kSum, contraction.terms, [&](const Indices& k) {
      return Wide(Element(contraction.left, a, at, k)) * Wide(Element(contraction.right, w, at, k));
    });
    for (const Body& correction : corrections) sum = sum - correction(at);
    return sum;
  };
}

constexpr int64_t kHighestSum = std::numeric_limits<int32_t>::max();

// The largest magnitude of one term, once the zero points are subtracted.
int64_t LargestTerm(const Builder& builder, const Integers& right) {
  const bool symmetric = right.values.type == Type::kI8 &&
                         (!right.zero_point || IsAll(builder, right.zero_point->tensor, 0));
  return int64_t{255} * (symmetric ? 128 : 255);
}

int64_t MaxTermCount(const Node& node, const Shape& terms) {
  Extent most = 1;
  for (const Extent& extent : terms) most = most * NumericBounds(extent, node.ranges()).highest;
  return most.constant_term();
}

// `count` products, along a new first axis of the result. They take `length` values each of the
// term's variable `axis`, from `first` on.
Contraction Pieces(const Contraction& whole, int axis, const Index& first, const Extent& count,
                   const Extent& length) {
  const auto moved = [&](const Side& side) -> Side {
    const auto element = [=](const Indices& at, const Indices& k) {
      return side.element(Part(at, 1), Replace(k, axis, first + at[0] * length + k[axis]));
    };
    return {.element = element, .padded = side.padded};
  };
  return {Join({count}, whole.shape), Replace(whole.terms, axis, length), moved(whole.left),
          moved(whole.right)};
}

// `operand` for a result with a new first axis.
Integers ForPieces(Integers operand) {
  if (operand.zero_point && operand.zero_point->axis) ++*operand.zero_point->axis;
  return operand;
}

// The true sum: in i32 if that holds it whatever the operands are, and otherwise in f64.
Body ContractExactly(Node& node, const Contraction& contraction, const Integers& left,
                     const Integers& right) {
  constexpr int64_t kAlignment = 64;  // Makes long pieces start on a cache line.
  const int64_t limit = kHighestSum / LargestTerm(node.builder(), right);
  const Shape& terms = contraction.terms;
  if (MaxTermCount(node, terms) <= limit) return ContractIntegers(node, contraction, left, right);

  const auto longest = std::ranges::max_element(
      terms, {}, [&](const Extent& extent) { return MaxTermCount(node, {extent}); });
  const auto axis = static_cast<int>(longest - terms.begin());
  int64_t length = std::max<int64_t>(limit / MaxTermCount(node, Replace(terms, axis, 1)), 1);
  if (length > kAlignment) length -= length % kAlignment;
  const auto sum_of = [&](const Index& first, const Extent& count, const Extent& each) -> Body {
    const Contraction pieces = Pieces(contraction, axis, first, count, each);
    const Body piece = ContractExactly(node, pieces, ForPieces(left), ForPieces(right));
    const Type type = MaxTermCount(node, pieces.terms) <= limit ? Type::kI32 : Type::kF64;
    return [count, stage = node.Stage("pieces", type, pieces.shape, piece)](const Indices& at) {
      return ReduceOver(Op::kSum, {count}, [&](const Indices& k) {
        return Cast(Type::kF64, Read(stage, Join(k, at)));
      });
    };
  };
  Body whole = sum_of(0, FloorDiv(*longest, length), length);
  const Extent rest = FloorMod(*longest, length);
  if (rest == 0) return whole;
  return [whole, last = sum_of(*longest - rest, 1, rest)](const Indices& at) {
    return whole(at) + last(at);
  };
}

// Whether `tensor` is known to have only elements from -`limit` to `limit`.
bool IsWithin(const Builder& builder, const Tensor& tensor, int64_t limit) {
  const std::optional<int64_t> count = ElementCount(tensor.shape).AsConstant();
  for (int64_t i = 0; count && i < *count; ++i) {
    const std::optional<Expr> element = builder.Known(tensor, i);
    if (!element || (*element)->op != Op::kLiteral || std::abs((*element)->integer) > limit) {
      return false;
    }
  }
  return count.has_value();
}

// `sum` plus the i32 `bias` of each channel, as an f32. Quantisers give a channel whose weights are
// nearly 0 a bias near the end of the range, beyond the `room` that the sum leaves in i32. Only
// such a bias is added as a float, so that the other channels are rounded once.
Body AddBias(Node& node, const Body& sum, const Tensor& bias, int64_t room) {
  if (room < 0) {
    return [=](const Indices& at) {
      return Cast(Type::kF32, sum(at) + Cast(Type::kF64, Load(bias, {at[1]})));
    };
  }
  const auto too_large = [&](const Indices& at) {
    const Expr value = Read(bias, at);
    return Binary(Op::kOr, Binary(Op::kLt, value, IntegerLiteral(Type::kI32, -room)),
                  Binary(Op::kLt, IntegerLiteral(Type::kI32, room), value));
  };
  if (IsWithin(node.builder(), bias, room)) {
    // The lookup fails prepack if the bias is replaced by one that does not fit.
    const Tensor checked =
        node.Stage("bias_that_fits_beside_the_sum", Type::kI32, bias.shape, [&](const Indices& at) {
          return Lookup(Var("fits", 1), Cast(Type::kI32, too_large(at)), Read(bias, at));
        });
    return [=](const Indices& at) { return Cast(Type::kF32, sum(at) + Load(checked, {at[1]})); };
  }
  const Expr zero = Literal(Type::kI32, 0);
  const Tensor small = node.Stage("small_bias", Type::kI32, bias.shape, [&](const Indices& at) {
    return Select(too_large(at), zero, Read(bias, at));
  });
  const Tensor large = node.Stage("large_bias", Type::kF32, bias.shape, [&](const Indices& at) {
    return Select(too_large(at), Read(bias, at), zero);
  });
  return [=](const Indices& at) {
    return Cast(Type::kF32, sum(at) + Load(small, {at[1]})) + Load(large, {at[1]});
  };
}

// `operand` with parameters that apply to the result, unless they vary along a summed axis.
std::optional<Quantized> ForResult(std::optional<Quantized> operand, const Side& side) {
  if (!operand || !operand->scale.axis) return operand;
  if (operand->scale.axis != side.free_axis) return std::nullopt;
  operand->SetAxis(side.result_axis);
  return operand;
}

// Input `position` as a scale or zero point of one side, if the node has it.
absl::StatusOr<std::optional<Parameter>> SideParameter(Node& node, int position,
                                                       const Shape& result, const Side& side) {
  if (!node.has_input(position)) return std::optional<Parameter>();
  const Tensor& tensor = node.input(position);
  if (IsSingle(tensor)) return std::optional(Parameter{tensor});
  if (!side.result_axis) {
    WHET_RETURN_IF_ERROR(ConformInput(node, position, Shape(tensor.shape.size(), 1)));
    return std::optional(Parameter{tensor});
  }
  if (Rank(tensor) == 1) {
    WHET_RETURN_IF_ERROR(BroadcastInput(node, position, {result[*side.result_axis]}));
    return std::optional(Parameter{tensor, side.result_axis});
  }
  // A stack of matrices may have a row or a column of parameters for each.
  const auto rank = static_cast<int>(result.size());
  if (rank < 2 || *side.result_axis < rank - 2)
    return CheckShape(tensor, {ElementCount(tensor.shape)});
  const int other = *side.result_axis == rank - 1 ? rank - 2 : rank - 1;
  WHET_RETURN_IF_ERROR(BroadcastInput(node, position, Replace(result, other, 1)));
  return std::optional(Parameter{tensor});
}

absl::StatusOr<Integers> SideIntegers(Node& node, int values, int zero_point, const Shape& result,
                                      const Side& side) {
  Integers integers{node.input(values)};
  WHET_ASSIGN_OR_RETURN(integers.zero_point, SideParameter(node, zero_point, result, side));
  if (integers.zero_point && integers.zero_point->tensor.type != integers.values.type) {
    return BadInput(Quoted(integers.values.name), " and its zero point differ in type");
  }
  return integers;
}

Expr ScaleAt(const Parameter& scale, const Indices& at) { return Cast(Type::kF32, scale.At(at)); }

}  // namespace

Body Contract(Node& node, const Contraction& contraction, const Tensor& left, const Tensor& right) {
  const auto a = ForResult(node.builder().facts(left).quantized, contraction.left);
  const auto w = ForResult(node.builder().facts(right).quantized, contraction.right);
  if (a && w) {
    const Body sum =
        ContractExactly(node, contraction, {a->values, a->zero_point}, {w->values, w->zero_point});
    const Tensor scale = node.NarrowStage(
        "scale", Type::kF32, contraction.shape,
        [&](const Indices& at) { return ScaleAt(a->scale, at) * ScaleAt(w->scale, at); });
    return [sum, scale, type = Computed(left.type)](const Indices& at) {
      return Cast(type, Cast(Type::kF32, sum(at)) * Load(scale, at));
    };
  }
  return [&contraction, left, right](const Indices& at) {
    const Type type = ByteSize(left.type) == 1 ? Type::kI32 : Computed(left.type);
    return Cast(Computed(left.type), ReduceOver(Op::kSum, contraction.terms, [&](const Indices& k) {
                  return Cast(type, Element(contraction.left, {left}, at, k)) *
                         Cast(type, Element(contraction.right, {right}, at, k));
                }));
  };
}

absl::Status ImportIntegerContraction(Node& node, const Contraction& contraction) {
  const Shape& shape = contraction.shape;
  WHET_ASSIGN_OR_RETURN(const Integers a, SideIntegers(node, 0, 2, shape, contraction.left));
  WHET_ASSIGN_OR_RETURN(const Integers w, SideIntegers(node, 1, 3, shape, contraction.right));
  return node.Result(Type::kI32, shape, ContractIntegers(node, contraction, a, w));
}

absl::Status ImportQLinearContraction(Node& node, const Contraction& contraction) {
  const Shape& shape = contraction.shape;
  WHET_ASSIGN_OR_RETURN(const Integers a, SideIntegers(node, 0, 2, shape, contraction.left));
  WHET_ASSIGN_OR_RETURN(const Integers w, SideIntegers(node, 3, 5, shape, contraction.right));
  WHET_ASSIGN_OR_RETURN(const auto a_scale, SideParameter(node, 1, shape, contraction.left));
  WHET_ASSIGN_OR_RETURN(const auto w_scale, SideParameter(node, 4, shape, contraction.right));
  const Tensor& y_scale = node.input(6);
  const Tensor& y_zero_point = node.input(7);
  if (!a_scale || !w_scale || !IsSingle(y_scale) || !IsSingle(y_zero_point)) {
    return BadInput("the result's scale and zero point must have one element");
  }
  if (node.has_input(8)) {
    if (node.input(8).type != Type::kI32) return BadInput("the bias must be i32");
    WHET_RETURN_IF_ERROR(ConformInput(node, 8, {shape[1]}));
  }
  for (const int position : {1, 4, 6}) MarkScale(node, node.input(position));

  Body sum = ContractExactly(node, contraction, a, w);
  if (node.has_input(8)) {
    const Extent largest =
        Index(MaxTermCount(node, contraction.terms)) * LargestTerm(node.builder(), w);
    sum = AddBias(node, sum, node.input(8), kHighestSum - largest.constant_term());
  }
  const Tensor scale = node.NarrowStage("scale", Type::kF32, shape, [&](const Indices& at) {
    return ScaleAt(*a_scale, at) * ScaleAt(*w_scale, at) / ScaleAt({y_scale}, at);
  });
  return node.Result(y_zero_point.type, shape, [&](const Indices& at) {
    return Quantize(y_zero_point.type, Cast(Type::kF32, sum(at)) * Load(scale, at),
                    Load(y_zero_point, at));
  });
}

Expr Quantize(Type type, const Expr& scaled, const std::optional<Expr>& zero_point) {
  const Expr rounded = Unary(Op::kRound, scaled);
  return Cast(type, zero_point ? rounded + Cast(scaled->type, *zero_point) : rounded);
}

void MarkScale(Node& node, const Tensor& scale) {
  node.builder().LimitValues(scale, {0.005, 0.02});
}

}  // namespace whet::importer
