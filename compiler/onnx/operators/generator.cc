// Operators that make a tensor from attributes and shapes rather than from other tensors' elements.
#include <algorithm>
#include <cmath>

#include "compiler/onnx/fold.h"
#include "compiler/onnx/operators/operators.h"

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
  return BadInput("its value must be numbers; strings and sparse tensors are not supported");
}

absl::Status ImportConstantOfShape(Node& node) {
  WHET_ASSIGN_OR_RETURN(const Shape shape, node.Extents(0));
  WHET_ASSIGN_OR_RETURN(const Array value,
                        node.Find<StoredTensor>("value").value_or(Array(Type::kF32, {1})));
  if (value.size() != 1) return BadInput("its value must have one element");
  const Type type = value.type();
  return node.Result(type, shape, [&](const Indices&) {
    return IsFloat(type) ? Literal(type, value.GetReal(0))
                         : IntegerLiteral(type, value.GetInteger(0));
  });
}

absl::StatusOr<Extent> RangeLength(const Node& node, const std::vector<Expr>& given) {
  const Expr& delta = given[2];
  if (delta->op != Op::kLiteral || IsLiteral(delta, 0)) {
    return BadInput("the step must be a constant other than 0");
  }
  if (IsFloat(delta->type) && given[0]->op == Op::kLiteral && given[1]->op == Op::kLiteral) {
    const double length = std::ceil((given[1]->real - given[0]->real) / delta->real);
    return Extent(std::max<int64_t>(Literal(Type::kI64, length)->integer, 0));
  }
  const std::optional<Extent> start = AsExtent(given[0]);
  const std::optional<Extent> limit = AsExtent(given[1]);
  const std::optional<Extent> step = AsExtent(delta);
  if (!start || !limit || !step) {
    return BadInput("a range that depends on a dimension must be of whole numbers");
  }
  if (start->overflowed() || limit->overflowed()) return BadInput("the range is too large");
  const int64_t sign = step->constant_term() > 0 ? 1 : -1;
  return Greatest(CeilDiv((*limit - *start) * sign, *step * sign), 0, node.ranges());
}

absl::Status ImportRange(Node& node) {
  node.Ignore("stash_type");
  std::vector<Expr> given;
  for (int position = 0; position < 3; ++position) {
    WHET_ASSIGN_OR_RETURN(const std::vector<Expr> elements, node.Known(position));
    if (elements.size() != 1) return BadInput("its inputs must be scalars");
    given.push_back(elements[0]);
  }
  WHET_ASSIGN_OR_RETURN(const Extent length, RangeLength(node, given));
  const Type type = node.input(0).type;
  return node.Result(type, {length}, [&](const Indices& at) {
    const std::optional<Extent> start = AsExtent(given[0]);
    const std::optional<Extent> step = AsExtent(given[2]);
    if (!IsFloat(type) && start && step) return Number(type, *start + at[0] * *step);
    const Type wide = Computed(type);
    return Cast(wide, given[0]) + Number(wide, at[0]) * Cast(wide, given[2]);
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
