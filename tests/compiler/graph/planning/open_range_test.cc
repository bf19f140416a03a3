#include <algorithm>

#include "compiler/graph/planning/graph_plan.h"
#include "compiler/graph/planning/turns.h"
#include "compiler/ir/text/text.h"
#include "compiler/schedule/lowering/lower.h"
#include "compiler/schedule/space/space.h"
#include "tests/compiler/graph/run_partition.h"
#include "tests/status_matchers.h"

namespace whet {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::SizeIs;
using testing::UnorderedElementsAre;

constexpr char kLayer[] = R"(
  input X: f32[M, 256]
  const W: f32[512, 256]
  output Y[m, n]: f32[M, 512] = sum(k < 256, X[m, k] * W[n, k]))";

// The mask is spread over heads and rows, and the causal part is computed from positions.
constexpr char kMaskedAttention[] = R"(
  input Q: f32[B, 3, S, 16]
  input K: f32[B, 3, S, 16]
  input V: f32[B, 3, S, 16]
  input M: f32[B, S]
  let Spread[b, h, i, j]: f32[B, 3, S, S] = (1 - M[b, j]) * -1000
  let Row[i]: i64[S] = i64(i)
  let Scores[b, h, i, j]: f32[B, 3, S, S] =
      sum(d < 16, Q[b, h, i, d] * K[b, h, j, d]) + Spread[b, h, i, j] + f32(Row[j] - Row[i])
  let Top[b, h, i]: f32[B, 3, S] = max(j < S, Scores[b, h, i, j])
  let Power[b, h, i, j]: f32[B, 3, S, S] = exp(Scores[b, h, i, j] - Top[b, h, i])
  let Total[b, h, i]: f32[B, 3, S] = sum(j < S, Power[b, h, i, j])
  let Share[b, h, i, j]: f32[B, 3, S, S] = Power[b, h, i, j] / Total[b, h, i]
  output Y[b, h, i, d]: f32[B, 3, S, 16] = sum(j < S, Share[b, h, i, j] * V[b, h, j, d]))";

Target WideTarget() { return ValueOf(ParseTarget("x86-64-v4", 1)); }

Dimension OpenAround(int64_t typical) { return {{0, Range::kOpen}, {typical}}; }

Partition PartitionText(const char* text, const Dimensions& dimensions) {
  return ValueOf(PartitionGraph(ValueOf(ParseProgram(text)), dimensions));
}

std::vector<int64_t> TunedRows(const Dimension& rows) {
  const Dimensions dimensions = {{"M", rows}};
  std::vector<int64_t> sizes;
  for (const TuningPoint& point : TuningPoints(PartitionText(kLayer, dimensions), dimensions)) {
    sizes.push_back(point.sizes.at("N0"));
  }
  return sizes;
}

TEST(OpenRanges, AreTunedAtTheirTypicalSizesAlone) {
  EXPECT_THAT(TunedRows({{0, Range::kOpen}, {7, 77}}), ElementsAre(7, 77));
  EXPECT_THAT(TunedRows({.range = {0, 131072}, .typical = {77}, .capped = true}), ElementsAre(77));
  EXPECT_THAT(TunedRows({{100, Range::kOpen}}), ElementsAre(100));
  EXPECT_EQ(CommonestSizes({{"M", {{1, Range::kOpen}}}}), (Sizes{{"M", 32}}));
}

TEST(OpenRanges, LeaveALadderToAClosedRangeBesideThem) {
  const Dimensions dimensions = {{"B", OpenAround(2)}, {"S", {{1, 16}}}};
  const Step step = {.sizes = {{"N0", Index::Symbol("B") * Index::Symbol("S")}}};
  std::vector<int64_t> sizes;
  for (const auto& [at, weight] : SizesOfStep(step, dimensions)) sizes.push_back(at.at("N0"));
  EXPECT_THAT(sizes, ElementsAre(2, 8, 32));
}

TEST(TuningPoints, KeepToARangesStep) {
  for (const int64_t rows : TunedRows({.range = {24, 1000}, .step = 24})) EXPECT_EQ(rows % 24, 0);
}

TEST(OpenRanges, GiveTheKeysOfClosedOnes) {
  const auto keys = [](const Partition& partition) {
    std::vector<std::string> all;
    for (const Workload& workload : partition.workloads) all.push_back(workload.key);
    return all;
  };
  const Partition open =
      PartitionText(kMaskedAttention, {{"B", OpenAround(1)}, {"S", OpenAround(50)}});
  EXPECT_EQ(keys(open), keys(PartitionText(kMaskedAttention, {{"B", {{1, 8}}}, {"S", {{1, 64}}}})));
  const Program graph = ValueOf(ParseProgram(kMaskedAttention));
  for (const Sizes& sizes :
       {Sizes{{"B", 2}, {"S", 5}}, {{"B", 2}, {"S", 0}}, {{"B", 0}, {"S", 3}}}) {
    EXPECT_TRUE(ComputesTheSame(graph, open, sizes));
  }
}

TEST(OpenRanges, GiveAPeriodicExtentTheKeyOfAPlainOne) {
  const auto strided = [](const std::string& length) {
    return Cat("input X: f32[", length, ", 3]\n const W: f32[5, 3, 3]\n output Y[i, n]: f32[(",
               length,
               " + 1) / 2, 5] = sum(t < 3, c < 3, pad(X[2 * i + t - 1, c], 0) * W[n, c, t])");
  };
  const std::string periodic = strided("32 * K + R % 8 - 7");
  const Partition partition =
      PartitionText(periodic.c_str(), {{"K", {{1, Range::kOpen}}}, {"R", {{0, 7}}}});
  EXPECT_EQ(partition.workloads[0].key,
            PartitionText(strided("H").c_str(), {{"H", {{1, 99}}}}).workloads[0].key);
  for (const int64_t r : {0, 3, 7}) {
    EXPECT_TRUE(ComputesTheSame(ValueOf(ParseProgram(periodic)), partition, {{"K", 2}, {"R", r}}));
  }
}

TEST(OpenRanges, AreServedByTheRecordOfATypicalSize) {
  const Dimensions dimensions = {{"M", OpenAround(40)}};
  const Partition partition = PartitionText(kLayer, dimensions);
  const Workload& workload = partition.workloads[0];
  const Space space(workload.program, {{"N0", 40}}, WideTarget());
  const Record record = {.key = workload.key,
                         .family = workload.family,
                         .sizes = {{"N0", 40}},
                         .target = WideTarget().ToString(),
                         .schedule = space.Neighbours(space.Default()).at(0),
                         .cost_us = 1};
  const WorkloadPlan plan =
      MakePlan(partition, dimensions, WideTarget(), {&record, 1}).workloads[0];
  EXPECT_EQ(plan.match, Match::kExact);
  EXPECT_EQ(plan.variants[plan.VariantFor(record.sizes)].schedule, record.schedule);
}

TEST(OpenRanges, GetAVariantOnlyWhereItPays) {
  const auto plan_for = [](int64_t rows, FastAt fast_at) {
    const Dimensions dimensions = {{"M", OpenAround(rows)}};
    return MakePlan(PartitionText(kLayer, dimensions), dimensions, WideTarget(), {}, fast_at)
        .workloads[0];
  };
  const WorkloadPlan batched = plan_for(1, FastAt::kAllSizes);
  EXPECT_EQ(batched.variants[batched.VariantFor({{"N0", 1}})].schedule.stages[0].registers[0], 1);
  EXPECT_GT(batched.variants[batched.VariantFor({{"N0", 999}})].schedule.stages[0].registers[0], 1);
  EXPECT_THAT(plan_for(1, FastAt::kTuningPoints).variants, SizeIs(1));
  EXPECT_THAT(plan_for(400, FastAt::kAllSizes).variants, SizeIs(1));
}

TEST(OpenRanges, GetAVariantBesideATileThatJustFits) {
  constexpr char kFrames[] = R"(
    input X: f32[M]
    const W: f32[258, 256]
    output Y[m, n]: f32[M / 128 - 1, 258] = sum(k < 256, X[128 * m + k] * W[n, k]))";
  const Dimensions dimensions = {{"M", {{256, Range::kOpen}, {600}}}};
  const Target target = ValueOf(ParseTarget("x86-64-v3", 2));
  const WorkloadPlan plan =
      MakePlan(PartitionText(kFrames, dimensions), dimensions, target, {}).workloads[0];
  const auto tile_rows = [&](int64_t samples) {
    return plan.variants[plan.VariantFor({{"N0", samples}})].schedule.stages[0].registers[0];
  };
  EXPECT_EQ(tile_rows(600), 3);
  EXPECT_EQ(tile_rows(675), 4);
}

Lowered LowerDefault(const char* text, const Sizes& sizes) {
  const Program program = ValueOf(ParseProgram(text));
  return ValueOf(Lower(program, Space(program, sizes, WideTarget()).Default(), WideTarget()));
}

TEST(DefaultSchedules, KeepTheirScratchAsTheInputGrows) {
  const Lowered lowered = LowerDefault(R"(
    input X: f32[B, H, W, 32]
    const D: f32[32, 3, 3]
    const P: f32[48, 32]
    let S[b, y, x, c]: f32[B, H, W, 32] =
        sum(i < 3, j < 3, pad(X[b, y + i - 1, x + j - 1, c], 0) * D[c, i, j])
    output Y[b, y, x, n]: f32[B, H, W, 48] = sum(c < 32, S[b, y, x, c] * P[n, c]))",
                                       {{"B", 1}, {"H", 9}, {"W", 11}});
  EXPECT_TRUE(lowered.scratch_bytes.is_constant()) << lowered.scratch_bytes.ToString();
}

TEST(DefaultSchedules, DoNotRepeatASumForEachPieceOfItsRow) {
  const Lowered lowered = LowerDefault(R"(
    input X: f32[4, N]
    let Total[i]: f32[4] = sum(j < N, X[i, j])
    output Y[i, j]: f32[4, N] = X[i, j] / Total[i])",
                                       {{"N", 50}});
  ASSERT_THAT(lowered.passes, SizeIs(1));
  for (const Var& tile : lowered.passes[0].tiles) EXPECT_TRUE(tile.extent().is_constant());
}

// A loop over the rows of X, with work before it, inside it and after it.
Model ScanningModel() {
  Model model{.program = ValueOf(ParseProgram(R"(
    input X: f32[T, 8]
    input Row: f32[8]
    input Total: f32[8]
    input Last: f32[8]
    const W: f32[8, 8]
    output Y[i]: f32[8] = tanh(Last[i])
    output Zero[i]: f32[8] = 0
    let Mixed[i]: f32[8] = sum(k < 8, Total[k] * W[i, k])
    output Next[i]: f32[8] = sum(k < 8, Mixed[k] * W[k, i]) + Row[i])")),
              .output_names = {"y"},
              .dimensions = {{"T", OpenAround(70)}, {"turn", {{0, Range::kOpen}}}}};
  const auto row = [](const char* name) { return Tensor{name, Type::kF32, {8}}; };
  model.flow = {{Loop{.turn = "turn",
                      .most_turns = Index::Symbol("T"),
                      .carried = {{row("Zero"), row("Total"), row("Next"), row("Last")}},
                      .scanned = {{model.program.operands[0].tensor, row("Row")}}}}};
  return model;
}

TEST(Turns, WeighTheStepsOfALoopsBody) {
  const Model model = ScanningModel();
  EXPECT_THAT(TurnsOfOutputs(model), ElementsAre(1, 1, 70));
  const Alternatives alternatives = ValueOf(FindAlternatives(model, {}));
  const Partition partition = PartitionOf(alternatives, DefaultCover(alternatives));
  std::vector<double> weights;
  for (const TuningPoint& point : TuningPoints(partition, alternatives.dimensions)) {
    weights.push_back(point.weight);
  }
  EXPECT_THAT(weights, UnorderedElementsAre(1, 1, 70, 70));
  const std::vector<double> each_us(alternatives.points.size(), 1);
  EXPECT_EQ(CostOf(DefaultCover(alternatives), OptionTimes(alternatives, each_us)), 142);
}

TEST(Turns, AreInThePlansKeyButSymbolsOfTheFlowAreNot) {
  Model model = ScanningModel();
  const auto key = [&] { return PlanKey(ValueOf(FindAlternatives(model, {}))); };
  const std::string flat =
      PlanKey(ValueOf(FindAlternatives(model.program, {{"T", OpenAround(70)}}, {})));
  EXPECT_NE(key(), flat);
  model.flow.clear();
  EXPECT_THAT(TurnsOfOutputs(model), IsEmpty());
  EXPECT_EQ(key(), flat);
}

}  // namespace
}  // namespace whet
