#include <algorithm>
#include <set>

#include "compiler/ir/text/text.h"
#include "measure/harness/cores.h"
#include "measure/harness/guarded_buffer.h"
#include "measure/harness/lru_cache.h"
#include "measure/harness/stopwatch.h"
#include "measure/judge/reference.h"
#include "measure/judge/test_data.h"
#include "tests/status_matchers.h"

namespace whet {
namespace {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::Ge;
using ::testing::Le;
using Edge = GuardedBuffer::Edge;

constexpr char kLongDense[] = R"(
  input X: f32[5, 4096]
  const W: f32[33, 4096]
  output Y[m, n]: f32[5, 33] = sum(k < 4096, X[m, k] * W[n, k]))";

Reference DataFor(std::string_view text) {
  return ValueOf(MakeTestData(ValueOf(ParseProgram(text))));
}

std::vector<double> Numbers(const Array& array) {
  std::vector<double> numbers(array.size());
  for (int64_t i = 0; i < array.size(); ++i) numbers[i] = array.GetReal(i);
  return numbers;
}

void Poke(std::byte* address) { *static_cast<volatile std::byte*>(address) = std::byte{0}; }

TEST(MakeTestData, RefusesOutputsThatAreAllNan) {
  const std::string stage = " output Y[i]: f32[40] = log(X[i] - 5)";
  EXPECT_THAT(MakeTestData(ValueOf(ParseProgram("input X: f32[40]" + stage))), FailsWith("NaN"));
  EXPECT_OK(MakeTestData(ValueOf(ParseProgram("input X: f32[40] in 6..9" + stage))));
}

TEST(GuardedBufferDeathTest, FaultsOneBytePastTheChosenEdge) {
  const std::span<std::byte> none;
  const GuardedBuffer ending = ValueOf(GuardedBuffer::Make(100, Edge::kEnd));
  const GuardedBuffer starting = ValueOf(GuardedBuffer::Make(100, Edge::kStart));
  const GuardedBuffer constant = ValueOf(GuardedBuffer::ReadOnly(ending.bytes(), Edge::kEnd));
  EXPECT_DEATH(Poke(ending.bytes().data() + 100), "");
  EXPECT_DEATH(Poke(starting.bytes().data() - 1), "");
  EXPECT_DEATH(Poke(constant.bytes().data()), "");
  EXPECT_OK(GuardedBuffer::ReadOnly(none, Edge::kEnd));
}

TEST(GuardedBuffer, NoticesAWriteOnTheSideWithoutAGuard) {
  const GuardedBuffer buffer = ValueOf(GuardedBuffer::Make(100, Edge::kEnd));
  buffer.Fill(std::byte{0});
  EXPECT_TRUE(buffer.SlackIsIntact());
  Poke(buffer.bytes().data() - 1);
  EXPECT_FALSE(buffer.SlackIsIntact());
}

TEST(TestData, LongSumsHaveBothSignsAndStayNearOne) {
  const std::vector<double> sums = Numbers(DataFor(kLongDense).outputs().at("Y"));
  EXPECT_THAT(std::ranges::min(sums), AllOf(Ge(-5), Le(-1)));
  EXPECT_THAT(std::ranges::max(sums), AllOf(Ge(1), Le(5)));
}

TEST(TestData, IsTheSameEveryTime) {
  EXPECT_EQ(Numbers(DataFor(kLongDense).operands().at("X")),
            Numbers(DataFor(kLongDense).operands().at("X")));
}

TEST(TestData, HonoursDeclaredValues) {
  Program program = ValueOf(ParseProgram(kLongDense));
  program.operands[1].values = {2, 3};
  EXPECT_THAT(Numbers(ValueOf(MakeTestData(program)).operands().at("W")),
              Each(AllOf(Ge(2), Le(3))));
}

TEST(TestData, BytesUseTheirWholeRange) {
  const Reference data = DataFor("input X: i8[9000]\noutput Y[i]: i8[9000] = X[i]");
  const auto [lowest, highest] = std::ranges::minmax(Numbers(data.operands().at("X")));
  EXPECT_EQ(lowest, -128);
  EXPECT_EQ(highest, 127);
}

TEST(TestData, LookupsReachBothEndsOfTheirTable) {
  const Reference data = DataFor(R"(
    input I: i64[500]
    const T: f32[7]
    output Y[i]: f32[500] = T[I[i]])");
  const auto [lowest, highest] = std::ranges::minmax(Numbers(data.operands().at("I")));
  EXPECT_EQ(lowest, 0);
  EXPECT_EQ(highest, 6);
}

TEST(TestData, AvoidsOutputsThatAreNotNumbers) {
  const Reference data = DataFor("input X: f32[99]\noutput Y[i]: f32[99] = log(X[i])");
  EXPECT_THAT(Numbers(data.outputs().at("Y")), Each(AllOf(Ge(-10), Le(0))));
}

TEST(TestData, RequantisedOutputsUseTheirRangeAndSeldomSaturate) {
  for (const int terms : {16, 576, 4608}) {
    for (const char* value :
         {"round(f32(S[m, n] + B[n]) * Scale[n]) + f32(Z[])",
          "round(max(f32(S[m, n]) * Scale[n] * 0.01 + 0.5, 0) / Step[]) + f32(Z[])",
          "round((f32(i32(u8(round(f32(S[m, n]) * Scale[n]) + f32(Z[]))) - i32(Z[])) * Step[] + "
          "f32(i32(A[m, n]) - i32(Z[])) * Step[]) * Inverse[]) + f32(Z[])"}) {
      const Reference data = DataFor(
          Cat("input X: u8[40, ", terms, "] const W: i8[50, ", terms, "] input A: u8[40, 50] ",
              "const B: i32[50] const Z: u8 const Scale: f32[50] in 0.0078125..0.015625 ",
              "const Step: f32 in 0.005..0.02 const Inverse: f32 in 64..128 ",
              "let S[m, n]: i32[40, 50] = sum(k < ", terms, ", i32(X[m, k]) * i32(W[n, k])) ",
              "output Y[m, n]: u8[40, 50] = u8(", value, ")"));
      const std::vector<double> bytes = Numbers(data.outputs().at("Y"));
      SCOPED_TRACE(Cat(terms, " terms in ", value));
      EXPECT_LT(std::ranges::count(bytes, 0) + std::ranges::count(bytes, 255), 200);
      EXPECT_GT(std::set(bytes.begin(), bytes.end()).size(), 50);
    }
  }
}

TEST(TestData, AQuantiserWithALargeStepGetsLargeValues) {
  const Reference data = DataFor(R"(
    input X: f32[999]
    input Step: f32 in 0.5..2
    output Y[i]: i8[999] = i8(round(X[i] / Step[])))");
  const std::vector<double> bytes = Numbers(data.outputs().at("Y"));
  EXPECT_GT(std::set(bytes.begin(), bytes.end()).size(), 20);
}

TEST(Surroundings, FollowTheSizeOfTheModel) {
  constexpr int64_t kMiB = 1 << 20;
  const Target machine = {.l2_bytes = kMiB, .threads = 2};
  const auto in_model_of = [&](int64_t bytes) {
    return SurroundingsIn(bytes, kMiB, machine, 32 * kMiB);
  };
  EXPECT_EQ(in_model_of(kMiB), Surroundings());
  EXPECT_EQ(in_model_of(2 * kMiB), (Surroundings{kMiB / 2, false}));
  EXPECT_EQ(in_model_of(14 * kMiB), (Surroundings{2 * kMiB, false}));
  EXPECT_EQ(in_model_of(100 * kMiB), (Surroundings{2 * kMiB, true}));
}

TEST(LruCache, ForgetsWhatWasUsedLongestAgo) {
  LruCache<int> cache;
  for (const char* key : {"a", "b", "c"}) cache.Insert(key, 0, 10);
  cache.Find("a");
  cache.Trim(20);
  EXPECT_EQ(cache.Find("b"), nullptr);
  EXPECT_NE(cache.Find("c"), nullptr);
  EXPECT_NE(cache.Find("a"), nullptr);
  cache.Trim(0);
  EXPECT_NE(cache.Find("a"), nullptr);
}

TEST(Cores, ListsHaveRanges) {
  EXPECT_THAT(ValueOf(ParseCores("7,0,2-4,3")), ElementsAre(0, 2, 3, 4, 7));
  for (const char* text : {"", "a", "1,", "-1", "3-2", "1-2-3", "0-99999999"}) {
    EXPECT_THAT(ParseCores(text), FailsWith("not a list of cores")) << text;
  }
}

}  // namespace
}  // namespace whet
