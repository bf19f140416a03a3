#include <algorithm>
#include <cmath>

#include "compiler/ir/text.h"
#include "measure/cores.h"
#include "measure/guarded_buffer.h"
#include "measure/lru_cache.h"
#include "measure/reference.h"
#include "measure/stopwatch.h"
#include "measure/test_data.h"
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

TestData DataFor(std::string_view text) {
  return ValueOf(MakeTestData(ValueOf(ParseProgram(text))));
}

Reference ReferenceFor(std::string_view text) {
  return {ValueOf(ParseProgram(text)), DataFor(text)};
}

std::vector<double> Numbers(const Array& array) {
  std::vector<double> numbers(array.size());
  for (int64_t i = 0; i < array.size(); ++i) numbers[i] = array.GetReal(i);
  return numbers;
}

// The right output Y, with `change(offset, value)` applied to each element.
Arrays Changed(const Reference& reference, const std::function<double(int64_t, double)>& change) {
  const Array& right = reference.data().outputs.at("Y");
  Array changed(right.type(), right.shape());
  for (int64_t i = 0; i < right.size(); ++i) changed.SetReal(i, change(i, right.GetReal(i)));
  return {{"Y", changed}};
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
  const std::vector<double> sums = Numbers(DataFor(kLongDense).outputs.at("Y"));
  EXPECT_THAT(std::ranges::min(sums), AllOf(Ge(-5), Le(-1)));
  EXPECT_THAT(std::ranges::max(sums), AllOf(Ge(1), Le(5)));
}

TEST(TestData, IsTheSameEveryTime) {
  EXPECT_EQ(Numbers(DataFor(kLongDense).operands.at("X")),
            Numbers(DataFor(kLongDense).operands.at("X")));
}

TEST(TestData, HonoursDeclaredValues) {
  Program program = ValueOf(ParseProgram(kLongDense));
  program.operands[1].values = {2, 3};
  EXPECT_THAT(Numbers(ValueOf(MakeTestData(program)).operands.at("W")), Each(AllOf(Ge(2), Le(3))));
}

TEST(TestData, BytesUseTheirWholeRange) {
  const TestData data = DataFor("input X: i8[9000]\noutput Y[i]: i8[9000] = X[i]");
  const auto [lowest, highest] = std::ranges::minmax(Numbers(data.operands.at("X")));
  EXPECT_EQ(lowest, -128);
  EXPECT_EQ(highest, 127);
}

TEST(TestData, LookupsReachBothEndsOfTheirTable) {
  const TestData data = DataFor(R"(
    input I: i64[500]
    const T: f32[7]
    output Y[i]: f32[500] = T[I[i]])");
  const auto [lowest, highest] = std::ranges::minmax(Numbers(data.operands.at("I")));
  EXPECT_EQ(lowest, 0);
  EXPECT_EQ(highest, 6);
}

TEST(TestData, AvoidsOutputsThatAreNotNumbers) {
  const TestData data = DataFor("input X: f32[99]\noutput Y[i]: f32[99] = log(X[i])");
  EXPECT_THAT(Numbers(data.outputs.at("Y")), Each(AllOf(Ge(-10), Le(0))));
}

TEST(Reference, AcceptsASumTakenBackwardsButNotOneWithATermMissing) {
  Reference reference = ReferenceFor(kLongDense);
  const auto x = reference.data().operands.at("X").elements<float>();
  const auto w = reference.data().operands.at("W").elements<float>();
  const auto sum_down_to = [&](int last) {
    return Changed(reference, [&](int64_t offset, double /*right*/) {
      float sum = 0;
      for (int k = 4095; k >= last; --k)
        sum += x[offset / 33 * 4096 + k] * w[offset % 33 * 4096 + k];
      return sum;
    });
  };
  EXPECT_OK(reference.Check(sum_down_to(0), 1));
  EXPECT_THAT(reference.Check(sum_down_to(1), 1), FailsWith("Y[0, "));
}

TEST(Reference, FindsOneBadElementWhereverItIs) {
  Reference reference = ReferenceFor(kLongDense);
  for (const double error : {0.01, double{NAN}, double{INFINITY}}) {
    const Arrays outputs =
        Changed(reference, [&](int64_t offset, double y) { return offset == 164 ? y + error : y; });
    EXPECT_THAT(reference.Check(outputs, 1), FailsWith("Y[4, 32] is"));
  }
}

TEST(Reference, AllowsMoreToAnImplementationThatDeclaresIt) {
  Reference reference = ReferenceFor(kLongDense);
  const Arrays outputs = Changed(reference, [](int64_t, double y) { return y + 1e-3; });
  EXPECT_FALSE(reference.Check(outputs, 1).ok());
  EXPECT_OK(reference.Check(outputs, 20));
}

TEST(Reference, AllowsForCancellation) {
  Program program = ValueOf(ParseProgram(R"(
    input X: f32[9]
    input Z: f32[9]
    output Y[i]: f32[9] = X[i] - Z[i])"));
  for (Operand& operand : program.operands) operand.values = {1000, 1001};
  Reference reference(program, ValueOf(MakeTestData(program)));
  // The first is one unit in the last place of the operands.
  EXPECT_OK(reference.Check(Changed(reference, [](int64_t, double y) { return y + 6e-5; }), 1));
  EXPECT_FALSE(
      reference.Check(Changed(reference, [](int64_t, double y) { return y + 0.1; }), 1).ok());
}

TEST(Reference, IntegersAreExact) {
  Reference reference = ReferenceFor("input X: i32[5000]\noutput Y[i]: i32[5000] = X[i] * X[i]");
  EXPECT_THAT(
      reference.Check(Changed(reference, [](int64_t i, double y) { return y + (i == 7); }), 1),
      FailsWith("Y[7]"));
}

TEST(Reference, QuantisedOutputsMayBeOneStepOffButRarely) {
  Reference reference =
      ReferenceFor("input X: f32[5000]\noutput Y[i]: i8[5000] = i8(round(X[i] * 100))");
  const auto off = [&](int count, int steps) {
    return Changed(reference, [=](int64_t i, double y) { return i < count ? y + steps : y; });
  };
  EXPECT_OK(reference.Check(off(3, 1), 1));
  EXPECT_FALSE(reference.Check(off(50, 1), 1).ok());
  EXPECT_FALSE(reference.Check(off(1, 2), 1).ok());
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
