// The reference evaluator's one fast path: a sum of products, computed as a matrix product.
//
// The two factors may be any expressions. The interpreter writes each out as a matrix, which costs
// (M + N) * K slow steps and leaves M * N * K quick ones, so layouts, padding and casts need no
// code here. It does not pay where one side is a single row, as in a depthwise convolution.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "compiler/ir/array.h"
#include "compiler/ir/expr.h"
#include "compiler/ir/reference/interpreter.h"

namespace whet::reference {

// result[axes] = sum(depth, left[batch, rows, depth] * right[batch, columns, depth]).
struct Contraction {
  std::vector<Var> axes;  // Those of batch, rows and columns, in the result's order.
  std::vector<Var> batch;
  std::vector<Var> rows;
  std::vector<Var> columns;  // No more points than the rows have.
  std::vector<Var> depth;
  Expr left;
  Expr right;
};

// Empty unless `expr`, whose free variables are `axes`, is a contraction that this path speeds up.
std::optional<Contraction> MatchContraction(std::vector<Var> axes, Expr expr,
                                            const Environment& environment);

// `left` runs over the points of batch, rows and depth, and `right` over batch, columns and depth.
// Floats are summed in double. With `rounding`, a result that is not exact is given its errors.
absl::Status Contract(const Contraction& contraction, const Sizes& sizes,
                      const std::optional<Rounding>& rounding, Interpreter& left,
                      Interpreter& right, BoundedArray& result);

}  // namespace whet::reference
