#include "compiler/ir/reference/evaluate.h"

#include <cmath>

#include "compiler/ir/reference/contraction.h"
#include "compiler/ir/text/text.h"
#include "tests/compiler/ir/random_programs.h"
#include "tests/status_matchers.h"

namespace whet {
namespace {

Array Vector(Type type, const std::vector<double>& values) {
  Array array(type, {std::ssize(values)});
  for (int64_t i = 0; i < array.size(); ++i) array.SetReal(i, values[i]);
  return array;
}

absl::StatusOr<Arrays> EvaluateText(const std::string& text, const Arrays& operands = {}) {
  return Evaluate(ValueOf(ParseProgram(text)), operands);
}

std::vector<double> ValuesOfY(const std::string& text, const Arrays& operands = {}) {
  const Array y = ValueOf(EvaluateText(text, operands)).at("Y");
  std::vector<double> values(y.size());
  for (int64_t i = 0; i < y.size(); ++i) values[i] = y.GetReal(i);
  return values;
}

double Scalar(const std::string& type, const std::string& body) {
  return ValuesOfY(Cat("output Y: ", type, " = ", body))[0];
}

TEST(EvaluateTest, IntegersWrapTruncateAndSaturate) {
  EXPECT_EQ(Scalar("i8", "i8(100) + 100"), -56);
  EXPECT_EQ(Scalar("u8", "sum(k < 3, u8(100))"), 44);
  EXPECT_EQ(Scalar("i32", "i32(-7) / 2"), -3);
  EXPECT_EQ(Scalar("i32", "i32(-7) % 2"), -1);
  EXPECT_EQ(Scalar("i32", "i32(7) / 0 + i32(7) % 0"), 0);
  EXPECT_EQ(Scalar("i64", "i64(-9223372036854775808) / -1"), -0x1p63);
  EXPECT_EQ(Scalar("i64", "i64(9007199254740993) - 9007199254740992"), 1);
  EXPECT_EQ(Scalar("u8", "u8(f32(200) * 2)"), 255);
  EXPECT_EQ(Scalar("i32", "i32(f32(0) / 0)"), 0);
}

TEST(EvaluateTest, FloatsRoundAtEachStepButSumInDouble) {
  EXPECT_EQ(Scalar("f32", "f32(16777216) + 1 + 1"), 16777216);
  EXPECT_EQ(Scalar("f32", "sum(k < 3, when(k == 0, 16777216, 1))"), 16777218);
  EXPECT_EQ(Scalar("f32", "round(2.5) + round(-0.5) + round(3.5)"), 6);
}

TEST(EvaluateTest, ReductionsPassOverNanAndHaveIdentities) {
  EXPECT_EQ(Scalar("f32", "max(k < 3, when(k == 1, 4, nan))"), 4);
  EXPECT_TRUE(std::isnan(Scalar("f32", "max(nan, 1)")));
  EXPECT_EQ(Scalar("f32", "max(k < 0, 1)"), -INFINITY);
  EXPECT_EQ(Scalar("i8", "min(k < 0, 1)"), 127);
  EXPECT_EQ(Scalar("f32", "prod(k < 0, 5)"), 1);
}

TEST(EvaluateTest, ALookupFailsOnlyWhereItIsEvaluated) {
  const std::string start = "input T: f32[2] input I: i32[3] output Y[i]: f32[3] = ";
  const Arrays operands = {{"T", Vector(Type::kF32, {5, 6})}, {"I", Vector(Type::kI32, {1, 0, 2})}};
  EXPECT_EQ(EvaluateText(start + "T[I[i]]", operands).status(),
            absl::OutOfRangeError("in Y: the index 2 is outside the range 0..1"));
  EXPECT_THAT(ValuesOfY(start + "when(i < 2, sum(k < 2, T[I[i]]), -1)", operands),
              testing::ElementsAre(12, 10, -1));
  EXPECT_THAT(ValuesOfY(start + "sum(k < 0, sum(j < 2, T[I[i]]))", operands),
              testing::ElementsAre(0, 0, 0));
}

TEST(EvaluateTest, NamesWhatIsWrongWithItsArguments) {
  const std::string text = "input X: f32[2] output Y[i]: f32[2] = X[i + 1]";
  EXPECT_THAT(EvaluateText(text), FailsWith("no value for X"));
  EXPECT_THAT(EvaluateText(text, {{"X", Vector(Type::kF64, {1})}}),
              FailsWith("X must be f32[2], not f64[1]"));
  EXPECT_THAT(EvaluateText(text, {{"X", Vector(Type::kF32, {1, 2})}}), FailsWith("leaves"));
  EXPECT_THAT(EvaluateText("output Y[i]: f32[N] = 0"), FailsWith("no size for the dimension N"));
  EXPECT_THAT(EvaluateText("output Y[i, j]: f64[100000000, 100000000] = 0"), FailsWith("memory"));
}

TEST(EvaluateTest, ContractionsTakeTheFastPathAndEqualNaiveLoops) {
  for (const char* text :
       {"input A: f32[53, 5] input B: f32[9, 5]"
        "output Y[m, n]: f32[53, 9] = sum(k < 5, A[m, k] * B[n, k])",
        "input A: f64[2, 270, 2] input B: f64[270, 2, 3]"
        "output Y[n, b, m]: f64[3, 2, 2] = sum(k < 270, A[b, k, m] * B[k, b, n])",
        "input X: f32[2, 7, 6] input W: f32[5, 2, 3, 3] output Y[h, o, w]: f32[4, 5, 3] ="
        "  sum(c < 2, sum(r < 3, s < 3, pad(X[c, 2 * h + r - 1, 2 * w + s - 2], 0) * W[o, c, r, "
        "s]))",
        "input X: f32[6, 7] input W: f32[12, 2]"
        "output Y[o, x]: f32[12, 7] = sum(c < 2, X[o / 4 * 2 + c, x] * W[o, c])",
        "input A: u8[7, 9] input B: i8[9, 17] output Y[m, n]: i32[7, 17] ="
        "  sum(k < 9, (i32(A[m, k]) - 3) * (i32(B[k, n]) * 99999999))",
        "input A: f32[4, 3] output Y[m, n]: f32[4, 4] ="
        "  sum(k < 3, (A[m, k] - max(j < 3, A[m, j])) * A[n, k])"}) {
    const Program program = ValueOf(ParseProgram(text));
    EXPECT_TRUE(reference::MatchContraction(program.stages[0].axes, program.stages[0].body, {}))
        << text;
    const Arrays operands = RandomSource(1).MakeOperands(program, {});
    EXPECT_TRUE(
        SameArrays(ValueOf(Evaluate(program, operands)), EvaluateNaively(program, operands, {})))
        << text;
  }
}

TEST(EvaluateTest, AContractionTooLargeForOnePanel) {
  constexpr int64_t kDepth = 270'000;
  const std::vector<double> y =
      ValuesOfY(Cat("output Y[m, n]: f64[10, 9] = sum(k < ", kDepth, ", f64(m + k) * f64(n + 1))"));
  for (int64_t i = 0; i < 90; ++i) {
    EXPECT_EQ(y[i], (i / 9 * kDepth + kDepth * (kDepth - 1) / 2) * (i % 9 + 1)) << i;
  }
}

TEST(EvaluateTest, PointsAreNumberedRightAcrossBatches) {
  const std::vector<double> y =
      ValuesOfY("output Y[a, b, c, d]: i32[3, 101, 1, 7] = a * 707 + b * 7 + c + d");
  for (size_t i = 0; i < y.size(); ++i) ASSERT_EQ(y[i], i);
}

TEST(EvaluateTest, RandomProgramsEqualNaiveLoops) {
  for (int seed = 0; seed < 600; ++seed) {
    RandomSource random(seed);
    const Program program = random.MakeProgram();
    const Sizes sizes = {{"N", random.Between(1, 3)}};
    const Arrays operands = random.MakeOperands(program, sizes);
    ASSERT_TRUE(SameArrays(ValueOf(Evaluate(program, operands, sizes)),
                           EvaluateNaively(program, operands, sizes)))
        << "seed " << seed << "\n"
        << ToString(program);
  }
}

}  // namespace
}  // namespace whet
