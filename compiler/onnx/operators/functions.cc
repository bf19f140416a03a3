#include "compiler/onnx/operators/functions.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace whet::importer {
namespace {

// log(1 + `argument`), for asinh and acosh of `x`. The argument holds the square of x. Long before
// that overflows, both functions are log(2 x) to the last bit of an f64.
Expr InverseHyperbolic(const Expr& x, const Expr& argument) {
  const Expr large = Binary(Op::kLt, Like(x, 0x1p30), x);
  return Unary(Op::kLog1p, Select(large, x - Like(x, 1), argument)) +
         Select(large, Like(x, std::numbers::ln2), Like(x, 0));
}

// pow(x, 0.5), which unlike a square root is +0 at -0, and infinite at both infinities.
Expr HalfPower(const Expr& x, bool unsigned_base) {
  if (unsigned_base) return Unary(Op::kSqrt, x);
  const Expr base = Select(Binary(Op::kEq, x, Like(x, -INFINITY)), Like(x, INFINITY), x);
  return Unary(Op::kAbs, Unary(Op::kSqrt, base));
}

bool IsSameElement(const Expr& a, const Expr& b) {
  if (a.get() == b.get()) return true;
  if (a->op != b->op || a->type != b->type) return false;
  if (a->op == Op::kCast) return IsSameElement(a->operands[0], b->operands[0]);
  return a->op == Op::kRead && a->tensor == b->tensor && a->indices == b->indices;
}

// Gives up after `steps_left` nodes.
bool LooksUnsigned(const Builder& builder, const Expr& expr, int& steps_left) {
  if (--steps_left < 0) return false;
  const auto holds = [&](const Expr& part) { return LooksUnsigned(builder, part, steps_left); };
  const std::vector<Expr>& parts = expr->operands;
  switch (expr->op) {
    case Op::kLiteral:
      return !std::signbit(Cast(Type::kF64, expr)->real);
    case Op::kIndex:
      return ProveNonNegative(expr->indices[0], builder.ranges());
    case Op::kRead: {
      const Tensor& tensor = expr->tensor;
      const std::optional<Expr> known = builder.KnownSingle(tensor);
      if (known && !builder.facts(tensor).learned) return holds(*known);
      const Stage* producer = builder.Producer(tensor);
      return producer != nullptr && holds(producer->body);
    }
    case Op::kAbs:
    case Op::kExp:
      return IsFloat(expr->type);
    case Op::kMul:
      if (IsFloat(expr->type) && IsSameElement(parts[0], parts[1])) return true;
      [[fallthrough]];
    case Op::kAdd:
    case Op::kDiv:
    case Op::kSum:
    case Op::kSqrt:
    case Op::kCast:
    case Op::kWhen:
      return IsFloat(expr->type) && std::ranges::all_of(parts, holds);
    default:
      return false;
  }
}

}  // namespace

Expr IsBelowZero(const Expr& x) { return Binary(Op::kLt, x, Like(x, 0)); }
Expr IsAboveZero(const Expr& x) { return Binary(Op::kLt, Like(x, 0), x); }
Expr ReluOf(const Expr& x) { return Binary(Op::kMax, x, Like(x, 0)); }

Expr SignOf(const Expr& x) {
  return Select(IsAboveZero(x), Like(x, 1), Select(IsBelowZero(x), Like(x, -1), x));
}

Expr ReciprocalOf(const Expr& x) { return Like(x, 1) / x; }

Expr SigmoidOf(const Expr& x) {
  return ReciprocalOf(Like(x, 1) + Unary(Op::kExp, Unary(Op::kNeg, x)));
}

Expr SoftplusOf(const Expr& x) {
  const Expr small = Unary(Op::kExp, Unary(Op::kNeg, Unary(Op::kAbs, x)));
  return ReluOf(x) + Unary(Op::kLog1p, small);
}

Expr SoftsignOf(const Expr& x) { return x / (Unary(Op::kAbs, x) + Like(x, 1)); }

// With n = e^x (e^x + 2), tanh(softplus(x)) is n / (n + 2). From x = 20 on that rounds to 1.
Expr MishOf(const Expr& x) {
  const Expr power = Unary(Op::kExp, Binary(Op::kMin, x, Like(x, 20)));
  const Expr n = power * (power + Like(x, 2));
  return x * (n / (n + Like(x, 2)));
}

Expr RampOf(const Expr& x, double slope, double offset) {
  return Binary(Op::kMin, ReluOf(x * Like(x, slope) + Like(x, offset)), Like(x, 1));
}

Expr HardSwishOf(const Expr& x) { return x * RampOf(x, 1.0 / 6, 0.5); }

Expr AsinOf(const Expr& x) {
  const Expr one = Like(x, 1);
  return Unary(Op::kAtan, x / Unary(Op::kSqrt, (one - x) * (one + x)));
}

// The tangent of half the angle has one sign, so no quadrant has to be chosen.
Expr AcosOf(const Expr& x) {
  const Expr one = Like(x, 1);
  return Unary(Op::kAtan, Unary(Op::kSqrt, (one - x) / (one + x))) * Like(x, 2);
}

// 2 sinh(x / 2) cosh(x / 2), since e^x overflows before sinh(x) does.
Expr SinhOf(const Expr& x) {
  const Expr half = Like(x, 0.5);
  const Expr rising = Unary(Op::kExpm1, x * half);
  const Expr falling = Unary(Op::kExpm1, x * Like(x, -0.5));
  return (rising - falling) * ((rising + falling) * half + Like(x, 1));
}

Expr CoshOf(const Expr& x) {
  const Expr half = Like(x, 0.5);
  const Expr root = Unary(Op::kExp, Unary(Op::kAbs, x) * half);
  const Expr rising = root * half * root;
  return rising + Like(x, 0.25) / rising;
}

Expr AsinhOf(const Expr& x) {
  const Expr one = Like(x, 1);
  const Expr size = Unary(Op::kAbs, x);
  const Expr square = x * x;
  const Expr value =
      InverseHyperbolic(size, size + square / (Unary(Op::kSqrt, square + one) + one));
  return Select(IsBelowZero(x), Unary(Op::kNeg, value), value);
}

// Two roots, since the product of their operands is positive again below -1.
Expr AcoshOf(const Expr& x) {
  const Expr excess = x - Like(x, 1);
  return InverseHyperbolic(x, excess + Unary(Op::kSqrt, excess) * Unary(Op::kSqrt, x + Like(x, 1)));
}

Expr AtanhOf(const Expr& x) {
  return (Unary(Op::kLog1p, x) - Unary(Op::kLog1p, Unary(Op::kNeg, x))) * Like(x, 0.5);
}

bool IsUnsigned(const Builder& builder, const Expr& x) {
  int steps_left = 64;
  return LooksUnsigned(builder, x, steps_left);
}

std::optional<Expr> SimplePower(const Expr& x, const Expr& exponent, bool unsigned_base) {
  if (IsLiteral(exponent, 1)) return x;
  if (IsLiteral(exponent, 2)) return x * x;
  if (IsLiteral(exponent, 3)) return x * x * x;
  if (!IsFloat(x->type)) return std::nullopt;
  if (IsLiteral(exponent, -1)) return ReciprocalOf(x);
  if (IsLiteral(exponent, 0.5)) return HalfPower(x, unsigned_base);
  if (IsLiteral(exponent, -0.5)) return ReciprocalOf(HalfPower(x, unsigned_base));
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
    const Expr set = IsAboveZero(Binary(Op::kRem, bits / Like(bits, bit), two));
    power = power * Select(set, square, Like(base, 1));
    square = square * square;
  }
  const Expr whole = Binary(Op::kEq, Unary(Op::kAbs, base), Like(base, 1));
  return Select(IsBelowZero(exponent), Select(whole, power, Like(base, 0)), power);
}

}  // namespace whet::importer
