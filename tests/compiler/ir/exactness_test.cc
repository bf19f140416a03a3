#include "compiler/ir/exactness.h"

#include <string>

#include "compiler/ir/text/text.h"
#include "tests/status_matchers.h"

namespace whet {
namespace {

// A letter for each stage: f for free, r for returned and d for decisive.
std::string ExactnessLetters(const std::string& text) {
  const Program program = ValueOf(ParseProgram(text));
  const auto found = FindExactness(program);
  std::string letters;
  for (const Stage& stage : program.stages) {
    letters += "frd"[static_cast<int>(found.at(stage.tensor.name))];
  }
  return letters;
}

// Of two dense layers, A and B, and then `rest`.
std::string AfterTwoLayers(const std::string& rest) {
  return ExactnessLetters(R"(
    input X: f32[4]
    const W: f32[4, 4]
    let A[i]: f32[4] = max(sum(k < 4, X[k] * W[i, k]), 0)
    let B[i]: f32[4] = sum(k < 4, A[k] * W[i, k]) / 41
  )" + rest);
}

TEST(Exactness, EveryDiscontinuityReachesBackThroughProducts) {
  for (const char* step :
       {"floor(B[i])", "ceil(B[i] + 1)", "round(B[i])", "B[i] % 2", "f32(i32(B[i]))",
        "f32(bool(B[i]))", "f32(B[i] > 0)", "f32(B[i] == X[i])", "select(B[i] < 0, B[i], 1)",
        "f32(max(k < 4, B[k]) < X[i])"}) {
    EXPECT_EQ(AfterTwoLayers(Cat("output Y[i]: f32[4] = ", step)), "ddd") << step;
  }
}

TEST(Exactness, AnOutputReachesWhatItCopiesChoosesOrScales) {
  EXPECT_EQ(AfterTwoLayers("output Y[i]: f32[4] = max(B[3 - i], 0) * 2"), "frr");
  EXPECT_EQ(AfterTwoLayers("output Y[i]: f32[4] = B[i] + X[i]"), "ffr");
}

TEST(Exactness, ADifferenceThatMayBeZeroReachesOnlyTheLastLayer) {
  for (const char* singular :
       {"sqrt(1 - B[i])", "1 / (2 * (B[i] + -1))", "log(abs(X[i] - B[i]))"}) {
    EXPECT_EQ(AfterTwoLayers(Cat("output Y[i]: f32[4] = ", singular)), "fdd") << singular;
  }
  EXPECT_EQ(AfterTwoLayers("output Y[i]: f32[4] = (X[i] - B[i]) / sqrt(B[i] + 1e-5)"), "ffr");
}

TEST(Exactness, ActivationsAndTestsForNanAreNoDiscontinuities) {
  for (const char* smooth :
       {"select(B[i] < 0, B[i] * 0.1, B[i])", "select(B[i] > 0, B[i], expm1(B[i]) * 2)",
        "select(B[i] == B[i], B[i], 0)", "f32(B[i] == inf)"}) {
    EXPECT_EQ(AfterTwoLayers(Cat("output Y[i]: f32[4] = X[i] + ", smooth)), "ffr") << smooth;
  }
}

TEST(Exactness, TheEndOfAClassifierReachesOnlyTheLastLayer) {
  EXPECT_EQ(AfterTwoLayers("output Y[i]: bool[4] = 1 / (1 + exp(-B[i])) > 0.5"), "fdd");
  EXPECT_EQ(AfterTwoLayers("output Y[i]: u8[4] = u8(round(B[i] / 0.1) + 3)"), "fdd");
  EXPECT_EQ(AfterTwoLayers(R"(
    let Best[]: f32[] = maximum(k < 4, B[k])
    output Y[]: i64[] = min(k < 4, select(B[k] == Best[], index(k), 4)))"),
            "fddd");
}

TEST(Exactness, DecisiveSumsEndAtTheNearestProduct) {
  EXPECT_THAT(FindDecisiveSums(ValueOf(ParseProgram(R"(
    input X: f32[4]
    let A[i]: f32[4] = sum(k < 4, X[k] * X[i])
    let B[i]: f32[4] = sum(k < 4, A[k] * X[i])
    output Y[i]: bool[4] = B[i] > 0)"))),
              testing::UnorderedElementsAre("B", "Y"));
}

TEST(Exactness, OfAQuantisedNetworkOnlyTheEndsCount) {
  EXPECT_EQ(ExactnessLetters(R"(
    input X: f32[4]
    const W: i8[4, 4]
    let Q[i]: u8[4] = u8(round(X[i] / 0.1))
    let A[i]: f32[4] = f32(sum(k < 4, i32(Q[k]) * i32(W[i, k]))) * 0.1
    let Low[]: f32[] = min(min(k < 4, A[k]), 0)
    let High[]: f32[] = max(maximum(k < 4, A[k]), 0)
    let Scale[]: f32[] = select(High[] == Low[], 1, (High[] - Low[]) / 255)
    let R[i]: u8[4] = u8(round(A[i] / Scale[]) + 3)
    let S[i]: u8[4] = u8(round(f32(sum(k < 4, i32(R[k]) * i32(W[i, k]))) / 82) + 3)
    output Y[i]: f32[4] = f32(i32(S[i]) - 3) * 82)"),
            "dfffffrr");
}

TEST(Exactness, FollowsSourcesForwardsAndBackwardsAroundALoop) {
  const std::string text = R"(
    input X: f32[4]
    input Current: f32[4] from Start, Next
    input Last: f32[4] from Other
    let Early[i]: f32[4] = X[i] / 41
    output Start[i]: f32[4] = Early[i] + 1
    output Other[i]: f32[4] = floor(Current[i])
    let Late[i]: f32[4] = X[i] / 41
    output Next[i]: f32[4] = Late[i] + 1
    let Free[i]: f32[4] = X[i] / 41
    output Y[i]: f32[4] = Last[i] + Free[i])";
  EXPECT_EQ(ExactnessLetters(text), "dddddfr");
  EXPECT_EQ(ExactnessLetters(ToString(ValueOf(ParseProgram(text)))), "dddddfr");
}

}  // namespace
}  // namespace whet
