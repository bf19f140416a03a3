// Operators that convert between floats and scaled integers.

#include "compiler/onnx/operators/contraction.h"
#include "compiler/onnx/operators/operators.h"
#include "compiler/onnx/operators/shortcut.h"
#include "compiler/onnx/sizes/fit_input.h"

namespace whet::importer {
namespace {

// Which element of a scale or zero point applies where.
struct Granularity {
  std::optional<int> axis;  // None for the whole tensor.
  int64_t block = 0;        // Along the axis. 0 means a vector with an element for each position.

  Expr Load(const Tensor& parameter, const Indices& at) const {
    if (!axis || block == 0) return Parameter{parameter, axis}.At(at);
    return importer::Load(parameter, Replace(at, *axis, FloorDiv(at[*axis], block)));
  }
};

// Of inputs 1 and 2, the scale and the zero point.
absl::StatusOr<Granularity> ReadGranularity(Node& node) {
  const Tensor& x = node.input(0);
  const Tensor& scale = node.input(1);
  MarkScale(node, scale);
  const int64_t block = node.Int("block_size", 0);
  if (IsSingle(scale) && (!node.has_input(2) || IsSingle(node.input(2)))) {
    node.Ignore("axis");
    return Granularity();
  }
  if (block < 0) return BadInput("block_size cannot be negative");
  WHET_ASSIGN_OR_RETURN(const int axis, node.Axis(Rank(x), 1));
  const Shape shape =
      block == 0 ? Shape{x.shape[axis]} : Replace(x.shape, axis, CeilDiv(x.shape[axis], block));
  for (int position = 1; node.has_input(position); ++position) {
    if (IsSingle(node.input(position))) continue;
    // A vector whose length is free may turn out to have one element.
    const bool is_vector = block == 0 && Rank(node.input(position)) == 1;
    WHET_RETURN_IF_ERROR(is_vector ? BroadcastInput(node, position, shape)
                                   : ConformInput(node, position, shape));
  }
  return Granularity{axis, block};
}

absl::StatusOr<Type> TypeAttribute(Node& node, const std::string& name, Type fallback) {
  const int64_t code = node.Int(name, 0);
  return code == 0 ? fallback : ElementType(code);
}

// The standard divides by the scale. After an integer product, multiplying by the reciprocal is
// good enough: it may round a tie the other way, and saves a division for each element.
bool FollowsIntegerProduct(const Node& node) {
  return node.builder().facts(node.input(0)).approximate;
}

absl::Status ImportQuantizeLinear(Node& node) {
  const Tensor& x = node.input(0);
  const Tensor& scale = node.input(1);
  node.Ignore("saturate");  // For 8-bit floats.
  WHET_ASSIGN_OR_RETURN(const Granularity granularity, ReadGranularity(node));
  const Type implied = node.has_input(2) ? node.input(2).type : Type::kU8;
  WHET_ASSIGN_OR_RETURN(const Type type, TypeAttribute(node, "output_dtype", implied));
  if ((node.has_input(2) && type != implied) || !IsInteger(type) || ByteSize(type) > 2) {
    return BadInput("cannot quantise to ", TypeName(type));
  }
  WHET_ASSIGN_OR_RETURN(const Type precision, TypeAttribute(node, "precision", scale.type));
  if (!IsFloat(precision)) return BadInput("the precision must be a float type");
  const auto rounded = [&](const Expr& value) {
    return Cast(Computed(precision), Cast(precision, value));
  };

  const auto quantized = [&](const Expr& scaled, const Indices& at) {
    if (!node.has_input(2)) return Quantize(type, scaled, std::nullopt);
    return Quantize(type, scaled, granularity.Load(node.input(2), at));
  };
  const Body divided = [&](const Indices& at) {
    return quantized(rounded(rounded(Read(x, at)) / rounded(granularity.Load(scale, at))), at);
  };
  if (FollowsIntegerProduct(node) && precision == Type::kF32 && scale.type == Type::kF32 &&
      IsMadeOfModerateScales(node.builder(), scale, /*divisors=*/true)) {
    const Tensor inverse = node.Stage("inverse", Type::kF32, scale.shape, [&](const Indices& at) {
      return Literal(Type::kF32, 1) / Load(scale, at);
    });
    return ResultWithShortcut(node, type, x.shape, divided, [&](const Indices& at) {
      return quantized(rounded(Read(x, at)) * granularity.Load(inverse, at), at);
    });
  }
  WHET_RETURN_IF_ERROR(node.Result(type, x.shape, divided));
  node.result_facts().rounds = IsHalfFloat(precision);
  return absl::OkStatus();
}

absl::Status ImportDequantizeLinear(Node& node) {
  const Tensor& x = node.input(0);
  const Tensor& scale = node.input(1);
  WHET_ASSIGN_OR_RETURN(const Granularity granularity, ReadGranularity(node));
  WHET_ASSIGN_OR_RETURN(const Type type, TypeAttribute(node, "output_dtype", scale.type));
  if (!IsFloat(type)) return BadInput("cannot dequantise to ", TypeName(type));
  if (ByteSize(x.type) > 2 && x.type != Type::kI32) {
    return BadInput("cannot dequantise ", TypeName(x.type));
  }
  WHET_RETURN_IF_ERROR(node.Result(type, x.shape, [&](const Indices& at) {
    Expr value = Cast(Type::kI32, Read(x, at));
    if (node.has_input(2)) value = value - Cast(Type::kI32, granularity.Load(node.input(2), at));
    return Cast(Computed(type), value) * Cast(Computed(type), granularity.Load(scale, at));
  }));

  Facts& facts = node.result_facts();
  facts.learned = true;  // Calibration changes the scale.
  if (ByteSize(x.type) > 1 || granularity.block > 0) return absl::OkStatus();
  facts.quantized = {x, {scale, granularity.axis}};
  if (node.has_input(2)) facts.quantized->zero_point = {node.input(2), granularity.axis};
  return absl::OkStatus();
}

absl::Status ImportDynamicQuantizeLinear(Node& node) {
  const Tensor& x = node.input(0);
  if (x.type != Type::kF32) return BadInput("the input must be f32");
  const Expr zero = Literal(Type::kF32, 0);
  // The range always includes 0.
  const auto extreme = [&](std::string_view role, Op op) {
    return node.Stage(role, Type::kF32, {}, [&](const Indices&) {
      const Expr found = ReduceOver(op, x.shape, [&](const Indices& at) { return Read(x, at); });
      return Binary(TakesHighest(op) ? Op::kMax : Op::kMin, found, zero);
    });
  };
  const Expr lowest = Read(extreme("min", Op::kMinOf), {});
  // A NaN reaches the scale if one of the two keeps it.
  const Expr highest = Read(extreme("max", Op::kMaximumOf), {});
  const Tensor scale = node.Stage("scale", Type::kF32, {}, [&](const Indices&) {
    return Select(Binary(Op::kEq, highest, lowest), Like(zero, 1),
                  (highest - lowest) / Like(zero, 255));
  });
  const Tensor zero_point = node.Stage("zero_point", Type::kU8, {}, [&](const Indices&) {
    return Quantize(Type::kU8, zero - lowest / Read(scale, {}), std::nullopt);
  });
  WHET_RETURN_IF_ERROR(node.Forward(scale, 1));
  WHET_RETURN_IF_ERROR(node.Forward(zero_point, 2));
  const Body divided = [&](const Indices& at) {
    return Quantize(Type::kU8, Read(x, at) / Read(scale, {}), Read(zero_point, {}));
  };
  if (!FollowsIntegerProduct(node)) return node.Result(Type::kU8, x.shape, divided);
  // The reciprocal of a tiny scale overflows, and that of its root cannot.
  const Tensor root = node.Stage("inverse", Type::kF32, {}, [&](const Indices&) {
    return Like(zero, 1) / Unary(Op::kSqrt, Read(scale, {}));
  });
  return ResultWithShortcut(node, Type::kU8, x.shape, divided, [&](const Indices& at) {
    return Quantize(Type::kU8, Read(x, at) * Read(root, {}) * Read(root, {}), Read(zero_point, {}));
  });
}

}  // namespace

std::vector<Operator> QuantizeOperators() {
  return {
      {"DequantizeLinear", "Wf|W", ImportDequantizeLinear},
      {"DynamicQuantizeLinear", "f", ImportDynamicQuantizeLinear},
      {"QuantizeLinear", "sf|w", ImportQuantizeLinear},
  };
}

}  // namespace whet::importer
