// Recognises a contraction: the sum of products in a matrix product, a convolution or attention.
// Graph passes, implementations, dot products and library patterns all start from this, and each
// adds only what it requires of the factors.
#pragma once

#include "compiler/ir/expr.h"

namespace whet {

inline const Expr& Uncast(const Expr& factor) {
  return factor->op == Op::kCast ? factor->operands[0] : factor;
}

// The x of `when(..., x, fill)`, if the fill is the same everywhere. Otherwise `factor` itself.
inline const Expr& Unpadded(const Expr& factor) {
  const bool padded = factor->op == Op::kWhen && FreeVars(factor->operands[1]).empty();
  return padded ? factor->operands[0] : factor;
}

// sum(...; data * weights), with the factors in either order. They keep their casts.
struct SumOfProducts {
  Expr data;
  Expr weights;
  // Whether just one factor could be the weights. If not, `weights` is the right one.
  bool weighted;

  // Whether the term is i32(data) * i32(weights), of these narrower types.
  bool Widens(Type data_type, Type weight_type) const {
    return data->type == Type::kI32 && Uncast(data)->type == data_type &&
           Uncast(weights)->type == weight_type;
  }
  bool on_bytes() const { return Widens(Type::kU8, Type::kI8); }
};

// `can_be_weights` tells the factors apart, usually by whether they are constant.
inline std::optional<SumOfProducts> AsSumOfProducts(
    const Expr& expr, const std::function<bool(const Expr&)>& can_be_weights) {
  if (!IsSumOfProducts(expr)) return std::nullopt;
  const std::vector<Expr>& factors = expr->operands[0]->operands;
  const bool left = can_be_weights(factors[0]);
  const bool right = can_be_weights(factors[1]);
  const int side = left && !right ? 0 : 1;
  return SumOfProducts{factors[1 - side], factors[side], left != right};
}

}  // namespace whet
