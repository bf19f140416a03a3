// F(4, 3) on integers, for convolutions on bytes. Its outputs are 30 times the true ones, exactly.
//
// The usual points, 0, 1, -1, 2, -2 and infinity, leave a factor of 24 in each dimension, and its
// powers of two would cost an i32 six of its bits. With -1/2 in place of -2 they cost two, as those
// of F(2, 3) do, and the odd part of the factor has an inverse modulo 2^32. In two dimensions the
// transformed bytes still fit i16: values reach 98 * 255, and weights 225 * 128.
#pragma once

#include <vector>

#include "compiler/ir/expr.h"

namespace whet::integer_filter {

inline constexpr int kScale = 30;

// As those of MinimalFilter. They take any type that holds their results, or that wraps.
std::vector<Expr> Input(const std::vector<Expr>& window);
std::vector<Expr> Weights(const std::vector<Expr>& taps);
std::vector<Expr> Output(const std::vector<Expr>& products);

// The x for which the i32 `multiple` is x * divisor, wrapped. Requires that x times the divisor's
// power of two fits.
Expr DivideExactly(const Expr& multiple, int divisor);

}  // namespace whet::integer_filter
