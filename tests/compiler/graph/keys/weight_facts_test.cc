#include "compiler/graph/keys/weight_facts.h"

#include <cmath>
#include <string>

#include "compiler/graph/keys/key_history.h"
#include "compiler/graph/partition.h"
#include "compiler/ir/text/text.h"
#include "tests/status_matchers.h"

namespace whet {
namespace {

using testing::HasSubstr;
using testing::Not;

// What is noted of weights that have `special` once, and otherwise run from -`most` to `most`.
std::string FactsOf(Type type, int most, double special, const char* target = "x86-64-v3") {
  const Tensor tensor = {"W", type, {1 << 14}};
  Array array(type, {1 << 14});
  const int middle = type == Type::kU8 ? 128 : 0;
  for (int i = 0; i < array.size(); ++i) array.SetReal(i, middle + i % (2 * most + 1) - most);
  array.SetReal(array.size() - 1, special);
  Model model{.program = {{{tensor, true}}}, .weights = {{"W", array}}};
  NoteWeightFacts(ValueOf(ParseTarget(target)), model);
  const std::string text = ToString(model.program);
  return text.substr(text.find(']') + 1, text.find('\n') - text.find(']') - 1);
}

TEST(WeightFacts, NameAHalfTypeOnlyIfItHoldsEveryValue) {
  for (const double value : {0x1.004p0, 65504.0, 0x1p-24, 0x3ffp-24, -0.0}) {
    EXPECT_EQ(FactsOf(Type::kF32, 100, value), " as f16") << value;
  }
  for (const double value : {65536.0, 0x1p-25, 0x3p-25, 0x1.02p100, HUGE_VAL}) {
    EXPECT_EQ(FactsOf(Type::kF32, 100, value), " as bf16") << value;
  }
  for (const double value : {0x1.002p0, 0x7ffp-25, 0.1}) {
    EXPECT_EQ(FactsOf(Type::kF32, 100, value), "") << value;
  }
  EXPECT_EQ(FactsOf(Type::kF32, 100, 0x1.004p0, "x86-64"), "");
}

TEST(WeightFacts, CallBytesSmallOnlyIfFewPairsSaturateAndTheTargetCares) {
  EXPECT_EQ(FactsOf(Type::kI8, 64, -128), " small");
  EXPECT_EQ(FactsOf(Type::kU8, 70, 255), " small");
  EXPECT_EQ(FactsOf(Type::kI8, 127, 0), "");
  for (const char* target : {"x86-64", "x86-64-v3+vnni", "x86-64-v4+vnni", "aarch64+dotprod"}) {
    EXPECT_EQ(FactsOf(Type::kI8, 64, 0, target), "") << target;
  }
}

std::string KeyWithWeights(const std::string& fact, const std::string& weights) {
  const Program graph =
      ValueOf(ParseProgram(Cat("input X: f32[4, 64]  const W: f32[64, 64] ", fact,
                               " const S: f32[64]", " let V[k, n]: f32[64, 64] = ", weights,
                               " output Y[m, n]: f32[4, 64] = sum(k < 64, X[m, k] * V[k, n])")));
  return ValueOf(PartitionGraph(graph, {})).workloads.at(0).key;
}

TEST(WeightFacts, ReachAKeyThroughRearrangingButNotThroughArithmetic) {
  EXPECT_THAT(KeyWithWeights("as f16", "W[n, k]"), HasSubstr("] as f16\n"));
  EXPECT_THAT(KeyWithWeights("as f16", "pad(W[n, k - 1], 0)"), HasSubstr("] as f16\n"));
  EXPECT_THAT(KeyWithWeights("as f16", "W[n, k] * S[n]"), Not(HasSubstr(" as ")));
}

TEST(WeightFacts, LeaveTheStemOfAKeyAsItWas) {
  const auto stem = [](const std::string& key) {
    return StemOfKey(key, 1).value_or(KeyStem()).text;
  };
  const std::string plain = KeyWithWeights("", "W[n, k]");
  EXPECT_EQ(stem(KeyWithWeights("as bf16", "W[n, k]")), plain);
  const auto bytes = [](const char* fact) {
    return Cat("const w0: i8[8]", fact, "\noutput y0[i0]: i8[8] = w0[i0]\n");
  };
  EXPECT_EQ(stem(bytes(" small")), bytes(""));
}

TEST(WeightFacts, AreRefusedWhereTheyMeanNothing) {
  EXPECT_THAT(ParseProgram("input X: i8[4] small"), FailsWith("only a const of i8 or u8"));
  EXPECT_THAT(ParseProgram("const W: f32[4] small"), FailsWith("only a const of i8 or u8"));
  EXPECT_THAT(ParseProgram("const W: f64[4] as f16"), FailsWith("only a const of f32"));
  EXPECT_THAT(ParseProgram("const W: f32[4] as i8"), FailsWith("f16 or bf16"));
}

}  // namespace
}  // namespace whet
