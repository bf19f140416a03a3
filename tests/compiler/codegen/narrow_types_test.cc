// Code that is particular to quantised layers and to half floats.
#include <algorithm>
#include <array>
#include <cmath>
#include <string>
#include <vector>

#include "absl/strings/str_replace.h"
#include "compiler/ir/reference/evaluate.h"
#include "compiler/ir/text/text.h"
#include "compiler/schedule/implementations/implementation.h"
#include "compiler/schedule/lowering/lower.h"
#include "compiler/schedule/space/space.h"
#include "measure/judge/test_data.h"
#include "tests/compiler/codegen/random_workloads.h"
#include "tests/compiler/codegen/run_anywhere.h"
#include "tests/status_matchers.h"

namespace whet {
namespace {

Target Avx2() { return ValueOf(ParseTarget("x86-64-v3", 2)); }

Schedule DefaultOf(const Space& space, const std::string& implementation) {
  const std::vector<Schedule> defaults = space.Defaults();
  const auto found = std::ranges::find(defaults, implementation, &Schedule::implementation);
  EXPECT_NE(found, defaults.end()) << implementation << " does not apply";
  return found == defaults.end() ? defaults[0] : *found;
}

void ExpectSame(const Program& program, const Schedule& schedule, const Target& target,
                const Arrays& operands) {
  for (const bool guard_at_end : {true, false}) {
    const Arrays outputs =
        ValueOf(RunAnywhere(program, schedule, target, operands, {}, guard_at_end));
    EXPECT_TRUE(SameArrays(outputs, ValueOf(Evaluate(program, operands))))
        << ToString(program) << schedule.ToString();
  }
}

TEST(Quantising, RoundsTiesToEvenSaturatesAndTakesNanToZero) {
  const std::vector<float> values = {
      0,      -0.0F,  0.5,   -0.5,   1.5,    2.5,  -1.5,  -2.5, 126.5,    127.5,     -127.5, -128.5,
      254.5F, 255.5F, 256,   -255.5, 1023.5, 4e4F, -4e4F, 7e4F, 0x1p31F,  -0x1p31F,  3e9F,   -3e9F,
      1e38F,  -1e38F, 1e-40, 0.49F,  NAN,    -NAN, 100,   -100, INFINITY, -INFINITY, 7.5};
  for (const Type type : {Type::kU8, Type::kI8}) {
    const Program program = ValueOf(ParseProgram(absl::StrReplaceAll(R"(
      input X: f32[35]
      input Z: {T}[256]
      output Narrow[z, i]: {T}[256, 35] = {T}(round(X[i]) + f32(Z[z]))
      output Wide[z, i]: i32[256, 35] = i32({T}(round(X[i]) + f32(Z[z])))
      output ByLane[i]: f32[35] = f32({T}(round(X[i]) + f32(Z[7 * i])))
      output Plain[i]: {T}[35] = {T}(round(X[i])))",
                                                                     {{"{T}", TypeName(type)}})));
    const Arrays operands = {{"X", Array(Type::kF32, {35})}, {"Z", Array(type, {256})}};
    std::ranges::copy(values, operands.at("X").elements<float>().begin());
    for (int z = 0; z < 256; ++z) operands.at("Z").elements<uint8_t>()[z] = z;
    Schedule schedule;
    for (const Stage& stage : program.stages)
      schedule.stages.push_back(PlainSchedule(stage, Avx2()));
    ExpectSame(program, schedule, Avx2(), operands);
  }
}

TEST(Extremes, OfAWholeInputTreatNanAsWritten) {
  const Program program = ValueOf(ParseProgram(R"(
    input X: f32[N, 3, 128]
    output A[]: f32 = min(min(n < N, r < 3, c < 128, X[n, r, c]), 0)
    output B[]: f32 = maximum(n < N, r < 3, c < 128, X[n, r, c])
    output C[]: f32 = max(n < N, r < 3, c < 128, X[n, r, c]) - A[]
    output D[]: f32 = minimum(n < N, r < 3, c < 128, X[n, r, c]))"));
  const Schedule schedule = DefaultOf(Space(program, {{"N", 500}}, Avx2()), "extremes");
  for (const int64_t rows : {0, 1, 37}) {
    const Sizes sizes = {{"N", rows}};
    const Program sized = Specialize(program, sizes);
    for (const float special : {5.0F, -INFINITY, NAN}) {
      Array x(Type::kF32, {rows, 3, 128});
      FillRandomly(x, {-2, 3}, rows);
      if (rows > 0) x.SetReal(x.size() - 130, special);
      EXPECT_TRUE(SameArrays(ValueOf(RunAnywhere(program, schedule, Avx2(), {{"X", x}}, sizes)),
                             ValueOf(Evaluate(sized, {{"X", x}}))))
          << rows << " rows with " << special;
    }
  }
}

TEST(MaskedBytes, AreReadUpToBothEndsOfTheirMemory) {
  const Program program = ValueOf(ParseProgram(R"(
    input X: u8[3, 21]
    output Y[h, w]: i32[3, 21] = sum(k < 23, i32(pad(X[h, w + k - 11], 9)) * i32(k)))"));
  const Schedule schedule = {.stages = {PlainSchedule(program.stages[0], Avx2())}};
  ExpectSame(program, schedule, Avx2(), ValueOf(MakeTestData(program)).operands());
}

TEST(Matmul, CopiesAWindowOfFewBytesRowByRow) {
  const Program program = ValueOf(ParseProgram(R"(
    input X: u8[13, 15, 3]
    const K: i8[10, 3, 7, 7] small
    const Zero: u8
    output Y[h, w, n]: i32[7, 8, 10] = sum(r < 7, s < 7, c < 3,
        i32(pad(X[2 * h + r - 3, 2 * w + s - 3, c], Zero[])) * i32(K[n, c, r, s])))"));
  for (const auto& [name, implementation] : {std::pair{"x86-64-v3", "matmul"},
                                             {"x86-64-v3", "widened"},
                                             {"aarch64+dotprod", "matmul"}}) {
    const Target target = ValueOf(ParseTarget(name));
    const Schedule schedule = DefaultOf(Space(program, {}, target), implementation);
    EXPECT_EQ(ValueOf(Lower(program, schedule, target)).passes[0].nests[0].cuts.size(), 7);
    ExpectSame(program, schedule, target, ValueOf(MakeTestData(program)).operands());
  }
}

TEST(WidenedWinograd4, IsExactAtTheExtremesOfItsTransformsAndOfItsSums) {
  constexpr int kChannels = 1827;  // The most that it takes.
  const Program program = ValueOf(ParseProgram(R"(
    input X: u8[6, 6, 1827]
    const K: i8[8, 1827, 3, 3]
    output Y[h, w, n]: i32[4, 4, 8] =
        sum(r < 3, s < 3, c < 1827, i32(X[h + r, w + s, c]) * i32(K[n, c, r, s])))"));
  const Schedule schedule = DefaultOf(Space(program, {}, Avx2()), "widened_winograd4");
  Arrays operands = ValueOf(MakeTestData(program)).operands();
  const std::span weights = operands.at("K").elements<int8_t>();
  std::ranges::fill(weights.first(9 * kChannels), -128);
  std::ranges::fill(weights.last(9 * kChannels), 127);
  // The second has the signs of the largest row of the input's transform.
  for (const auto& signs : {std::array{1, 1, 1, 1, 1, 1}, std::array{1, 1, -1, -1, 1, 1}}) {
    for (int i = 0; i < 36 * kChannels; ++i) {
      const int pixel = i / kChannels;
      operands.at("X").SetInteger(i, signs[pixel / 6] == signs[pixel % 6] ? 255 : 0);
    }
    ExpectSame(program, schedule, Avx2(), operands);
  }
}

TEST(WidenedWinograd4, IsNotTriedForLargeWeightsOnAFewPixels) {
  for (const int side : {7, 14}) {
    const Program program = ValueOf(ParseProgram(absl::StrReplaceAll(R"(
      input X: u8[16, 16, 512]
      const K: i8[512, 512, 3, 3]
      output Y[h, w, n]: i32[{S}, {S}, 512] =
          sum(r < 3, s < 3, c < 512, i32(X[h + r, w + s, c]) * i32(K[n, c, r, s])))",
                                                                     {{"{S}", Cat(side)}})));
    EXPECT_EQ(FindImplementation("widened_winograd4")->rewrite(program).has_value(), side == 14);
  }
}

TEST(WidenedWinograd4, IsRightInEveryLayout) {
  RandomSource random(7);
  Random engine(7);
  for (int turn = 0; turn < 6 && !HasFailure(); ++turn) {
    const RandomWorkload workload = RandomLaidOutBytes(random, true);
    const Program program = ValueOf(ParseProgram(workload.text));
    const Space space(program, workload.sizes, Avx2());
    Schedule schedule = DefaultOf(space, "widened_winograd4");
    if (turn % 2 == 1) schedule = space.Resample(schedule, engine);
    Reference data = ValueOf(MakeTestData(Specialize(program, workload.sizes)));
    EXPECT_OK(data.Check(
        ValueOf(RunAnywhere(program, schedule, Avx2(), data.operands(), workload.sizes))))
        << workload.text << schedule.ToString();
  }
}

Program DenseExactIn(const std::string& type, int rows, int size) {
  return ValueOf(
      ParseProgram(absl::StrReplaceAll(R"(
    input X: f32[{M}, {N}]
    const W: f32[{N}, {N}] as {T}
    output Y[m, n]: f32[{M}, {N}] = sum(k < {N}, X[m, k] * W[n, k]))",
                                       {{"{T}", type}, {"{M}", Cat(rows)}, {"{N}", Cat(size)}})));
}

TEST(Halved, GivesTheBitsThatDirectDoesFromHalfTheBytes) {
  for (const char* type : {"f16", "bf16"}) {
    const Program program = DenseExactIn(type, 3, 45);
    Arrays operands = ValueOf(MakeTestData(program)).operands();
    operands.at("W").SetReal(0, 0x1p-24);
    for (const char* name : {"host", "aarch64"}) {
      const Target target = ValueOf(ParseTarget(name));
      const Schedule halved = DefaultOf(Space(program, {}, target), "halved");
      Schedule direct = halved;
      direct.implementation = "direct";
      EXPECT_STREQ(TypeName(ValueOf(Lower(program, halved, target)).arguments[1].tensor.type),
                   type);
      EXPECT_TRUE(SameArrays(ValueOf(RunAnywhere(program, halved, target, operands)),
                             ValueOf(RunAnywhere(program, direct, target, operands))));
    }
  }
}

TEST(Halved, IsTheDefaultForFewRowsAndNotForMany) {
  for (const char* name : {"x86-64-v3", "x86-64-v4", "aarch64"}) {
    const Target target = ValueOf(ParseTarget(name));
    EXPECT_EQ(Space(DenseExactIn("f16", 1, 1024), {}, target).Default().implementation, "halved");
    EXPECT_NE(Space(DenseExactIn("f16", 512, 1024), {}, target).Default().implementation, "halved");
  }
}

}  // namespace
}  // namespace whet
