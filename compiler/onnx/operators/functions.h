// Functions of one element, written with the operations of expr.h. None overflows or cancels where
// its true value is finite; docs/operators.md gives their errors.
#pragma once

#include <optional>

#include "compiler/onnx/builder.h"

namespace whet::importer {

// These take any number.
Expr IsBelowZero(const Expr& x);
Expr IsAboveZero(const Expr& x);
Expr ReluOf(const Expr& x);
Expr SignOf(const Expr& x);

// These take an f32 or an f64.
Expr ReciprocalOf(const Expr& x);
Expr SigmoidOf(const Expr& x);
Expr SoftplusOf(const Expr& x);
Expr SoftsignOf(const Expr& x);
Expr MishOf(const Expr& x);
// slope * x + offset, kept between 0 and 1.
Expr RampOf(const Expr& x, double slope, double offset);
Expr HardSwishOf(const Expr& x);
Expr AsinOf(const Expr& x);
Expr AcosOf(const Expr& x);
Expr SinhOf(const Expr& x);
Expr CoshOf(const Expr& x);
Expr AsinhOf(const Expr& x);
Expr AcoshOf(const Expr& x);
Expr AtanhOf(const Expr& x);

// Whether `x` is +0, positive or NaN, as far as the last few operations that made it show.
bool IsUnsigned(const Builder& builder, const Expr& x);
// The power, if `exponent` is a literal that needs no logarithm. A root takes fewer operations if
// IsUnsigned holds for `x`.
std::optional<Expr> SimplePower(const Expr& x, const Expr& exponent, bool unsigned_base);
// Of an integer `base` and an i64 `exponent`.
Expr IntegerPower(const Expr& base, const Expr& exponent);

}  // namespace whet::importer
