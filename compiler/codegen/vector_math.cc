// The coefficients minimise the largest relative error; they were fitted by Lawson's reweighted
// least squares.
#include "compiler/codegen/vector_math.h"

#include <cmath>
#include <limits>
#include <numbers>
#include <ranges>

namespace whet {
namespace {

using Coefficients = std::initializer_list<double>;  // The constant first.

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// ln 2 in two parts. The first has so few bits that its multiples are exact.
constexpr double kLn2High = 0.693359375;
constexpr double kLn2Low = std::numbers::ln2 - kLn2High;

Value* Real(Value* like, double value) { return llvm::ConstantFP::get(like->getType(), value); }

Value* Fma(Builder& b, Value* x, Value* y, Value* z) {
  return b.CreateIntrinsic(llvm::Intrinsic::fma, x->getType(), {x, y, z});
}

Value* Polynomial(Builder& b, Value* x, Coefficients coefficients) {
  Value* sum = nullptr;
  for (const double c : std::views::reverse(coefficients)) {
    sum = sum == nullptr ? Real(x, c) : Fma(b, sum, x, Real(x, c));
  }
  return sum;
}

// Keeps NaN.
Value* Clamp(Builder& b, Value* x, double lowest, double highest) {
  x = b.CreateSelect(b.CreateFCmpOLT(x, Real(x, lowest)), Real(x, lowest), x);
  return b.CreateSelect(b.CreateFCmpOLT(Real(x, highest), x), Real(x, highest), x);
}

// x P(x^2) / Q(x^2) up to `limit`, and exactly 1 or -1 from there on.
Value* OddSigmoid(Builder& b, Value* x, double limit, Coefficients p, Coefficients q) {
  Value* square = b.CreateFMul(x, x);
  Value* numerator = b.CreateFMul(x, Polynomial(b, square, p));
  Value* ratio = b.CreateFDiv(numerator, Polynomial(b, square, q));
  Value* saturated = b.CreateFCmpOGT(square, Real(x, limit * limit));
  return Clamp(b, b.CreateSelect(saturated, x, ratio), -1, 1);
}

// e^x is `half_power` * 2 e^r, for x = n ln 2 + r. Taking 2^(n - 1) lets n reach 128.
struct ExponentSplit {
  Value* n;
  Value* half_power;
};

// Here n is -126, which leaves the exponent field of 2^(n - 1), and so the power, 0.
constexpr double kLowestExponent = -87.3;
constexpr double kHighestExponent = 89;

// Requires `x` to lie between those two, or to be NaN.
ExponentSplit SplitExponent(Builder& b, Value* x) {
  // Adding this rounds to an integer, and leaves the exponent field of 2^(n - 1) in the lowest
  // bits.
  constexpr double kRounder = 0x1.8p23 + 126;
  Value* shifted = Fma(b, x, Real(x, std::numbers::log2e), Real(x, kRounder));
  Value* bits = b.CreateBitCast(shifted, x->getType()->getWithNewType(b.getInt32Ty()));
  return {b.CreateFSub(shifted, Real(x, kRounder)),
          b.CreateBitCast(b.CreateShl(bits, 23), x->getType())};
}

// x - n ln 2.
Value* LessLn2Times(Builder& b, Value* x, Value* n) {
  return Fma(b, n, Real(x, -kLn2Low), Fma(b, n, Real(x, -kLn2High), x));
}

Value* JoinExponent(Builder& b, const ExponentSplit& split, Value* r) {
  Value* twice = Polynomial(b, r,
                            {2, 2 * 9.999997070e-1, 2 * 4.999914926e-1, 2 * 1.666763650e-1,
                             2 * 4.189796619e-2, 2 * 8.290308279e-3});
  return b.CreateFMul(twice, split.half_power);
}

// x = 2^n m with m near 1, and ln m = 2 atanh((m - 1) / (m + 1)). `less_one` is x - 1 from before
// x was rounded, or null.
Value* Logarithm(Builder& b, Value* x, Value* less_one) {
  llvm::Type* integer = x->getType()->getWithNewType(b.getInt32Ty());
  // A sum with 1 is never subnormal.
  const bool from_sum = less_one != nullptr;
  Value* subnormal = b.CreateFCmpOLT(x, Real(x, 0x1p-126));
  Value* normal = from_sum ? x : b.CreateSelect(subnormal, b.CreateFMul(x, Real(x, 0x1p24)), x);
  Value* bits = b.CreateBitCast(normal, integer);
  Value* least_m = b.CreateBitCast(Real(x, std::numbers::sqrt2 / 2), integer);
  Value* exponent = b.CreateAShr(b.CreateSub(bits, least_m), 23);
  Value* m = b.CreateBitCast(b.CreateSub(bits, b.CreateShl(exponent, 23)), x->getType());
  Value* n = b.CreateSIToFP(exponent, x->getType());
  Value* above = b.CreateFSub(m, Real(x, 1));
  if (from_sum) {
    above = b.CreateSelect(b.CreateIsNull(exponent), less_one, above);
  } else {
    n = b.CreateSelect(subnormal, b.CreateFSub(n, Real(x, 24)), n);
  }
  Value* s = b.CreateFDiv(above, b.CreateFAdd(m, Real(x, 1)));
  Value* series = Polynomial(b, b.CreateFMul(s, s), {2, 2.0 / 3, 2.0 / 5, 2.0 / 7, 2.0 / 9});
  Value* low = b.CreateFMul(n, Real(x, kLn2Low));
  Value* result = Fma(b, n, Real(x, kLn2High), Fma(b, s, series, low));
  result = b.CreateSelect(b.CreateFCmpOEQ(x, Real(x, kInfinity)), x, result);
  result = b.CreateSelect(b.CreateFCmpOEQ(x, Real(x, 0)), Real(x, -kInfinity), result);
  return b.CreateSelect(b.CreateFCmpULT(x, Real(x, 0)), llvm::ConstantFP::getNaN(x->getType()),
                        result);
}

}  // namespace

Value* EmitExp(Builder& b, Value* x) {
  Value* clamped = Clamp(b, x, kLowestExponent, kHighestExponent);
  const ExponentSplit split = SplitExponent(b, clamped);
  return JoinExponent(b, split, LessLn2Times(b, clamped, split.n));
}

// 2^n (e^r - 1) + (2^n - 1), whose second part is 0 near x = 0. The series is Taylor's.
Value* EmitExpm1(Builder& b, Value* x) {
  constexpr double kRoundsToMinusOne = -20;
  Value* clamped = Clamp(b, x, kRoundsToMinusOne, kHighestExponent);
  const auto [n, half_power] = SplitExponent(b, clamped);
  Value* r = LessLn2Times(b, clamped, n);
  Value* series =
      Polynomial(b, r, {1, 1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120, 1.0 / 720, 1.0 / 5040});
  Value* half = Fma(b, half_power, b.CreateFMul(r, series), b.CreateFSub(half_power, Real(x, 0.5)));
  return b.CreateFAdd(half, half);
}

Value* EmitLog(Builder& b, Value* x) { return Logarithm(b, x, nullptr); }

Value* EmitLog1p(Builder& b, Value* x) { return Logarithm(b, b.CreateFAdd(x, Real(x, 1)), x); }

// e^(-a^2) P(a) / Q(a) for a = |x|, and 2 less that for a negative x.
Value* EmitErfc(Builder& b, Value* x) {
  Value* limit = Real(x, std::sqrt(-kLowestExponent));
  Value* a = b.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, x);
  a = b.CreateSelect(b.CreateFCmpOLT(limit, a), limit, a);
  Value* negated = b.CreateFNeg(a);
  const ExponentSplit split = SplitExponent(b, b.CreateFMul(negated, a));
  // The square goes into the remainder unrounded: its last bit would cost the result six.
  Value* r = Fma(b, negated, a, b.CreateFMul(split.n, Real(x, -kLn2High)));
  r = Fma(b, split.n, Real(x, -kLn2Low), r);
  Value* ratio = b.CreateFDiv(
      Polynomial(b, a, {1, 9.584403286e-1, 4.281727804e-1, 8.049004202e-2, 1.973881045e-6}),
      Polynomial(b, a, {1, 2.086812829, 1.782988173, 7.572970362e-1, 1.427805217e-1}));
  Value* tail = b.CreateFMul(JoinExponent(b, split, r), ratio);
  return b.CreateSelect(b.CreateFCmpOLT(x, Real(x, 0)), b.CreateFSub(Real(x, 2), tail), tail);
}

Value* EmitTanh(Builder& b, Value* x) {
  return OddSigmoid(b, x, 8.7, {1, 1.340046860e-1, 3.518746338e-3, 2.099387147e-5, 1.389768510e-8},
                    {1, 4.673378883e-1, 2.596490266e-2, 3.323651801e-4, 7.996549435e-7});
}

// z P(z^2) for z = |x| up to 1. Above that, atan |x| is pi / 2 - atan(1 / |x|).
Value* EmitAtan(Builder& b, Value* x) {
  Value* a = b.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, x);
  Value* large = b.CreateFCmpOGT(a, Real(x, 1));
  Value* z = b.CreateSelect(large, b.CreateFDiv(Real(x, 1), a), a);
  Value* angle = b.CreateFMul(
      z, Polynomial(b, b.CreateFMul(z, z),
                    {1, -3.333239159e-1, 1.997421386e-1, -1.404132609e-1, 9.968467658e-2,
                     -6.020304218e-2, 2.473399397e-2, -4.822512997e-3}));
  angle = b.CreateSelect(large, b.CreateFSub(Real(x, std::numbers::pi / 2), angle), angle);
  return b.CreateBinaryIntrinsic(llvm::Intrinsic::copysign, angle, x);
}

Value* EmitErf(Builder& b, Value* x) {
  return OddSigmoid(
      b, x, 3.9, {1.128378870, 3.104531494e-1, 6.692647256e-2, 8.396960309e-3, 3.002292670e-4},
      {1, 6.084570672e-1, 1.621722241e-1, 2.438265570e-2, 2.115672392e-3, 1.756616914e-5});
}

}  // namespace whet
