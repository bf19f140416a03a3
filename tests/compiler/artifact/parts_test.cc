#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>
#include <vector>

#include "compiler/artifact/graph_hash.h"
#include "compiler/artifact/memory_plan.h"
#include "compiler/codegen/jit.h"
#include "tests/compiler/artifact/test_models.h"

namespace whet {
namespace {

TEST(MemoryPlan, BuffersInUseTogetherNeverOverlap) {
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    std::vector<Lifetime> buffers(30);
    for (Lifetime& buffer : buffers) {
      buffer.bytes = static_cast<int64_t>(random() % 5 * (random() % 1000));
      buffer.first = static_cast<int>(random() % 20);
      buffer.last = buffer.first + static_cast<int>(random() % 5);
    }
    const MemoryPlan plan = PlanMemory(buffers);
    const auto end = [&](size_t i) { return plan.offsets[i] + buffers[i].bytes; };
    for (size_t a = 0; a < buffers.size(); ++a) {
      ASSERT_TRUE(plan.offsets[a] >= 0 && plan.offsets[a] % 64 == 0 && end(a) <= plan.bytes);
      for (size_t b = 0; b < a; ++b) {
        if (buffers[a].last < buffers[b].first || buffers[b].last < buffers[a].first) continue;
        ASSERT_GE(std::max(plan.offsets[a], plan.offsets[b]), std::min(end(a), end(b)));
      }
    }
  }
}

TEST(MemoryPlan, AChainNeedsTwoBuffers) {
  std::vector<Lifetime> chain(100);
  for (int step = 0; step < chain.size(); ++step) chain[step] = {1000, step, step + 1};
  EXPECT_EQ(PlanMemory(chain).bytes, 2 * 1024);
}

TEST(MemoryPlan, PrefersWarmMemoryToATighterFit) {
  const std::vector<Lifetime> buffers = {{64, 0, 1}, {64, 1, 9}, {640, 1, 5}, {64, 6, 6}};
  const MemoryPlan plan = PlanMemory(buffers);
  EXPECT_EQ(plan.offsets[3], plan.offsets[2]);
}

GraphIdentity IdentityOf(const std::string& text) {
  return IdentifyGraph(ValueOf(ParseProgram(text)));
}

constexpr const char* kAffine = R"(
  input X: f32[4]
  const A: f32[4]
  const B: f32[4]
  let P[i]: f32[4] = X[i] * A[i]
  let Q[i]: f32[4] = exp(B[i])
  output Y[i]: f32[4] = P[i] - Q[i]
)";

TEST(GraphIdentity, IgnoresNamesAndOrder) {
  const GraphIdentity first = IdentityOf(kAffine);
  const GraphIdentity second = IdentityOf(R"(
    const A: f32[4]
    const w7: f32[4]
    input data: f32[4]
    let t1[i]: f32[4] = exp(A[i])
    let t0[i]: f32[4] = data[i] * w7[i]
    output result[i]: f32[4] = t0[i] - t1[i]
  )");
  EXPECT_EQ(first.hash, second.hash);
  EXPECT_EQ(first.places.at("A"), second.places.at("w7"));
  EXPECT_EQ(first.places.at("B"), second.places.at("A"));
}

TEST(GraphIdentity, SeesAnyChangeInTheComputation) {
  for (const auto& [from, to] : {std::pair{"exp(", "log("},
                                 {"P[i] - Q[i]", "Q[i] - P[i]"},
                                 {"exp(B[i])", "exp(A[i])"},
                                 {"const B", "input B"},
                                 {"B: f32[4]", "B: f32[5]"}}) {
    std::string text = kAffine;
    text.replace(text.find(from), std::string_view(from).size(), to);
    EXPECT_NE(IdentityOf(text).hash, IdentityOf(kAffine).hash) << to;
  }
}

TEST(OneOffRunner, SmallAndLargeProgramsGiveTheSameAnswers) {
  OneOffRunner runner;
  for (const int64_t rows : {3, 3000, 3000}) {
    const Model model = ModelOf(
        Cat("const W: f32[", rows, ", 50]\noutput T[j, i]: f32[50, ", rows, "] = W[i, j] * 2"));
    ExpectAsReference(model, {}, {}, {ValueOf(runner.Run(model.program, model.weights)).at("T")});
    EXPECT_THAT(runner.Run(model.program, {}), FailsWith("W"));
  }
}

TEST(LoadedKernel, RefusesWhatIsNoObject) {
  EXPECT_FALSE(LoadedKernel::Load({.object = "not an object"}).ok());
}

}  // namespace
}  // namespace whet
