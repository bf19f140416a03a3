// Which blocks Winograd's guard lets through. That the others come out right is tested with the
// kernels.
#include <cmath>
#include <random>

#include "absl/strings/str_replace.h"
#include "compiler/ir/reference/evaluate.h"
#include "compiler/ir/text/text.h"
#include "compiler/schedule/space/space.h"
#include "tests/compiler/codegen/failing_blocks.h"
#include "tests/compiler/codegen/run_anywhere.h"
#include "tests/status_matchers.h"

namespace whet {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::SizeIs;

// It has 6 by 6 blocks of 4 by 4 outputs, of which the last are not whole.
class WinogradGuard : public testing::Test {
 protected:
  static constexpr int kSide = 23;
  static constexpr int kChannels = 16;
  static constexpr int kFilters = 16;
  using Block = std::pair<int, int>;

  WinogradGuard() {
    std::mt19937_64 random(1);
    std::normal_distribution<float> normal;
    for (const Array& array : {image_, weights_}) {
      for (float& value : array.elements<float>()) value = normal(random);
    }
  }

  template <typename Change>
  void ChangePixels(Change change) {
    for (int i = 0; i < image_.size(); ++i) {
      change(i / kChannels / kSide, i / kChannels % kSide, image_.elements<float>()[i]);
    }
  }

  template <typename Change>
  void ChangeWeights(Change change) {
    for (int i = 0; i < weights_.size(); ++i) {
      change(i / 9 / kChannels, i / 9 % kChannels, i % 9, weights_.elements<float>()[i]);
    }
  }

  std::vector<Block> Failing(int dilation = 1) {
    const Program workload = ValueOf(ParseProgram(absl::StrReplaceAll(R"(
      input X: f32[23, 23, 16]
      const K: f32[16, 16, 3, 3]
      output Y[h, w, n]: f32[23, 23, 16] = sum(r < 3, s < 3, c < 16,
          pad(X[h + D * (r - 1), w + D * (s - 1), c], 0) * K[n, c, r, s]))",
                                                                      {{"D", Cat(dilation)}})));
    const Rewritten rewritten = *FindImplementation("winograd4")->rewrite(workload);
    OneOffRunner runner;
    const Array fails = ValueOf(
        FailingBlocks(rewritten, rewritten.guards.at(0), {{"X", image_}, {"K", weights_}}, runner));
    std::vector<Block> blocks;
    for (int i = 0; i < fails.size(); ++i) {
      if (fails.GetInteger(i) != 0) blocks.emplace_back(i / 6, i % 6);
    }
    return blocks;
  }

  Array image_{Type::kF32, {kSide, kSide, kChannels}};
  Array weights_{Type::kF32, {kFilters, kChannels, 3, 3}};
};

TEST_F(WinogradGuard, PassesWhatComesOutOfARelu) {
  ChangePixels([](int, int, float& value) { value = std::max(value - 0.5F, 0.0F); });
  EXPECT_THAT(Failing(), IsEmpty());
}

TEST_F(WinogradGuard, PassesFlatPlanesAtAnyOrdinaryLevel) {
  for (const float level : {0.0F, 1e-12F, -255.0F, 1e9F}) {
    ChangePixels([&](int, int, float& value) { value = level; });
    EXPECT_THAT(Failing(), IsEmpty()) << level;
  }
}

TEST_F(WinogradGuard, PassesTheDeadFiltersAndChannelsOfTrainedNetworks) {
  ChangeWeights([](int filter, int channel, int, float& weight) {
    if (filter == 3 || channel == 5) weight *= 1e-10F;
    if (filter == 7) weight = 0;
  });
  EXPECT_THAT(Failing(), IsEmpty());
}

// Their windows lie almost wholly in the padding.
TEST_F(WinogradGuard, IgnoresTheOutputsThatFillUpThePhasesOfADilatedWindow) {
  EXPECT_THAT(Failing(/*dilation=*/5), IsEmpty());
}

TEST_F(WinogradGuard, FailsOnlyTheBlocksThatReadAnOutlier) {
  for (const float outlier : {255.0F, 1e4F, -INFINITY, NAN}) {
    ChangePixels([&](int y, int x, float& value) { value = y == 9 && x == 12 ? outlier : value; });
    EXPECT_THAT(Failing(), ElementsAre(Block(2, 2), Block(2, 3))) << outlier;
  }
}

TEST_F(WinogradGuard, FailsTheBlockOfAnOutlierInOneChannel) {
  image_.elements<float>()[(9 * kSide + 9) * kChannels + 3] = -999;
  EXPECT_THAT(Failing(), ElementsAre(Block(2, 2)));
}

TEST_F(WinogradGuard, FailsTheRimOfAHoleInValuesWhoseSquaresUnderflow) {
  ChangePixels([](int y, int, float& value) { value = y >= 10 ? 0 : value * 1e-35F; });
  EXPECT_THAT(Failing(), testing::Contains(Block(2, 3)));
}

TEST_F(WinogradGuard, FailsOnlyTheBlocksOnTheRimOfAHole) {
  ChangePixels([](int y, int, float& value) { value = y >= 10 ? 0 : value; });
  EXPECT_THAT(Failing(), testing::AllOf(SizeIs(6), testing::Each(testing::Key(2))));
}

TEST_F(WinogradGuard, FailsEveryBlockIfFiltersHeedDifferentChannels) {
  ChangeWeights([](int filter, int channel, int, float& weight) {
    if (filter % 2 != channel % 2) weight = 0;
  });
  EXPECT_THAT(Failing(), SizeIs(36));
}

TEST_F(WinogradGuard, FailsEveryBlockIfAWeightIsNotFinite) {
  weights_.elements<float>()[100] = NAN;
  EXPECT_THAT(Failing(), SizeIs(36));
}

// The plain form runs in the last stage's tiles, long after those of the transform have gone.
TEST(GuardedKernel, KeepsAnImageThatWasComputedInTheTilesOfItsTransform) {
  const Program workload = ValueOf(ParseProgram(R"(
    input X: f32[9, 9, 4]
    const K: f32[8, 4, 3, 3]
    let A[h, w, c]: f32[9, 9, 4] = X[h, w, c] * 2
    output Y[h, w, n]: f32[7, 7, 8] = sum(r < 3, s < 3, c < 4, A[h + r, w + s, c] * K[n, c, r, s]))"));
  const Arrays operands = {{"X", Array(Type::kF32, {9, 9, 4})},
                           {"K", Array(Type::kF32, {8, 4, 3, 3})}};
  for (const auto& [name, array] : operands) {
    for (int i = 0; i < array.size(); ++i) array.elements<float>()[i] = static_cast<float>(i % 7);
  }
  const Space space(workload, {}, HostTarget(), {"winograd4", "matmul"});
  const std::vector<Schedule> defaults = space.Defaults();
  Schedule schedule = *std::ranges::find(defaults, "winograd2", &Schedule::implementation);
  const Schedule plain = ValueOf(ParseSchedule(
      "llvm direct | inside registers=1,1,1 tile=0,0,0 tile_order=0,1,2 order=0,1,2"));
  schedule.stages[0] = plain.stages[0];
  schedule.stages[1].placement = Placement::kOwn;
  schedule.stages[1].tile[0] = 1;
  const Kernel kernel = ValueOf(CompileKernel(workload, schedule, HostTarget(), "kernel"));
  const Array got = ValueOf(RunKernel(workload, kernel, operands)).at("Y");
  const Array want = ValueOf(Evaluate(workload, operands)).at("Y");
  EXPECT_TRUE(std::ranges::equal(got.elements<float>(), want.elements<float>()));
}

}  // namespace
}  // namespace whet
