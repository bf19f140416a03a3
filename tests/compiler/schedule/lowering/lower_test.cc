#include "compiler/schedule/lowering/lower.h"

#include "compiler/ir/text/text.h"
#include "compiler/schedule/implementations/implementation.h"
#include "tests/compiler/schedule/workloads.h"
#include "tests/status_matchers.h"

namespace whet {
namespace {

using ::testing::ElementsAre;

Lowered LowerText(const Program& program, const std::string& stages) {
  return ValueOf(Lower(program, ValueOf(ParseSchedule("llvm direct | " + stages)),
                       ValueOf(ParseTarget("x86-64-v4"))));
}

constexpr const char* kSixByFour =
    "own vector=1x16 registers=6,4 tile=0,0 tile_order=0,1 order=1,0";

TEST(Lower, GivesAKnownRemainderATileOfItsOwn) {
  const Lowered lowered =
      LowerText(Specialize(ValueOf(ParseProgram(kDenseText)), {{"M", 97}}), kSixByFour);
  const std::vector<Span>& region = lowered.passes[0].nests[0].region;
  EXPECT_THAT(region[0].sizes, ElementsAre(6, 1));
  EXPECT_THAT(region[1].sizes, ElementsAre(64, 5));
}

TEST(Lower, CoversAnUnknownRemainderByPowersOfTwo) {
  const Lowered lowered = LowerText(ValueOf(ParseProgram(kDenseText)), kSixByFour);
  EXPECT_THAT(lowered.passes[0].nests[0].region[0].sizes, ElementsAre(6, 4, 2, 1));
}

TEST(Lower, AsksForPackedWeightsInPlaceOfThePlainOnes) {
  const Lowered lowered = LowerText(ValueOf(ParseProgram(kDenseText)), kSixByFour);
  ASSERT_EQ(lowered.arguments.size(), 3);
  EXPECT_EQ(lowered.arguments[1].tensor.shape, Shape({7, 768, 64}));
  EXPECT_EQ(lowered.arguments[1].prepack.value_or(Program()).operands.at(0).tensor.name, "W");
}

TEST(Lower, KeepsAStageInsideTilesInOneStripOfScratch) {
  const Lowered lowered =
      LowerText(ValueOf(ParseProgram(kSeparableText)),
                "inside vector=2x16 registers=1,7,2 tile=0,0,0 tile_order=0,1,2 order=0,1,2 | "
                "own vector=2x16 registers=1,14,2 tile=2,0,0 tile_order=0,1,2 order=0,1,2");
  ASSERT_EQ(lowered.passes.size(), 1);
  EXPECT_EQ(lowered.passes[0].tiles.at(0).extent(), 56);
  EXPECT_EQ(lowered.shared_bytes, 0);
  EXPECT_NEAR(static_cast<double>(lowered.scratch_bytes.Evaluate({})), 2 * 112 * 96 * 4, 512);
}

TEST(Lower, GivesEveryTileOfAProducerItsHalo) {
  const Program blur = ValueOf(ParseProgram(R"(
    input X: f32[100]
    let T[i]: f32[100] = X[i] * X[i]
    output Y[i]: f32[100] = sum(r < 5, pad(T[i + r - 2], 0)))"));
  const Lowered lowered = LowerText(blur,
                                    "inside registers=8 tile=0 tile_order=0 order=0 | "
                                    "own registers=1 tile=23 tile_order=0 order=0");
  const Span& span = lowered.passes[0].nests[0].region[0];
  EXPECT_EQ(span.capacity, 27);
  // Those at the borders slide inwards, so all have one length.
  EXPECT_THAT(span.sizes, ElementsAre(8, 3));
}

TEST(Winograd, MultipliesFourTimesLessOften) {
  const Program direct = ValueOf(ParseProgram(kConvolutionText));
  const Rewritten rewritten =
      FindImplementation("winograd4")->rewrite(direct).value_or(Rewritten());
  ASSERT_EQ(rewritten.program.stages.size(), 3);
  const Program products = {.stages = {rewritten.program.stages[1]}};
  EXPECT_EQ(4 * CountOperations(products, {}), CountOperations(direct, {}));
}

TEST(Winograd, SavesWhatTheWindowAllows) {
  const auto saving = [](const char* implementation, int rows, int columns, int stride) {
    const Program direct = ValueOf(ParseProgram(
        Cat("input X: f32[64, 64, 8] const K: f32[8, 8, ", rows, ", ", columns, "] ",
            "output Y[h, w, n]: f32[12, 12, 8] = sum(r < ", rows, ", s < ", columns, ", c < 8, X[",
            stride, " * h + r, ", stride, " * w + s, c] * K[n, c, r, s])")));
    const std::optional<Rewritten> rewritten = FindImplementation(implementation)->rewrite(direct);
    if (!rewritten) return 1.0;
    return CountOperations(direct, {}) /
           CountOperations({.stages = {rewritten->program.stages[1]}}, {});
  };
  EXPECT_DOUBLE_EQ(saving("winograd2", 3, 3, 2), 36.0 / 25);
  EXPECT_DOUBLE_EQ(saving("winograd4", 3, 3, 2), 81.0 / 49);
  EXPECT_DOUBLE_EQ(saving("winograd4", 5, 5, 1), 100.0 / 36);
  EXPECT_DOUBLE_EQ(saving("winograd4", 7, 7, 2), 28.0 / 13);
  EXPECT_DOUBLE_EQ(saving("winograd8", 7, 7, 1), 42.0 / 12);
  EXPECT_EQ(saving("winograd8", 3, 3, 1), 1);
  // Patches share no pixels, and with this stride larger transforms have too many points.
  EXPECT_EQ(saving("winograd2", 4, 4, 4), 1);
  EXPECT_EQ(saving("winograd4", 4, 4, 2), 1);
}

TEST(Winograd, LeavesOtherConvolutionsAlone) {
  const auto applies = [](const std::string& kind, const std::string& row,
                          const std::string& channel) {
    const Program program = ValueOf(ParseProgram(Cat(
        "input X: f32[40, 40, 32] ", kind,
        " K: f32[16, 16, 3, 3] output Y[h, w, n]: f32[8, 8, 16] = ", "sum(r < 3, s < 3, c < 16, X[",
        row, ", w + s, ", channel, "] * K[n, c, r, s])")));
    return FindImplementation("winograd2")->rewrite(program).has_value();
  };
  EXPECT_TRUE(applies("const", "h + r", "c"));
  EXPECT_FALSE(applies("input", "h + r", "c"));
  EXPECT_TRUE(applies("const", "2 * h + r", "c"));
  EXPECT_TRUE(applies("const", "h + 2 * r", "c"));
  EXPECT_FALSE(applies("const", "2 * h + 3 * r", "c"));
  EXPECT_FALSE(applies("const", "h + r", "n / 8 * 16 + c"));
}

}  // namespace
}  // namespace whet
