#include <span>
#include <string>
#include <vector>

#include "absl/strings/str_replace.h"
#include "compiler/codegen/jit.h"
#include "compiler/codegen/kernel.h"
#include "compiler/ir/text/text.h"
#include "compiler/schedule/space/space.h"
#include "measure/judge/test_data.h"
#include "tests/compiler/codegen/random_workloads.h"
#include "tests/compiler/codegen/run_anywhere.h"
#include "tests/status_matchers.h"

namespace whet {
namespace {

using testing::HasSubstr;
using testing::Not;

Target WithoutVnni() { return ValueOf(ParseTarget("x86-64-v3", 2)); }

Program SmallDense(int terms) {
  return ValueOf(ParseProgram(absl::StrReplaceAll(R"(
    input X: u8[11, {K}]
    const W: i8[20, {K}] small
    output Y[m, n]: i32[11, 20] = sum(k < {K}, i32(X[m, k]) * i32(W[n, k])))",
                                                  {{"{K}", Cat(terms)}})));
}

Schedule OneVectorWide() {
  return ValueOf(ParseSchedule(
      "llvm direct | own vector=1x8 registers=8,1 tile=0,0 tile_order=0,1 order=1,0 prefetch=1"));
}

// Row m is 255 where bit k % 4 of m + 5 is set, and 0 elsewhere: the extremes of any pair's sum.
Array ExtremeValues(int terms) {
  Array values(Type::kU8, {11, terms});
  for (int64_t i = 0; i < values.size(); ++i) {
    values.SetInteger(i, ((i / terms + 5) >> (i % terms % 4) & 1) * 255);
  }
  return values;
}

TEST(SortedSteps, AreExactForWeightsThatAreNotSmallAtAll) {
  // Each is repeated along a row. They lie on both sides of what one step and two steps can hold.
  const std::vector<std::vector<int>> patterns = {{-128},
                                                  {127},
                                                  {64},
                                                  {64, 65},
                                                  {-64},
                                                  {-64, -65},
                                                  {32},
                                                  {-32},
                                                  {32, 32, 32, 32, 32, 33, 32, 32},
                                                  {-128, 0},
                                                  {127, 1},
                                                  {127, -128},
                                                  {-32, -32, -32, -32, -32, -32, -33, -32},
                                                  {-128, -1},
                                                  {127, 2},
                                                  {100, 100, 100, -29},
                                                  {100, 100, 100, -28},
                                                  {-1, -128},
                                                  {0}};
  for (const int terms : {4, 147, 1100}) {
    const Program program = SmallDense(terms);
    std::vector<Arrays> sets;
    for (const std::vector<int>& pattern : patterns) {
      Array weights(Type::kI8, {20, terms});
      for (int64_t i = 0; i < weights.size(); ++i) {
        weights.SetInteger(i, pattern[i % terms % pattern.size()]);
      }
      sets.push_back({{"X", ExtremeValues(terms)}, {"W", weights}});
    }
    const std::vector<Arrays> outputs =
        ValueOf(RunEachAnywhere(program, OneVectorWide(), WithoutVnni(), sets, {}, true, {}));
    for (size_t i = 0; i < sets.size(); ++i) {
      EXPECT_OK(ValueOf(Reference::Make(program, sets[i])).Check(outputs[i]))
          << terms << " terms of " << testing::PrintToString(patterns[i]);
    }
  }
}

TEST(SortedSteps, AreExactWhereAllFourKindsMeet) {
  for (const int terms : {64, 520}) {
    const Program program = SmallDense(terms);
    Arrays operands = ValueOf(MakeTestData(program)).operands();
    operands.at("X") = ExtremeValues(terms);
    EXPECT_OK(ValueOf(Reference::Make(program, operands))
                  .Check(ValueOf(RunAnywhere(program, OneVectorWide(), WithoutVnni(), operands))));
  }
}

TEST(SortedSteps, FindPartnersForMostStepsOfTestData) {
  constexpr int kSteps = 128;
  const Program program = SmallDense(4 * kSteps);
  const Kernel kernel = ValueOf(CompileKernel(program, OneVectorWide(), WithoutVnni(), "kernel"));
  const Program prepack = kernel.arguments[1].prepack.value_or(Program());
  const Arrays weights = {{"W", ValueOf(MakeTestData(program)).operands().at("W")}};
  const Array packed = ValueOf(OneOffRunner().Run(prepack, weights)).begin()->second;
  EXPECT_EQ(packed.byte_size(), 3 * (6 + kSteps) * 32);
  const std::span ends = packed.elements<uint8_t>().subspan(kSteps, 3);
  EXPECT_GT(ends[0], kSteps / 2);
  EXPECT_GT(ends[1], ends[0]);
  EXPECT_GT(ends[2], ends[1]);
  EXPECT_LE(ends[2], kSteps);
}

TEST(SortedSteps, AreRightUnderRandomSchedules) {
  RandomSource random(3);
  Random engine(3);
  int sorted = 0;
  for (int turn = 0; turn < 24 && !HasFailure(); ++turn) {
    const RandomWorkload workload = RandomByteLayer(random);
    Program program = ValueOf(ParseProgram(workload.text));
    for (Operand& operand : program.operands) {
      operand.mostly_small = operand.constant && operand.tensor.type == Type::kI8;
    }
    const bool on_host = turn % 2 == 0 && HostTarget().Has("avx512bw");
    const Target target = on_host ? ValueOf(ParseTarget("x86-64-v4", 2)) : WithoutVnni();
    const Space space(program, workload.sizes, target, {"widened", "widened_winograd"});
    const Schedule schedule = turn % 3 == 0 ? space.Default() : space.Sample(engine);
    SCOPED_TRACE(Cat(ToString(program), schedule.ToString()));
    sorted += space.WeightLayout(schedule).find("/4%") != std::string::npos;
    Reference data = ValueOf(MakeTestData(Specialize(program, workload.sizes), turn));
    EXPECT_OK(data.Check(
        ValueOf(RunAnywhere(program, schedule, target, data.operands(), workload.sizes))));
  }
  EXPECT_GT(sorted, 3);
}

TEST(SortedSteps, AreTheDefaultOnlyForSmallWeightsOnX86WithoutVnni) {
  const auto assembly = [](const char* fact, const char* name) {
    const Program program = ValueOf(ParseProgram(
        Cat("input X: u8[40, 512]  const W: i8[64, 512] ", fact,
            " output Y[m, n]: i32[40, 64] = sum(k < 512, i32(X[m, k]) * i32(W[n, k]))")));
    const Target target = ValueOf(ParseTarget(name));
    return ValueOf(ListKernel(program, Space(program, {}, target).Default(), target, "k")).assembly;
  };
  for (const char* name : {"x86-64-v3", "x86-64-v4"}) {
    EXPECT_THAT(assembly("small", name), HasSubstr("vpmaddubsw")) << name;
    EXPECT_THAT(assembly("", name), Not(HasSubstr("vpmaddubsw"))) << name;
  }
  for (const char* name : {"x86-64", "x86-64-v3+vnni", "aarch64+dotprod"}) {
    EXPECT_EQ(assembly("small", name), assembly("", name)) << name;
  }
}

}  // namespace
}  // namespace whet
