// As in NumPy and PyTorch, the maximum or minimum of values that include a NaN is NaN, and its
// position is that of the NaN.
#pragma once

#include "compiler/ir/expr.h"

namespace whet::importer {

inline Expr IsNan(const Expr& x) { return Unary(Op::kNot, Binary(Op::kEq, x, x)); }

// `position` if `value` is the one that the reduction `op` found as `best`, and otherwise `none`.
inline Expr PositionIfBest(Op op, const Expr& value, const Expr& best, const Expr& position,
                           const Expr& none) {
  if (IsFloat(value->type)) {
    return Select(Binary(Op::kOr, Binary(Op::kEq, value, best), IsNan(value)), position, none);
  }
  const Expr worse = TakesHighest(op) ? Binary(Op::kLt, value, best) : Binary(Op::kLt, best, value);
  return Select(worse, none, position);
}

}  // namespace whet::importer
