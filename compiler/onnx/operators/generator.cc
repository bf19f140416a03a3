// Operators that make a tensor from attributes and shapes rather than from other tensors' elements.
#include <algorithm>
#include <cmath>

#include "compiler/onnx/computed/elements.h"
#include "compiler/onnx/computed/value_bounds.h"
#include "compiler/onnx/fold.h"
#include "compiler/onnx/operators/operators.h"
#include "compiler/onnx/operators/view/view.h"
#include "compiler/onnx/refusal.h"

namespace whet::importer {
namespace {

template <typename T>
Array ArrayOf(const std::vector<T>& values, bool scalar) {
  Array array(std::is_integral_v<T> ? Type::kI64 : Type::kF32, {std::ssize(values)});
  for (int64_t i = 0; i < array.size(); ++i) {
    if constexpr (std::is_integral_v<T>) {
      array.SetInteger(i, values[i]);
    } else {
      array.SetReal(i, values[i]);
    }
  }
  return scalar ? array.Reshaped({}) : array;
}

absl::Status ImportConstant(Node& node) {
  if (const auto value = node.Find<StoredTensor>("value")) {
    return value->ok() ? node.Constant(**value) : value->status();
  }
  if (const auto value = node.Find<int64_t>("value_int")) {
    return node.Constant(ArrayOf<int64_t>({*value}, /*scalar=*/true));
  }
  if (const auto value = node.Find<double>("value_float")) {
    return node.Constant(ArrayOf<double>({*value}, /*scalar=*/true));
  }
  if (const auto values = node.Find<std::vector<int64_t>>("value_ints")) {
    return node.Constant(ArrayOf(*values, /*scalar=*/false));
  }
  if (const auto values = node.Find<std::vector<double>>("value_floats")) {
    return node.Constant(ArrayOf(*values, /*scalar=*/false));
  }
  return Refusal("its value must be numbers; strings and sparse tensors are not supported");
}

absl::Status ImportConstantOfShape(Node& node) {
  WHET_ASSIGN_OR_RETURN(const Shape shape, ReadFactors(node, 0));
  WHET_ASSIGN_OR_RETURN(const Array value,
                        node.Find<StoredTensor>("value").value_or(Array(Type::kF32, {1})));
  if (value.size() != 1) return BadInput("its value must have one element");
  const Type type = value.type();
  return node.Result(type, shape, [&](const Indices&) {
    return IsFloat(type) ? Literal(type, value.GetReal(0))
                         : IntegerLiteral(type, value.GetInteger(0));
  });
}

// The inputs of Range, where they can be worked out without a new symbol.
struct Progression {
  std::optional<Expr> start;
  std::optional<Expr> limit;
  std::optional<Expr> step;
};

std::optional<Expr> DerivedScalar(const Node& node, int position) {
  const auto elements = DerivedElements(node.builder(), node.input(position));
  return elements ? std::optional(elements->front()) : std::nullopt;
}

std::optional<Extent> WholeValue(const std::optional<Expr>& value) {
  const std::optional<Extent> extent = value ? AsExtent(*value) : std::nullopt;
  // Sums and multiples of larger numbers would saturate.
  const bool is_small = extent && std::abs(extent->constant_term()) < Index::kLimit / 4;
  return is_small && !extent->overflowed() ? extent : std::nullopt;
}

bool IsFixed(const std::optional<Expr>& value) { return value && (*value)->op == Op::kLiteral; }

bool GapMayOverflow(const Builder& builder, const Expr& start, const Expr& limit) {
  const Range from = ValueBounds(builder, start);
  const Range to = ValueBounds(builder, limit);
  const auto is_bounded = [](const Range& r) { return !r.open() && r.lowest > -Range::kOpen; };
  return from != Range{0, 0} && (from.lowest < 0 || to.lowest < 0) &&
         !(is_bounded(from) && is_bounded(to));
}

// The distance between any two i64 fits in a u64.
Expr StepsOverAnyGap(const Expr& start, const Expr& limit, const Expr& step) {
  const Expr rises = Binary(Op::kLt, Like(step, 0), step);
  const Expr low = Select(rises, start, limit);
  const Expr high = Select(rises, limit, start);
  const Expr gap = Cast(Type::kU64, high - low);
  const Expr more = (gap - Like(gap, 1)) / Cast(Type::kU64, Unary(Op::kAbs, step));
  const Expr steps = Cast(Type::kI64, Binary(Op::kMin, more, Like(gap, 0x1p62))) + Like(step, 1);
  return Select(Binary(Op::kLt, low, high), steps, Like(step, 0));
}

// The number of steps that start short of the limit.
Expr StepsToLimit(const Builder& builder, const Expr& start, const Expr& limit, const Expr& step) {
  if (IsFloat(step->type)) {
    const Expr steps = Cast(Type::kF64, limit - start) / Cast(Type::kF64, step);
    return Cast(Type::kI64, Unary(Op::kCeil, steps));
  }
  if (step->type == Type::kI64 && GapMayOverflow(builder, start, limit)) {
    return StepsOverAnyGap(start, limit, step);
  }
  const Expr wide = Cast(Type::kI64, step);
  const Expr gap = Cast(Type::kI64, limit) - Cast(Type::kI64, start);
  const Expr rest = Binary(Op::kRem, gap, wide);
  const Expr zero = Like(wide, 0);
  const Expr one_more =
      Select(Binary(Op::kLt, zero, wide), Binary(Op::kLt, zero, rest), Binary(Op::kLt, rest, zero));
  return gap / wide + Cast(Type::kI64, one_more);
}

absl::StatusOr<Extent> ComputedScalar(Node& node, std::string_view role, const Expr& value) {
  const Tensor scalar = node.Stage(role, Type::kI64, {}, [&](const Indices&) { return value; });
  WHET_RETURN_IF_ERROR(node.failure());
  WHET_ASSIGN_OR_RETURN(const Shape size,
                        ElementsAsExtents(node.builder(), scalar, Reading::kSize));
  return size[0];
}

absl::StatusOr<Extent> ComputedRangeLength(Node& node, const Progression& known) {
  const Expr step = Load(node.input(2), {});
  if (!IsFixed(known.step)) {
    const Expr moves = Unary(Op::kNot, Binary(Op::kEq, step, Like(step, 0)));
    WHET_ASSIGN_OR_RETURN(const Extent flag, ComputedScalar(node, "moves", moves));
    node.builder().AddCondition(
        {flag - 1, {{"the step", flag}}, Cat("must not be 0 for ", Escaped(node.name()))});
  }
  const Expr steps =
      StepsToLimit(node.builder(), Load(node.input(0), {}), Load(node.input(1), {}), step);
  return ComputedScalar(node, "length", Binary(Op::kMax, steps, Like(steps, 0)));
}

absl::StatusOr<Extent> RangeLength(Node& node, const Progression& known) {
  if (known.step && IsLiteral(*known.step, 0)) return BadInput("the step must not be 0");
  if (IsFixed(known.start) && IsFixed(known.limit) && IsFixed(known.step) &&
      IsFloat(node.input(0).type)) {
    const double length =
        std::ceil(((*known.limit)->real - (*known.start)->real) / (*known.step)->real);
    return Extent(std::max<int64_t>(Literal(Type::kI64, length)->integer, 0));
  }
  const std::optional<Extent> start = WholeValue(known.start);
  const std::optional<Extent> step = WholeValue(known.step);
  if (start == 0 && step == 1 && IsWholeNumber(node.builder(), node.input(1))) {
    // The length is the limit itself, which other shapes may be made of too.
    WHET_ASSIGN_OR_RETURN(const Shape limit, node.Integers(1));
    return PositivePart(node.builder(), limit[0]);
  }
  const std::optional<Extent> limit = WholeValue(known.limit);
  if (!start || !limit || !step || !step->is_constant()) return ComputedRangeLength(node, known);
  const int64_t sign = step->constant_term() > 0 ? 1 : -1;
  return PositivePart(node.builder(), CeilDiv((*limit - *start) * sign, *step * sign));
}

absl::Status ImportRange(Node& node) {
  node.Ignore("stash_type");
  if (!std::ranges::all_of(node.inputs(), IsSingle)) return BadInput("its inputs must be scalars");
  const Progression known{DerivedScalar(node, 0), DerivedScalar(node, 1), DerivedScalar(node, 2)};
  WHET_ASSIGN_OR_RETURN(const Extent length, RangeLength(node, known));
  const Type type = node.input(0).type;
  return node.Result(type, {length}, [&](const Indices& at) {
    const std::optional<Extent> start = WholeValue(known.start);
    const std::optional<Extent> step = WholeValue(known.step);
    if (!IsFloat(type) && start && step) return Number(type, *start + at[0] * *step);
    const Type wide = Computed(type);
    return Cast(wide, known.start.value_or(Load(node.input(0), {}))) +
           Number(wide, at[0]) * Cast(wide, known.step.value_or(Load(node.input(2), {})));
  });
}

absl::Status ImportShape(Node& node) {
  const Shape& shape = node.input(0).shape;
  const int64_t rank = std::ssize(shape);
  const auto position = [&](const char* name, int64_t fallback) {
    const int64_t axis = node.Int(name, fallback);
    return static_cast<int>(std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank));
  };
  const int start = position("start", 0);
  const Shape part = Part(shape, start, std::max(start, position("end", rank)));
  return node.Result(Type::kI64, {std::ssize(part)}, [&](const Indices& at) {
    Expr extent = Number(Type::kI64, part.back());
    for (int i = static_cast<int>(part.size()) - 2; i >= 0; --i) {
      extent = When({i - at[0]}, Number(Type::kI64, part[i]), extent);
    }
    return extent;
  });
}

absl::Status ImportSize(Node& node) {
  return node.Result(Type::kI64, {}, [&](const Indices&) {
    return Number(Type::kI64, ElementCount(node.input(0).shape));
  });
}

}  // namespace

std::vector<Operator> GeneratorOperators() {
  return {
      {"Constant", "", ImportConstant}, {"ConstantOfShape", "i", ImportConstantOfShape},
      {"Range", "NNN", ImportRange},    {"Shape", "a", ImportShape},
      {"Size", "a", ImportSize},
  };
}

}  // namespace whet::importer
