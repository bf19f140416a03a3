#include "compiler/schedule/implementations/dilation.h"

#include "compiler/ir/text/text.h"
#include "compiler/schedule/contraction.h"
#include "compiler/schedule/implementations/implementation.h"
#include "compiler/schedule/lowering/lower.h"
#include "compiler/schedule/space/space.h"
#include "tests/seeds.h"
#include "tests/status_matchers.h"

namespace whet {
namespace {

// A layer of a vocoder.
Program DilatedLayer(int taps, int dilation) {
  return ValueOf(ParseProgram(Cat("input X: f32[L, 32] const K: f32[32, 32, ", taps,
                                  "] output Y[x, n]: f32[L, 32] = ", "X[x, n] + sum(r < ", taps,
                                  ", c < 32, pad(X[x + ", dilation, " * (r - ", taps / 2,
                                  "), c], 0) * K[n, c, r])")));
}

TEST(Undilate, GivesEachPhaseItsShareOfTheOutputs) {
  const Program layer = DilatedLayer(5, 6);
  const std::optional<Undilated> undilated = Undilate(layer, layer.stages[0]);
  ASSERT_TRUE(undilated.has_value());
  EXPECT_THAT(Evaluate(undilated->sums.tensor.shape, {{"L", 100}}),
              testing::ElementsAre(6, 17, 32));
  EXPECT_THAT(undilated->dilations, testing::ElementsAre(6, 1));
  EXPECT_THAT(undilated->positions, testing::ElementsAre(1, 2));
}

TEST(Undilate, LeavesAPlainWindowAlone) {
  const Program layer = DilatedLayer(5, 1);
  EXPECT_FALSE(Undilate(layer, layer.stages[0]).has_value());
}

TEST(DilatedWindow, TakesAsFewProductsAsAPlainOne) {
  const Sizes sizes = {{"L", 12 * 6 * 10}};
  const Program layer = DilatedLayer(7, 12);
  const std::optional<Rewritten> rewritten = FindImplementation("winograd8")->rewrite(layer);
  ASSERT_TRUE(rewritten.has_value());
  const Program products = {.stages = {rewritten->program.stages[1]}};
  EXPECT_EQ(CountOperations(products, sizes), 2.0 * 12 * 10 * 12 * 32 * 32);
}

TEST(DilatedWindow, IsComputedByDefaultInCacheTilesOfWholeBlocks) {
  const Target target = ValueOf(ParseTarget("x86-64-v3"));
  const Program layer = DilatedLayer(7, 12);
  const Space space(layer, {{"L", 40000}}, target);
  Schedule schedule = space.Default();
  ASSERT_EQ(schedule.implementation, "winograd8");
  const Lowered lowered = ValueOf(Lower(layer, schedule, target));
  EXPECT_EQ(lowered.passes.size(), 1);
  EXPECT_LT(lowered.scratch_bytes.Evaluate({{"L", 40000}}), target.l2_bytes);

  Random random(VariedSeed(1));
  for (int i = 0; i < 20; ++i, schedule = space.Resample(schedule, random)) {
    if (schedule.stages[2].placement != Placement::kInside) continue;
    const StageSchedule& host = schedule.stages.back();
    EXPECT_EQ(host.tile[0] * TileSize(host, 0) % (12 * 6), 0) << schedule.ToString();
  }
}

}  // namespace
}  // namespace whet
