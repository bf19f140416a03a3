#include "compiler/ir/type.h"

#include <gtest/gtest.h>

#include <cmath>

#include "compiler/ir/expr.h"
#include "compiler/ir/reference/error_bounds.h"
#include "compiler/ir/text/text.h"
#include "tests/status_matchers.h"

namespace whet {
namespace {

TEST(Bfloat, KeepsEveryNumberThatItCanHold) {
  for (int bits = 0; bits <= UINT16_MAX; ++bits) {
    const float value = BfloatToFloat(bits);
    if (!std::isnan(value)) ASSERT_EQ(BfloatFromDouble(value), bits);
  }
}

TEST(Bfloat, RoundsOnceToTheNearestEven) {
  EXPECT_EQ(RoundReal(Type::kBF16, 1 + 0x1p-8), 1);
  EXPECT_EQ(RoundReal(Type::kBF16, 1 + 0x1p-8 + 0x1p-40), 1 + 0x1p-7);
  EXPECT_EQ(RoundReal(Type::kBF16, 1 + 0x3p-8), 1 + 0x1p-6);
  EXPECT_EQ(RoundReal(Type::kBF16, 0x3p-134), 0x1p-132);
  EXPECT_EQ(RoundReal(Type::kBF16, -0x1.ffp127), -INFINITY);
  EXPECT_TRUE(std::isnan(RoundReal(Type::kBF16, NAN)));
}

TEST(U64, GoesAboveWhatAnI64Holds) {
  const Expr highest = Identity(Op::kMinOf, Type::kU64);
  EXPECT_EQ(static_cast<uint64_t>(highest->integer), UINT64_MAX);
  EXPECT_FALSE(IsLiteral(highest, -1));
  EXPECT_EQ(Cast(Type::kF32, highest)->real, 0x1p64);
  EXPECT_EQ(Cast(Type::kF64, Literal(Type::kU64, 1e19))->real, 1e19);
  EXPECT_EQ(Literal(Type::kU64, -3)->integer, 0);
}

TEST(U64, IsWrittenAsTheNumberThatItIs) {
  const auto parse = [](const char* number) {
    return ParseProgram(Cat("input X: u64 output Y: u64 = X + ", number));
  };
  EXPECT_THAT(ToString(ValueOf(parse("18446744073709551615"))),
              testing::HasSubstr("+ 18446744073709551615"));
  EXPECT_THAT(parse("18446744073709551616"), FailsWith("does not fit in u64"));
  EXPECT_THAT(parse("-1"), FailsWith("does not fit in u64"));
}

TEST(ErrorBounds, AllowAnythingAtAPoleOfTheTangentAndFromUncertainBits) {
  const Program program = ValueOf(ParseProgram(R"(
    input X: f32[2]
    output Tangent[i]: f32[2] = tan(X[i] * 0.7853982)
    output Bits[i]: i32[2] = bit_xor(i32(X[i] * 7.9999999 / 3 * 3), 7))"));
  Array x(Type::kF32, {2});
  x.SetReal(0, 0.3);
  x.SetReal(1, 2);
  const BoundedOutputs bounded = ValueOf(EvaluateWithErrors(program, {{"X", x}}));
  EXPECT_LT(bounded.errors.at("Tangent").GetReal(0), 1e-5);
  EXPECT_EQ(bounded.errors.at("Tangent").GetReal(1), INFINITY);
  EXPECT_EQ(bounded.errors.at("Bits").GetReal(0), 0);
  EXPECT_EQ(bounded.errors.at("Bits").GetReal(1), INFINITY);
}

}  // namespace
}  // namespace whet
