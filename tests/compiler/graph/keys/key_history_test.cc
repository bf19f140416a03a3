#include "compiler/graph/keys/key_history.h"

#include "compiler/graph/planning/earlier_plan.h"
#include "compiler/ir/text/text.h"
#include "compiler/schedule/space/space.h"
#include "tests/status_matchers.h"

namespace whet {
namespace {

std::string StemOfBody(const std::string& body) {
  const std::string key = ToString(ValueOf(ParseProgram(
      Cat("input x0: f32[8, 8]  input x1: f32[8, 8]  const w0: f32[8, 8]  const w1: f32[8]\n"
          "const w2: f32[8]  const w3: f32 in 4..8  output y0[i0, i1]: f32[8, 8] = ",
          body))));
  return StemOfKey(key, 1).value_or(KeyStem()).text;
}

constexpr char kDense[] = "sum(r0 < 8, x0[i0, r0] * w0[i1, r0])";

TEST(KeyHistory, WhatVersion2RespelledHasOneStem) {
  const std::pair<std::string, std::string> changes[] = {
      {"max(r0 < 8, x0[r0, i1])", "maximum(r0 < 8, x0[r0, i1])"},
      {"min(x0[i0, i1], w3[])", "minimum(x0[i0, i1], w3[])"},
      {"log(sum(r0 < 8, exp(x0[r0, i1])))", "log1p(f32(sum(r0 < 8, f64(exp(x0[r0, i1]))) - 1))"},
      {"exp(x0[i0, i1]) - 1", "expm1(x0[i0, i1])"},
      {"log(exp(x0[i0, i1]) + 1)", "log1p(exp(x0[i0, i1]))"},
      {"t * 0.5 * (erf(t * 0.70710677) + 1) where t = x0[i0, i1]",
       "t * 0.5 * erfc(t * -0.70710677) where t = x0[i0, i1]"},
      {"t * 0.5 * (tanh(t * (t * t * 0.035677407 + 0.7978846)) + 1) where t = x0[i0, i1]",
       "t / (exp(t * (t * t * -0.071354814 + -1.5957692)) + 1) where t = x0[i0, i1]"},
      {"sum(r0 < 8, x0[r0, i1]) * 0.11111111", "sum(r0 < 8, x0[r0, i1]) / 9"},
      {"round(x0[i0, i1] * w3[])", "round(x0[i0, i1] / w3[])"},
      {Cat("floor(", kDense, " + w1[i1])"), Cat("floor((", kDense, " + w2[i1]) / w3[] + w1[i1])")}};
  for (const auto& [before, after] : changes) {
    EXPECT_EQ(StemOfBody(before), StemOfBody(after));
    EXPECT_NE(StemOfBody(before), "");
  }
}

TEST(KeyHistory, OtherComputationsKeepTheirOwnStems) {
  const std::pair<std::string, std::string> strangers[] = {
      {"min(r0 < 8, x0[r0, i1])", "maximum(r0 < 8, x0[r0, i1])"},
      {"exp(x0[i0, i1])", "expm1(x0[i0, i1])"},
      {"x0[i0, i1] * x1[i0, i1]", "x0[i0, i1] / x1[i0, i1]"},
      {"x0[i0, i1] * 0.5", "x0[i0, i1] / 9"},
      {"1 / sqrt(x0[i0, i1])", "sqrt(x0[i0, i1])"},
      {kDense, Cat(kDense, " + w1[i1]")},
      {kDense, Cat("max(", kDense, ", 0)")}};
  for (const auto& [before, after] : strangers) EXPECT_NE(StemOfBody(before), StemOfBody(after));
}

TEST(KeyHistory, OnlyKeysOfEarlierVersionsHaveStems) {
  const std::string key = "input x0: f32[8]\noutput y0[i0]: f32[8] = exp(x0[i0])\n";
  EXPECT_FALSE(StemOfKey(key, 1).value_or(KeyStem{.respelled = true}).respelled);
  EXPECT_EQ(StemOfKey(key, kKeyVersion), std::nullopt);
  EXPECT_EQ(StemOfKey(key, 0), std::nullopt);
  EXPECT_EQ(StemOfKey("input x0: f32[8]", 1), std::nullopt);
  EXPECT_EQ(StemOfKey("not a key", 1), std::nullopt);
}

class EarlierPlans : public testing::Test {
 protected:
  // Equal dense layers, and a narrower one.
  Alternatives Chain(int layers) const {
    std::string text = "input T0: f32[4, 16]  const V: f32[8, 16]\n";
    for (int i = 1; i <= layers; ++i) {
      text +=
          Cat("const W", i, ": f32[16, 16]  let T", i,
              "[m, n]: f32[4, 16] = ", "tanh(sum(k < 16, T", i - 1, "[m, k] * W", i, "[n, k]))\n");
    }
    text += Cat("output Y[m, n]: f32[4, 8] = sum(k < 16, T", layers, "[m, k] * V[n, k])");
    return ValueOf(FindAlternatives(ValueOf(ParseProgram(text)), {}, {}));
  }

  EarlierPlan PlanOf(const Alternatives& alternatives) const {
    EarlierPlan earlier{"a hash of old keys", {DefaultCover(alternatives)}};
    for (const Workload& workload : PartitionOf(alternatives, earlier.plan.cover).workloads) {
      earlier.plan.records.push_back({.key = workload.key,
                                      .family = workload.family,
                                      .target = target_.ToString(),
                                      .schedule = Space(workload.program, {}, target_).Default(),
                                      .cost_us = 1,
                                      .trial = std::ssize(earlier.plan.records) + 1});
    }
    return earlier;
  }

  const Target target_ = ValueOf(ParseTarget("x86-64-v3"));
};

TEST_F(EarlierPlans, EachOfTwoModelsWithTheSameWorkloadsFindsItsOwn) {
  const std::vector<EarlierPlan> plans = {PlanOf(Chain(2)), PlanOf(Chain(3))};
  EXPECT_EQ(RecognizePlan(Chain(2), target_, plans), std::pair(0, plans[0].plan.cover));
  EXPECT_EQ(RecognizePlan(Chain(3), target_, plans), std::pair(1, plans[1].plan.cover));
  EXPECT_EQ(RecognizePlan(Chain(4), target_, plans), std::nullopt);
}

TEST_F(EarlierPlans, ACoverIsFoundAgainWhenTheOptionsHaveMoved) {
  std::vector<EarlierPlan> plans = {PlanOf(Chain(2))};
  const Cover cover = plans[0].plan.cover;
  for (int& option : plans[0].plan.cover) option += 5;
  EXPECT_EQ(RecognizePlan(Chain(2), target_, plans), std::pair(0, cover));

  plans.push_back(PlanOf(Chain(2)));
  EXPECT_EQ(RecognizePlan(Chain(2), target_, plans), std::pair(1, cover));
}

TEST_F(EarlierPlans, OneWhoseScheduleIsNoLongerValidIsPassedOver) {
  std::vector<EarlierPlan> plans = {PlanOf(Chain(2))};
  plans[0].plan.records[0].schedule.stages.clear();
  EXPECT_EQ(RecognizePlan(Chain(2), target_, plans), std::nullopt);
}

}  // namespace
}  // namespace whet
