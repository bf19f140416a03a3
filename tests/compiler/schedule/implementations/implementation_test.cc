#include "compiler/schedule/implementations/implementation.h"

#include <numeric>

#include "absl/strings/str_replace.h"
#include "absl/strings/substitute.h"
#include "compiler/ir/text/text.h"
#include "compiler/schedule/lowering/lower.h"
#include "compiler/schedule/space/space.h"
#include "tests/compiler/schedule/workloads.h"
#include "tests/seeds.h"
#include "tests/status_matchers.h"

namespace whet {
namespace {

using ::testing::ElementsAre;
using ::testing::UnorderedElementsAre;

Target WideTarget() { return ValueOf(ParseTarget("x86-64-v4")); }

Space WideSpace(const std::string& text) {
  return {ValueOf(ParseProgram(text)), {{"M", 512}}, WideTarget()};
}

// The paired forms are left to codegen/paired_test.cc.
std::vector<std::string> Applicable(const std::string& text) {
  std::vector<std::string> names;
  for (const Implementation& implementation : Implementations()) {
    if (implementation.unpaired == nullptr && implementation.rewrite(ValueOf(ParseProgram(text))))
      names.emplace_back(implementation.name);
  }
  return names;
}

std::string With(const std::string& text, const char* old_part, const char* new_part) {
  EXPECT_THAT(text, testing::HasSubstr(old_part));
  return absl::StrReplaceAll(text, {{old_part, new_part}});
}

Schedule DefaultOf(const Space& space, const std::string& implementation) {
  for (const Schedule& schedule : space.Defaults()) {
    if (schedule.implementation == implementation) return schedule;
  }
  ADD_FAILURE() << implementation << " does not apply";
  return space.Default();
}

constexpr const char* kBlockedText = R"(
  input X: f32[4, 28, 28, 16]
  const K: f32[128, 64, 3, 3]
  output Y[b, h, w, n]: f32[8, 28, 28, 16] = sum(d < 4, r < 3, s < 3, c < 16,
      pad(X[d, h + r - 1, w + s - 1, c], 0) * K[16 * b + n, 16 * d + c, r, s]))";

constexpr const char* kConcatenationText = R"(
  input A: f32[50, 13]
  input B: f32[50, 32]
  input C: f32[50, 5]
  output Y[m, c]: f32[50, 50] = when(c < 13, A[m, c], when(c >= 45, C[m, c - 45], B[m, c - 13])))";

constexpr const char* kAttentionText = R"(
  input Q: f32[M, 64]
  input K: f32[M, 64]
  input V: f32[M, 64]
  let S[m, n]: f32[M, M] = sum(d < 64, Q[m, d] * K[n, d])
  let Top[m]: f32[M] = max(n < M, S[m, n])
  let E[m, n]: f32[M, M] = exp(S[m, n] - Top[m])
  let Z[m]: f32[M] = sum(n < M, E[m, n])
  output Y[m, d]: f32[M, 64] = sum(n < M, E[m, n] * V[n, d]) / Z[m])";

TEST(Defaults, HasEachImplementationOnceAndTheBestFirst) {
  const Space space = WideSpace(kConvolutionText);
  std::vector<std::string> names;
  std::vector<double> estimates;
  for (const Schedule& schedule : space.Defaults()) {
    names.push_back(schedule.implementation);
    estimates.push_back(space.Estimate(schedule));
  }
  EXPECT_THAT(names,
              UnorderedElementsAre("direct", "winograd2", "winograd4", "winograd6", "matmul"));
  EXPECT_TRUE(std::is_sorted(estimates.begin() + 1, estimates.end()));
  EXPECT_EQ(space.Defaults().front(), WideSpace(kConvolutionText).Default());
}

TEST(Sample, PassesOverAHopelessImplementation) {
  const Space space = WideSpace(kConvolutionText);
  const Schedule hopeless = DefaultOf(space, "matmul");
  ASSERT_GT(space.Estimate(hopeless), 2 * space.Estimate(space.Default()));
  Random random(VariedSeed(1));
  for (int i = 0; i < 200; ++i) {
    EXPECT_NE(space.Mutate(space.Default(), random).implementation, "matmul");
    if (i < 10) EXPECT_NE(space.Sample(random).implementation, "matmul");
  }
  EXPECT_EQ(space.Resample(hopeless, random).implementation, "matmul");
}

TEST(Matmul, AppliesToConvolutionsWhoseWindowsSeveralFiltersShare) {
  const auto strided = With(kConvolutionText, "h + r - 1", "2 * h + 3 * r - 1");
  EXPECT_THAT(Applicable(strided), ElementsAre("direct", "matmul"));
  EXPECT_THAT(Applicable(With(strided, "- 1, c]", "- 1, n / 32 * 32 + c]")),
              ElementsAre("direct", "matmul"));
  EXPECT_THAT(Applicable(With(strided, "const K", "input K")), ElementsAre("direct"));
  EXPECT_THAT(Applicable(With(strided, "sum(", "max(")), ElementsAre("direct"));
  EXPECT_THAT(Applicable(kDenseText), ElementsAre("direct"));
  EXPECT_THAT(Applicable(kSeparableText), ElementsAre("direct"));
}

TEST(Matmul, SumsOverOneVariableAndCopiesOneTileOfWindowsAtATime) {
  const Space space = WideSpace(kConvolutionText);
  const Schedule schedule = DefaultOf(space, "matmul");
  EXPECT_THAT(space.WeightLayout(schedule), testing::StartsWith("matmul ["));
  const Lowered lowered =
      ValueOf(Lower(ValueOf(ParseProgram(kConvolutionText)), schedule, WideTarget()));
  ASSERT_EQ(lowered.passes.size(), 1);
  EXPECT_EQ(lowered.passes[0].nests.at(0).cuts.size(), 9);
  EXPECT_EQ(lowered.passes[0].nests.at(1).steps.size(), 1);
  EXPECT_LT(lowered.scratch_bytes.Evaluate({}), WideTarget().l2_bytes);
}

constexpr const char* kByteDenseText = R"(
  input X: u8[M, 256]
  const W: i8[256, 256]
  output Y[m, n]: i32[M, 256] = sum(k < 256, i32(X[m, k]) * i32(W[n, k])))";

TEST(Widened, IsTheDefaultForManyRowsOnX86WithoutVnni) {
  const auto chosen = [](const char* target, int64_t rows) {
    const Program program = ValueOf(ParseProgram(kByteDenseText));
    return Space(program, {{"M", rows}}, ValueOf(ParseTarget(target))).Default().implementation;
  };
  EXPECT_EQ(chosen("x86-64-v3", 128), "widened");
  EXPECT_EQ(chosen("x86-64-v4", 128), "widened");
  EXPECT_EQ(chosen("x86-64-v3", 1), "direct");
}

TEST(Widened, IsNeitherTriedNorTakenOverElsewhere) {
  const Program program = ValueOf(ParseProgram(kByteDenseText));
  const Schedule widened = DefaultOf(WideSpace(kByteDenseText), "widened");
  for (const char* name : {"x86-64-v3+vnni", "x86-64-v4+vnni", "aarch64", "aarch64+dotprod"}) {
    const Space space(program, {{"M", 128}}, ValueOf(ParseTarget(name)));
    EXPECT_THAT(space.Defaults(), testing::SizeIs(1)) << name;
    EXPECT_EQ(space.Adapt(widened), std::nullopt) << name;
  }
}

TEST(Widened, NeedsBytesAndConstantWeights) {
  EXPECT_THAT(Applicable(kByteDenseText), ElementsAre("direct", "widened"));
  EXPECT_THAT(Applicable(With(kByteDenseText, "const W", "input W")), ElementsAre("direct"));
  EXPECT_THAT(Applicable(With(kByteDenseText, "u8[", "i16[")), ElementsAre("direct"));
}

TEST(Copy, LeavesNoConditionInItsLoops) {
  const Schedule schedule = WideSpace(kConcatenationText).Default();
  EXPECT_EQ(schedule.implementation, "copy");
  const Lowered lowered =
      ValueOf(Lower(ValueOf(ParseProgram(kConcatenationText)), schedule, WideTarget()));
  std::vector<std::string> blocks;
  for (const auto& [span, value] : lowered.passes.at(0).nests.at(0).cuts) {
    blocks.push_back(
        Cat(value->tensor.name, " ", span.begin.ToString(), "..", span.end.ToString()));
  }
  EXPECT_THAT(blocks, ElementsAre("A 0..13", "B 13..45", "C 45..50"));
}

TEST(Copy, LeavesAllElseToTheGenericForm) {
  const auto applicable = [](const char* old_part, const char* new_part) {
    return Applicable(With(kConcatenationText, old_part, new_part));
  };
  EXPECT_THAT(Applicable(kConcatenationText), ElementsAre("direct", "copy"));
  EXPECT_THAT(applicable("f32[50,", "f32[M,"), ElementsAre("direct", "copy"));
  EXPECT_THAT(applicable("A[m, c]", "max(A[m, c], 0)"), ElementsAre("direct"));
  EXPECT_THAT(applicable("A[m, c]", "0"), ElementsAre("direct"));
  EXPECT_THAT(applicable("c < 13", "c < 13 && c <= m"), ElementsAre("direct"));
  EXPECT_THAT(Applicable("input A: f32[4, 5] output Y[i, j]: f32[5, 4] = A[j, i]"),
              ElementsAre("direct"));
}

TEST(Attention, IsFusedByBlocksOfRows) {
  const Schedule schedule = DefaultOf(WideSpace(kAttentionText), "fused");
  const Lowered lowered =
      ValueOf(Lower(ValueOf(ParseProgram(kAttentionText)), schedule, WideTarget()));
  ASSERT_EQ(lowered.passes.size(), 1);
  EXPECT_LT(lowered.passes[0].nests.back().region[0].capacity.Evaluate({{"M", 512}}), 512);
}

TEST(Attention, HasEachScheduleUnderExactlyOneName) {
  const Space space = WideSpace(kAttentionText);
  Random random(VariedSeed(1));
  for (int turn = 0; turn < 20; ++turn) {
    const bool fused = turn % 2 == 0;
    Schedule schedule = space.Resample(DefaultOf(space, fused ? "fused" : "direct"), random);
    const auto own =
        std::ranges::count(schedule.stages, Placement::kOwn, &StageSchedule::placement);
    EXPECT_EQ(own == 1, fused) << schedule.ToString();
    schedule.implementation = fused ? "direct" : "fused";
    EXPECT_THAT(space.Check(schedule), FailsWith(fused ? "separate steps" : "same tiles"));
  }
}

TEST(Attention, NeedsASoftmaxBetweenTwoProductsThatNothingElseReads) {
  EXPECT_THAT(Applicable(kAttentionText), ElementsAre("direct", "fused", "streamed"));
  EXPECT_THAT(Applicable(With(kAttentionText, "exp(", "abs(")), ElementsAre("direct"));
  EXPECT_THAT(Applicable(With(kAttentionText, "let E", "output E")), ElementsAre("direct"));
  EXPECT_THAT(Applicable(With(kAttentionText, " * K[n, d]", " - K[n, d]")), ElementsAre("direct"));
}

TEST(Winograd, KeepsToSmallTransformsOverManyChannelsUnlessLargeOnesSaveMuch) {
  const auto applicable = [](int taps, int channels) {
    return Applicable(absl::Substitute(R"(
      input X: f32[200, $1]
      const K: f32[64, $1, $0]
      output Y[t, n]: f32[192, 64] = sum(r < $0, c < $1, X[t + r, c] * K[n, c, r]))",
                                       taps, channels));
  };
  EXPECT_THAT(applicable(3, 128), testing::Contains("winograd4"));
  EXPECT_THAT(applicable(3, 129), testing::Contains("winograd2"));
  EXPECT_THAT(applicable(3, 129), testing::Not(testing::Contains("winograd4")));
  EXPECT_THAT(applicable(5, 129), testing::Contains("winograd4"));
}

TEST(BlockedChannels, TakeWinogradWithTheProductsOfChannelsLast) {
  EXPECT_THAT(Applicable(kBlockedText),
              ElementsAre("direct", "winograd2", "winograd4", "winograd6", "matmul"));
  const Space blocked = WideSpace(kBlockedText);
  const Space last = WideSpace(R"(
    input X: f32[28, 28, 64]
    const K: f32[128, 64, 3, 3]
    output Y[h, w, n]: f32[28, 28, 128] =
        sum(r < 3, s < 3, c < 64, pad(X[h + r - 1, w + s - 1, c], 0) * K[n, c, r, s]))");
  EXPECT_EQ(blocked.WeightLayout(blocked.Default()), last.WeightLayout(last.Default()));
  EXPECT_NEAR(blocked.Estimate(blocked.Default()) / last.Estimate(last.Default()), 1, 0.1);
}

TEST(BlockedChannels, FillTheRegistersFromSeveralBlocks) {
  const StageSchedule stage = DefaultOf(WideSpace(kBlockedText), "direct").stages.at(0);
  EXPECT_EQ(stage.vector_axis, 3);
  EXPECT_GT(stage.registers[0], 1);
  EXPECT_GE(std::reduce(stage.registers.begin(), stage.registers.end(), 1, std::multiplies()), 20);
}

TEST(Conversion, ReadsWholeVectorsAndTransposesThem) {
  const StageSchedule stage =
      WideSpace("input X: f32[196, 256] output Y[c, p]: f32[256, 196] = X[p, c]")
          .Default()
          .stages.at(0);
  EXPECT_EQ(stage.vector_axis, 0);
  EXPECT_THAT(stage.registers, ElementsAre(1, 4));
}

}  // namespace
}  // namespace whet
