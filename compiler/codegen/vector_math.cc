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
// Adding this rounds to an integer, which is left in the lowest bits.
constexpr double kIntegerRounder = 0x1.8p23;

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

// These three keep NaN.
Value* AtLeast(Builder& b, Value* x, double lowest) {
  return b.CreateSelect(b.CreateFCmpOLT(x, Real(x, lowest)), Real(x, lowest), x);
}

Value* AtMost(Builder& b, Value* x, double highest) {
  return b.CreateSelect(b.CreateFCmpOLT(Real(x, highest), x), Real(x, highest), x);
}

Value* Clamp(Builder& b, Value* x, double lowest, double highest) {
  return AtMost(b, AtLeast(b, x, lowest), highest);
}

// x P(x^2) / Q(x^2) up to `limit`. From there on the quotient stays, and x takes the product
// past 1.
Value* OddSigmoid(Builder& b, Value* x, double limit, Coefficients p, Coefficients q) {
  Value* square = AtMost(b, b.CreateFMul(x, x), limit * limit);
  Value* numerator = b.CreateFMul(x, Polynomial(b, square, p));
  return Clamp(b, b.CreateFDiv(numerator, Polynomial(b, square, q)), -1, 1);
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
  constexpr double kRounder = kIntegerRounder + 126;  // Leaves the exponent field of 2^(n - 1).
  Value* shifted = Fma(b, x, Real(x, std::numbers::log2e), Real(x, kRounder));
  Value* bits = b.CreateBitCast(shifted, x->getType()->getWithNewType(b.getInt32Ty()));
  return {b.CreateFSub(shifted, Real(x, kRounder)),
          b.CreateBitCast(b.CreateShl(bits, 23), x->getType())};
}

// x - n ln 2.
Value* LessLn2Times(Builder& b, Value* x, Value* n) {
  return Fma(b, n, Real(x, -kLn2Low), Fma(b, n, Real(x, -kLn2High), x));
}

// The same in one step. ln 2 is so near to a float that this is off by 2.5e-7 at most.
Value* LessRoundedLn2Times(Builder& b, Value* x, Value* n) {
  return Fma(b, n, Real(x, -std::numbers::ln2), x);
}

// 2 e^r, for r within ln 2 / 2 of 0.
constexpr Coefficients kTwiceExp = {2,
                                    2 * 9.999997070e-1,
                                    2 * 4.999914926e-1,
                                    2 * 1.666763650e-1,
                                    2 * 4.189796619e-2,
                                    2 * 8.290308279e-3};

Value* JoinExponent(Builder& b, const ExponentSplit& split, Value* r) {
  return b.CreateFMul(Polynomial(b, r, kTwiceExp), split.half_power);
}

Value* BitsOf(Builder& b, Value* x) {
  return b.CreateBitCast(x, x->getType()->getWithNewType(b.getInt32Ty()));
}

Value* SignBitOf(Builder& b, Value* x) { return b.CreateAnd(BitsOf(b, x), 0x80000000); }

Value* FlipSign(Builder& b, Value* x, Value* sign_bit) {
  return b.CreateBitCast(b.CreateXor(BitsOf(b, x), sign_bit), x->getType());
}

// sin(a - n pi), negated if the integer in the lowest bits of `rounded` is odd. The three parts of
// pi keep the remainder accurate beside every zero up to kLargestAngle.
Value* SineOfRemainder(Builder& b, Value* a, Value* n, Value* rounded) {
  Value* r = a;
  for (const double part : {0x1.921fb6p+1, -0x1.777a5cp-24, -0x1.ee59dap-49}) {
    r = Fma(b, n, Real(a, -part), r);
  }
  Value* ratio = Polynomial(b, b.CreateFMul(r, r),
                            {1, -1.666665750e-1, 8.333010841e-3, -1.980540186e-4, 2.596264668e-6});
  // Rounding can take it just past 1, of which there is no arcsine.
  Value* sine = Clamp(b, b.CreateFMul(r, ratio), -1, 1);
  return FlipSign(b, sine, b.CreateShl(BitsOf(b, rounded), 31));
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
  return JoinExponent(b, split, LessRoundedLn2Times(b, clamped, split.n));
}

FallingExp::FallingExp(Builder& b, Value* factor) {
  for (const double c : std::views::reverse(kTwiceExp)) {
    coefficients_.push_back(b.CreateFMul(factor, Real(factor, c)));
  }
}

Value* FallingExp::Emit(Builder& b, Value* x) const {
  Value* clamped = AtLeast(b, x, kLowestExponent);
  const ExponentSplit split = SplitExponent(b, clamped);
  Value* r = LessRoundedLn2Times(b, clamped, split.n);
  Value* sum = nullptr;
  for (Value* c : coefficients_) sum = sum == nullptr ? c : Fma(b, sum, r, c);
  return b.CreateFMul(sum, split.half_power);
}

// With x = r - n ln 2, e^-x is 2^n (c - r) / (c + r) for c = r coth(r / 2). That takes far fewer
// terms than e^-r does, and its division merges with the sigmoid's own.
Value* EmitSigmoid(Builder& b, Value* x) {
  constexpr double kRoundsToOne = 30;
  constexpr double kRounder = kIntegerRounder + 127;  // Leaves the exponent field of 2^n.
  Value* clamped = Clamp(b, x, -kHighestExponent, kRoundsToOne);
  Value* shifted = Fma(b, clamped, Real(x, -std::numbers::log2e), Real(x, kRounder));
  Value* power = b.CreateBitCast(b.CreateShl(BitsOf(b, shifted), 23), x->getType());
  Value* n = b.CreateFSub(shifted, Real(x, kRounder));
  Value* r = Fma(b, n, Real(x, std::numbers::ln2), clamped);
  Value* c = Polynomial(b, b.CreateFMul(r, r), {2, 1.666661770e-1, -2.765984532e-3});
  Value* numerator = b.CreateFAdd(c, r);
  return b.CreateFDiv(numerator, Fma(b, power, b.CreateFSub(c, r), numerator));
}

Value* EmitSin(Builder& b, Value* x) {
  Value* a = b.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, x);
  Value* rounded = Fma(b, a, Real(x, std::numbers::inv_pi), Real(x, kIntegerRounder));
  Value* n = b.CreateFSub(rounded, Real(x, kIntegerRounder));
  return FlipSign(b, SineOfRemainder(b, a, n, rounded), SignBitOf(b, x));
}

// cos a is sin(a - (k - 1/2) pi) for an even k. The polynomial may miss 1, where a is near 0.
Value* EmitCos(Builder& b, Value* x) {
  constexpr double kRoundsToOne = 0x1p-12;
  Value* a = b.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, x);
  Value* turns = Fma(b, a, Real(x, std::numbers::inv_pi), Real(x, 0.5));
  Value* rounded = b.CreateFAdd(turns, Real(x, kIntegerRounder));
  Value* n = b.CreateFSub(b.CreateFSub(rounded, Real(x, kIntegerRounder)), Real(x, 0.5));
  return b.CreateSelect(b.CreateFCmpOLT(a, Real(x, kRoundsToOne)), Real(x, 1),
                        SineOfRemainder(b, a, n, rounded));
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

// e^(-a^2) P(a) / Q(a) for a = |x|, and 2 less that for a negative x. In this order it holds three
// registers at a time.
Value* EmitErfc(Builder& b, Value* x) {
  Value* a =
      AtMost(b, b.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, x), std::sqrt(-kLowestExponent));
  Value* p = Polynomial(b, a, {1, 9.584403286e-1, 4.281727804e-1, 8.049004202e-2, 1.973881045e-6});
  Value* q = Polynomial(b, a, {1, 2.086812829, 1.782988173, 7.572970362e-1, 1.427805217e-1});
  Value* ratio = b.CreateFDiv(p, q);
  Value* negated = b.CreateFNeg(a);
  const ExponentSplit split = SplitExponent(b, b.CreateFMul(negated, a));
  // The sign is applied to the bits, which takes no turn of the multipliers.
  Value* factor = b.CreateFMul(FlipSign(b, split.half_power, SignBitOf(b, x)), ratio);
  // The square goes into the remainder unrounded: its last bit would cost the result six.
  Value* r = Fma(b, negated, a, b.CreateFMul(split.n, Real(x, -kLn2High)));
  Value* series = Polynomial(b, Fma(b, split.n, Real(x, -kLn2Low), r), kTwiceExp);
  Value* two_or_zero = b.CreateBitCast(b.CreateLShr(SignBitOf(b, x), 1), x->getType());
  return Fma(b, series, factor, two_or_zero);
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
