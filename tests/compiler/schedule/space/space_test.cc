#include "compiler/schedule/space/space.h"

#include <cmath>
#include <functional>
#include <numeric>

#include "compiler/ir/text/text.h"
#include "tests/compiler/schedule/workloads.h"
#include "tests/seeds.h"
#include "tests/status_matchers.h"

namespace whet {
namespace {

Space SpaceOf(const char* text, const char* target = "x86-64-v4", int threads = 1,
              int64_t rows = 128) {
  return {ValueOf(ParseProgram(text)), {{"M", rows}}, ValueOf(ParseTarget(target, threads))};
}

int Registers(const StageSchedule& stage) {
  return std::accumulate(stage.registers.begin(), stage.registers.end(), 1, std::multiplies());
}

// Records hold this text, so it must keep its meaning.
TEST(ScheduleText, IsReadAsItWasWritten) {
  const std::string text =
      "llvm direct | inline | inside vector=1x16 registers=6,4 tile=0,3 tile_order=1,0 order=0,1 "
      "block=96 unroll=2 window=1 prefetch=4 pack";
  const Schedule expected = {
      .stages = {{Placement::kInline},
                 {Placement::kInside, 1, 16, {6, 4}, {0, 3}, {1, 0}, {0, 1}, 96, 2, 1, 4, true}}};
  EXPECT_EQ(ValueOf(ParseSchedule(text)), expected);
  EXPECT_EQ(expected.ToString(), text);
}

TEST(ScheduleText, NamesWhatItCannotRead) {
  EXPECT_THAT(ParseSchedule(""), FailsWith("backend"));
  EXPECT_THAT(ParseSchedule("llvm direct |"), FailsWith("own, inside or inline"));
  EXPECT_THAT(ParseSchedule("llvm direct | own tile=1,x"), FailsWith("tile=1,x"));
  EXPECT_THAT(ParseSchedule("llvm direct | own speed=9"), FailsWith("speed=9"));
}

TEST(Space, GivesOnlyLegalSchedulesWithFiniteCosts) {
  Random random(VariedSeed(1));
  for (const char* text : {kDenseText, kConvolutionText, kSeparableText}) {
    const Space space = SpaceOf(text, "x86-64-v3", 3);
    std::vector<Schedule> schedules = space.Neighbours(space.Default());
    for (int i = 0; i < 20; ++i) schedules.push_back(space.Sample(random));
    for (int i = 0; i < 200; ++i) schedules.push_back(space.Mutate(schedules.back(), random));
    for (const Schedule& schedule : schedules) {
      ASSERT_OK(space.Check(schedule)) << schedule.ToString();
      EXPECT_EQ(ValueOf(ParseSchedule(schedule.ToString())), schedule);
      EXPECT_GT(space.Estimate(schedule), 0);
      const std::vector<float> features = space.Features(schedule);
      EXPECT_EQ(features.size(), Space::kFeatureCount);
      EXPECT_TRUE(std::ranges::all_of(features, [](float x) { return std::isfinite(x); }));
    }
  }
}

TEST(Space, RefusesSchedulesThatCannotBeCompiled) {
  const Space space = SpaceOf(kSeparableText);
  const auto check = [&](const std::function<void(Schedule&)>& change) {
    Schedule schedule = space.Default();
    change(schedule);
    return space.Check(schedule);
  };
  EXPECT_THAT(check([](Schedule& s) { s.implementation = "winograd4"; }), FailsWith("not apply"));
  EXPECT_THAT(check([](Schedule& s) { s.stages.pop_back(); }), FailsWith("1 stages"));
  EXPECT_THAT(check([](Schedule& s) { s.stages[1].placement = Placement::kInside; }),
              FailsWith("outside"));
  EXPECT_THAT(check([](Schedule& s) { s.stages[0].placement = Placement::kInline; }),
              FailsWith("inlined"));
  EXPECT_THAT(check([](Schedule& s) { s.stages[1].order = {0, 0, 1}; }), FailsWith("orders"));
  EXPECT_THAT(check([](Schedule& s) { s.stages[1].registers = {9, 9, 9}; }), FailsWith("register"));
  EXPECT_THAT(check([](Schedule& s) { s.stages[1].lanes = 12; }), FailsWith("width"));
  EXPECT_THAT(check([](Schedule& s) { s.stages[1].window = 1; }), FailsWith("window"));
  EXPECT_THAT(check([](Schedule& s) { s.stages[1].tile[0] = -1; }), FailsWith("cache tile"));
}

TEST(Default, FillsTheRegistersOfEachTarget) {
  for (const auto& [target, lanes, registers] :
       {std::tuple{"x86-64-v4", 16, 32}, {"x86-64-v3", 8, 16}, {"aarch64", 4, 32}}) {
    const StageSchedule stage = SpaceOf(kDenseText, target).Default().stages[0];
    EXPECT_EQ(stage.vector_axis, 1) << target;
    EXPECT_EQ(stage.lanes, lanes) << target;
    EXPECT_GE(Registers(stage), registers / 2) << target;
    EXPECT_LE(Registers(stage), registers - 2) << target;
  }
}

TEST(Default, TakesFewRowsThatShareASetOfTheCache) {
  const Space space = SpaceOf(R"(
    input X: f32[196, 1024]
    const W: f32[256, 1024]
    output Y[m, n]: f32[196, 256] = sum(k < 1024, X[m, k] * W[n, k]))");
  EXPECT_LE(space.Default().stages[0].registers[0], 8);
}

TEST(Default, GivesEveryThreadATile) {
  EXPECT_NE(SpaceOf(kDenseText, "x86-64-v4", 4).Default().stages[0].tile, std::vector({0, 0}));
  EXPECT_NE(SpaceOf(kDenseText, "x86-64-v4", 4, 1).Default().stages[0].tile[1], 0);
}

TEST(Default, KeepsALargeIntermediateInCache) {
  const Schedule schedule = SpaceOf(kSeparableText).Default();
  EXPECT_EQ(schedule.stages[0].placement, Placement::kInside);
  EXPECT_NE(schedule.stages[1].tile, std::vector({0, 0, 0}));
}

TEST(Default, TakesWinogradOnALargeImageAndOffersTheOthers) {
  const Space space = SpaceOf(kConvolutionText);
  EXPECT_EQ(space.Default().implementation, "winograd4");
  EXPECT_THAT(space.WeightLayout(space.Default()), testing::StartsWith("winograd4 ["));
  std::set<std::string> others;
  for (const Schedule& schedule : space.Neighbours(space.Default()))
    others.insert(schedule.implementation);
  EXPECT_THAT(others,
              testing::ElementsAre("direct", "matmul", "winograd2", "winograd4", "winograd6"));
}

TEST(Default, CountsTheSizeOfWinogradsWeights) {
  const auto default_and_fastest = [](int batch) {
    const std::string text = Cat("input X: f32[", batch, R"(, 16, 16, 512]
      const W: f32[512, 512, 3, 3]
      output Y[b, y, x, n]: f32[)",
                                 batch, R"(, 14, 14, 512] =
          sum(r < 3, s < 3, c < 512, X[b, y + r, x + s, c] * W[n, c, r, s]))");
    const Space space(ValueOf(ParseProgram(text)), {}, ValueOf(ParseTarget("x86-64-v4")));
    const std::vector<Schedule> defaults = space.Defaults();
    const auto seconds = [&](const Schedule& each) { return space.Estimate(each); };
    return Cat(defaults[0].implementation, " ",
               std::ranges::min(defaults, {}, seconds).implementation);
  };
  EXPECT_EQ(default_and_fastest(1), "winograd2 winograd4");
  EXPECT_EQ(default_and_fastest(32), "winograd6 winograd6");
}

TEST(Default, LeavesASmallGainByWinogradToTheSearch) {
  const Space space = SpaceOf(R"(
    input X: f32[3201, 128]
    const W: f32[512, 128, 3]
    output Y[i, n]: f32[1600, 512] = sum(t < 3, c < 128, X[2 * i + t, c] * W[n, c, t]))");
  const std::vector<Schedule> defaults = space.Defaults();
  EXPECT_THAT(defaults[0].implementation, testing::Not(testing::StartsWith("winograd")));
  EXPECT_EQ(defaults[1].implementation, "winograd4");
  EXPECT_LT(space.Estimate(defaults[1]), space.Estimate(defaults[0]));
}

TEST(WeightLayout, OfADenseLayerDependsOnTheTileWidthAlone) {
  const Space space = SpaceOf(kDenseText);
  const auto layout = [&](const std::string& choices) {
    return space.WeightLayout(
        ValueOf(ParseSchedule("llvm direct | own tile=0,0 tile_order=0,1 order=0,1 " + choices)));
  };
  EXPECT_EQ(layout("vector=1x16 registers=6,4"), "[i1/64,k0,i1%64]");
  EXPECT_EQ(layout("vector=1x16 registers=2,4 block=128 unroll=4"), "[i1/64,k0,i1%64]");
  EXPECT_EQ(layout("vector=2x16 registers=2,4"), "plain");
}

TEST(Refit, SuitsTheSizeAndKeepsTheWeightLayout) {
  const Schedule for_one_row = ValueOf(ParseSchedule(
      "llvm direct | own vector=1x16 registers=1,3 tile=0,0 tile_order=0,1 order=1,0"));
  const Space space = SpaceOf(kDenseText);
  const Schedule refitted = space.Refit(for_one_row);
  EXPECT_GT(refitted.stages[0].registers[0], 4);
  EXPECT_EQ(space.WeightLayout(refitted), "[i1/48,k0,i1%48]");
}

TEST(Adapt, KeepsWhatFitsAndRefitsTheRest) {
  const Schedule wide = SpaceOf(kDenseText).Default();
  EXPECT_EQ(SpaceOf(kDenseText, "x86-64-v4", 1, 200)
                .Adapt(wide)
                .value_or(Schedule())
                .stages.at(0)
                .registers,
            wide.stages[0].registers);
  const StageSchedule narrow =
      SpaceOf(kDenseText, "x86-64-v3").Adapt(wide).value_or(Schedule()).stages.at(0);
  EXPECT_EQ(narrow.lanes, 8);
  EXPECT_LT(Registers(narrow), 16);
  EXPECT_EQ(SpaceOf(kSeparableText).Adapt(wide), std::nullopt);
}

}  // namespace
}  // namespace whet
