// Inputs that repeat must save the evaluator work, and change nothing that it gives.
#include "measure/judge/repeating_data.h"

#include <cstring>

#include "compiler/ir/reference/distinct.h"
#include "compiler/ir/reference/error_bounds.h"
#include "compiler/ir/text/text.h"
#include "measure/judge/hard_data.h"
#include "measure/judge/test_data.h"
#include "tests/status_matchers.h"

namespace whet {
namespace {

using ::testing::ElementsAre;

constexpr char kSeparable[] = R"(
  input X: f32[2, 37, 61, 16]
  const D: f32[16, 3, 3]
  const W: f32[20, 16]
  let S[n, y, x, c]: f32[2, 37, 61, 16] = sum(r < 3, s < 3, pad(X[n, y + r - 1, x + s - 1, c], 0) * D[c, r, s])
  output Y[n, y, x, c]: f32[2, 37, 61, 20] = max(sum(k < 16, S[n, y, x, k] * W[c, k]), 0))";

constexpr char kStridedPlanes[] = R"(
  input X: f32[1, 6, 121, 131]
  const W: f32[5, 6, 3, 3]
  output Y[n, c, y, x]: f32[1, 5, 60, 65] = sum(k < 6, r < 3, s < 3, X[n, k, 2 * y + r, 2 * x + s] * W[c, k, r, s]))";

constexpr char kHeads[] = R"(
  input Q: f32[2, 200, 8]
  input K: f32[2, 200, 8]
  let S[h, i, j]: f32[2, 200, 200] = exp(sum(d < 8, Q[h, i, d] * K[h, j, d]))
  let T[h, i]: f32[2, 200] = sum(j < 200, S[h, i, j])
  output Y[h, i, d]: f32[2, 200, 8] = sum(j < 200, S[h, i, j] * K[h, j, d]) / T[h, i])";

constexpr char kNumberedRows[] = R"(
  input X: f32[4200, 16]
  const B: f32[16]
  output Y[m, c]: f32[4200, 16] = X[m, c] * B[c] + f32(index(m / 1000)))";

constexpr char kByteRows[] = R"(
  input X: u8[2100, 32]
  const W: i8[9, 32]
  output Y[m, n]: i32[2100, 9] = sum(k < 32, i32(X[m, k]) * i32(W[n, k])))";

// How many kinds of position the first stage has, or 0 if it is evaluated in full.
int64_t KindsIn(const Reference& data) {
  const Stage& stage = data.program().stages[0];
  const auto distinct = reference::FindDistinctPositions(
      {.tensors = data.operands()}, stage,
      reference::FindPositionDims(data.program()).at(stage.tensor.name));
  return distinct ? distinct->selection.axis.extent().Evaluate({}) : 0;
}

void ExpectSameArrays(const Arrays& got, const Arrays& want) {
  ASSERT_EQ(got.size(), want.size());
  for (const auto& [name, array] : want) {
    EXPECT_EQ(std::memcmp(got.at(name).data(), array.data(), array.byte_size()), 0) << name;
  }
}

TEST(RepeatingData, PositionsAreWhatNoWeightDiffersAlong) {
  const auto dims = [](const char* text, const char* name) {
    return reference::FindPositionDims(ValueOf(ParseProgram(text))).at(name);
  };
  EXPECT_THAT(dims(kSeparable, "X"), ElementsAre(true, true, true, false));
  EXPECT_THAT(dims(kStridedPlanes, "X"), ElementsAre(true, false, true, true));
  EXPECT_THAT(dims(kHeads, "S"), ElementsAre(true, true, false));
}

TEST(RepeatingData, LeavesFewPositionsToEvaluateAndOtherDataLeavesAll) {
  for (const char* text : {kSeparable, kStridedPlanes, kHeads, kNumberedRows, kByteRows}) {
    const Program program = ValueOf(ParseProgram(text));
    EXPECT_THAT(KindsIn(ValueOf(MakeRepeatingTestData(program))),
                testing::AllOf(testing::Ge(37), testing::Le(400)))
        << text;
    EXPECT_EQ(KindsIn(ValueOf(MakeTestData(program))), 0) << text;
  }
}

TEST(RepeatingData, GivesTheValuesAndBoundsOfAFullEvaluation) {
  for (const char* text : {kSeparable, kStridedPlanes, kHeads, kNumberedRows, kByteRows}) {
    SCOPED_TRACE(text);
    const Program program = ValueOf(ParseProgram(text));
    Program in_full = program;  // Constants have no positions.
    for (Operand& operand : in_full.operands) operand.constant = true;
    const Reference ordinary = ValueOf(MakeRepeatingTestData(program));
    const Arrays hard =
        WithHazards(ordinary, std::array{Hazard::kZeros, Hazard::kOutliers}, Reach::kInputs, 1);
    for (const Arrays* operands : {&ordinary.operands(), &hard}) {
      const BoundedOutputs got = ValueOf(EvaluateWithErrors(program, *operands));
      const BoundedOutputs want = ValueOf(EvaluateWithErrors(in_full, *operands));
      ExpectSameArrays(got.values, want.values);
      ExpectSameArrays(got.errors, want.errors);
    }
  }
}

TEST(RepeatingData, NoStepAlongAnAxisMeetsTheSameValues) {
  const Array x =
      ValueOf(MakeRepeatingTestData(ValueOf(ParseProgram(kSeparable)))).operands().at("X");
  for (const int64_t pixels : {1, 2, 60, 61, 62, 37 * 61}) {
    EXPECT_NE(x.GetReal(0), x.GetReal(16 * pixels)) << pixels;
  }
}

}  // namespace
}  // namespace whet
