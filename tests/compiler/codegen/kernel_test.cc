#include "compiler/codegen/kernel.h"

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "compiler/codegen/jit.h"
#include "compiler/ir/text/text.h"
#include "compiler/schedule/hardware.h"
#include "compiler/schedule/implementations/implementation.h"
#include "compiler/schedule/space/space.h"
#include "measure/judge/test_data.h"
#include "tests/compiler/codegen/random_workloads.h"
#include "tests/compiler/codegen/run_anywhere.h"
#include "tests/status_matchers.h"
#include "tests/test_cases.h"

namespace whet {
namespace {

Reference OrdinaryData(const Program& program, const Sizes& sizes, RandomSource& random) {
  return ValueOf(MakeTestData(Specialize(program, sizes), random.Between(0, 1 << 30)));
}

// The space holds only promising schedules, but any legal one may come from a record.
Schedule Scramble(Schedule schedule, const Space& space, RandomSource& random) {
  for (int change = 0; change < 8; ++change) {
    Schedule other = schedule;
    StageSchedule& stage = other.stages[random.Between(0, std::ssize(other.stages) - 1)];
    const auto small = [&](int highest) { return static_cast<int>(random.Between(0, highest)); };
    const int axis =
        stage.registers.empty() ? -1 : small(static_cast<int>(stage.registers.size()) - 1);
    const int kind = small(5);
    if (kind == 0 && axis >= 0 && stage.registers[axis] < 4) stage.registers[axis] = 1 + small(2);
    if (kind == 1 && axis >= 0) stage.tile[axis] = small(3);
    if (kind == 2) stage.block = small(9);
    if (kind == 3) stage.pack = !stage.pack;
    if (kind == 4) stage.unroll = 1 + small(2);
    if (kind == 5 && !absl::StrContains(schedule.implementation, "winograd")) {
      stage.vector_axis = small(6) - 1;
      stage.lanes = stage.vector_axis < 0 ? 1 : 2 << small(2);
      std::ranges::replace_if(stage.registers, [](int size) { return size > 3; }, 2);
    }
    if (space.Check(other).ok()) schedule = other;
  }
  return schedule;
}

// For most inputs and outputs: rows of any number of last dimensions, with gaps of awkward sizes.
RowStrides RandomRowStrides(const Program& program, RandomSource& random) {
  std::vector<Tensor> tensors;
  for (const Operand& operand : program.operands) {
    if (!operand.constant) tensors.push_back(operand.tensor);
  }
  for (const std::string& name : program.outputs)
    tensors.push_back(program.FindStage(name)->tensor);
  RowStrides row_strides;
  for (const Tensor& tensor : tensors) {
    const int64_t rank = std::ssize(tensor.shape);
    const int64_t inner = std::min(rank, random.OneOf<int64_t>({0, 1, 1, 1, 2, 3}));
    const int64_t row = ElementCount(Shape(tensor.shape.end() - inner, tensor.shape.end()))
                            .AsConstant()
                            .value_or(0);
    if (row == 0 || random.Between(0, 3) == 0) continue;
    row_strides[tensor.name] = {row, row + random.OneOf<int64_t>({0, 1, 1, 3, 16, 37})};
  }
  return row_strides;
}

struct TargetCase {
  const char* name;
  int cases;  // Of each kind of workload.
};

class RandomSchedules : public testing::TestWithParam<TargetCase> {
 protected:
  RandomSchedules()
      : random_(std::hash<std::string>()(GetParam().name) % 1000),
        scrambler_(random_.Between(0, 1 << 30)),
        engine_(random_.Between(0, 1 << 30)) {}

  // Under the implementation `forced`, which must apply; or under any, if that is empty.
  void ExpectRight(const Program& program, const Sizes& sizes, const Reference& ordinary, int turn,
                   const std::string& forced = "") {
    const Target target = ValueOf(ParseTarget(GetParam().name, 2));
    // Fast for other sizes than those it is run at.
    Sizes tuned_for = sizes;
    for (auto& [name, size] : tuned_for) size += random_.Between(0, 20);
    const Space space(program, tuned_for, target);
    std::vector<Schedule> defaults = space.Defaults();
    std::erase_if(defaults, [&](const Schedule& each) {
      return !forced.empty() && each.implementation != forced;
    });
    ASSERT_FALSE(defaults.empty()) << forced << " does not apply to\n" << ToString(program);
    Schedule schedule = defaults[engine_() % defaults.size()];
    if (turn % 4 > 0) schedule = space.Resample(schedule, engine_);
    if (turn % 2 == 1) schedule = Scramble(schedule, space, scrambler_);
    const RowStrides row_strides =
        turn % 5 < 2 ? RandomRowStrides(program, scrambler_) : RowStrides();
    std::string described;
    for (const auto& [name, each] : row_strides)
      described += Cat(name, ":", each.row, "/", each.stride, " ");
    SCOPED_TRACE(Cat(ToString(program), schedule.ToString(), "\n", described,
                     testing::PrintToString(sizes)));
    std::vector<HardCase> cases = OrdinaryAndHard(ordinary, random_.Between(0, 1 << 30));
    std::vector<Arrays> operands;
    for (const HardCase& each : cases) operands.push_back(each.reference.operands());
    const absl::StatusOr<std::vector<Arrays>> outputs =
        RunEachAnywhere(program, schedule, target, operands, sizes, turn % 3 > 0, row_strides);
    ASSERT_OK(outputs);
    for (size_t i = 0; i < cases.size(); ++i) {
      EXPECT_OK(cases[i].reference.Check((*outputs)[i], space.ErrorGrowth(schedule)))
          << "with " << cases[i].description;
    }
  }

  void ExpectRight(RandomWorkload (*make)(RandomSource&), int cases,
                   const std::string& forced = "") {
    for (int turn = 0; turn < cases && !HasFailure(); ++turn) {
      const RandomWorkload workload = make(random_);
      const Program program = ValueOf(ParseProgram(workload.text));
      ExpectRight(program, workload.sizes, OrdinaryData(program, workload.sizes, random_), turn,
                  forced);
    }
  }

  // Schedules depend on the host, so they have their own sources and the workloads stay the same.
  RandomSource random_;
  RandomSource scrambler_;
  Random engine_;
};

TEST_P(RandomSchedules, OfDenseLayers) { ExpectRight(RandomDense, GetParam().cases); }
TEST_P(RandomSchedules, OfConvolutions) { ExpectRight(RandomConvolution, GetParam().cases); }
TEST_P(RandomSchedules, OfWinograd) { ExpectRight(RandomThreeByThree, GetParam().cases / 4); }
TEST_P(RandomSchedules, OfGroupsOfStages) { ExpectRight(RandomGroup, GetParam().cases); }

TEST_P(RandomSchedules, OfConversions) { ExpectRight(RandomConversion, GetParam().cases / 2); }

TEST_P(RandomSchedules, OfConvolutionsInEveryLayout) {
  for (const char* forced : {"direct", "matmul"})
    ExpectRight(RandomLaidOutConvolution, GetParam().cases / 4, forced);
}

TEST_P(RandomSchedules, OfWinogradWithOtherWindows) {
  for (const char* forced : {"winograd2", "winograd4"}) {
    ExpectRight(RandomWindow, GetParam().cases / 5, forced);
  }
}

TEST_P(RandomSchedules, OfWinogradWithLongAndDilatedWindows) {
  ExpectRight(RandomDilatedWindow, GetParam().cases / 10, "winograd4");
  ExpectRight(RandomLongWindow, GetParam().cases / 5, "winograd8");
}

TEST_P(RandomSchedules, OfWinogradInEveryLayout) {
  for (const char* forced : {"winograd2", "winograd4"})
    ExpectRight(RandomLaidOutThreeByThree, GetParam().cases / 10, forced);
}

TEST_P(RandomSchedules, OfWidenedBytes) {
  const Target target = ValueOf(ParseTarget(GetParam().name));
  if (!FindImplementation("widened")->Suits(target))
    GTEST_SKIP() << "it has a dot product of bytes";
  ExpectRight(RandomByteLayer, GetParam().cases / 2, "widened");
  ExpectRight(RandomByteWindow, GetParam().cases / 2, "widened_winograd");
}

// These take the instruction that widened bytes do, without the layouts that widening gives them.
TEST_P(RandomSchedules, OfProductsOfI16) {
  const auto make = [](RandomSource& random) {
    RandomWorkload workload = RandomByteLayer(random);
    absl::StrReplaceAll({{"u8", "i16"}, {"i8", "i16"}}, &workload.text);
    return workload;
  };
  ExpectRight(make, GetParam().cases / 2);
}

TEST_P(RandomSchedules, OfConcatenations) {
  for (const char* forced : {"direct", "copy"})
    ExpectRight(RandomConcatenation, GetParam().cases / 4, forced);
}

TEST_P(RandomSchedules, OfAttention) {
  for (const char* forced : {"direct", "fused"})
    ExpectRight(RandomAttention, GetParam().cases / 8, forced);
}

TEST_P(RandomSchedules, OfArbitraryExpressions) {
  for (int turn = 0; turn < GetParam().cases && !HasFailure(); ++turn) {
    const Program program = random_.MakeProgram();
    const Sizes sizes = {{"N", random_.Between(1, 5)}};
    const Arrays operands = random_.MakeOperands(program, sizes);
    ExpectRight(program, sizes, ValueOf(Reference::Make(Specialize(program, sizes), operands)),
                turn);
  }
}

// qemu has no AVX-512, so that is tested where the host has it.
INSTANTIATE_TEST_SUITE_P(Targets, RandomSchedules,
                         testing::Values(TargetCase{"host", 40}, TargetCase{"x86-64-v3", 20},
                                         TargetCase{"aarch64", 8},
                                         TargetCase{"aarch64+dotprod", 12}));

constexpr const char* kByteProduct = R"(
  input X: u8[5, 64]
  const W: i8[40, 64]
  output Y[m, n]: i32[5, 40] = sum(k < 64, i32(X[m, k]) * i32(W[n, k])))";

TEST(Kernel, SumsExtremeBytesExactlyOnEveryTarget) {
  const Program program = ValueOf(ParseProgram(kByteProduct));
  const Arrays operands = {{"X", Array(Type::kU8, {5, 64})}, {"W", Array(Type::kI8, {40, 64})}};
  std::ranges::fill(operands.at("X").elements<uint8_t>(), 255);
  std::ranges::fill(operands.at("W").elements<int8_t>(), -128);
  for (const char* name : {"x86-64", "x86-64-v3", "x86-64-v3+vnni", "x86-64-v4", "x86-64-v4+vnni",
                           "aarch64+dotprod"}) {
    const Target target = ValueOf(ParseTarget(name));
    const bool emulated =
        name == std::string("x86-64-v3") || target.architecture == Architecture::kArm;
    if (!emulated && !CanRun(HostTarget(), target)) continue;
    const Space space(program, {}, target);
    for (const Schedule& schedule : space.Defaults()) {
      EXPECT_THAT(space.WeightLayout(schedule),
                  testing::EndsWith(schedule.implementation == "direct" ? "k0%4]" : "k0%2]"))
          << name;
      const Arrays outputs = ValueOf(RunAnywhere(program, schedule, target, operands));
      const std::span sums = outputs.at("Y").elements<int32_t>();
      EXPECT_EQ(std::ranges::count(sums, 64 * 255 * -128), 200) << name;
    }
  }
}

TEST(Kernel, IsListedWithEveryDotInstructionOfTheTable) {
  const Program program = ValueOf(ParseProgram(kByteProduct));
  for (const DotInstruction& dot : DotInstructions()) {
    std::string listings;
    for (const InstructionSet& set : InstructionSets()) {
      const bool optional = dot.feature != nullptr && set.optional_features.contains(dot.feature);
      const Target target =
          ValueOf(ParseTarget(optional ? Cat(set.name, "+", dot.feature) : set.name));
      if (FindDot(target, dot.values, dot.weights) != &dot) continue;
      for (const Schedule& schedule : Space(program, {}, target).Defaults()) {
        if ((schedule.implementation == "direct") != (dot.values == Type::kU8)) continue;
        listings += ValueOf(ListKernel(program, schedule, target, "product")).llvm_ir;
      }
    }
    EXPECT_THAT(listings, testing::HasSubstr(dot.intrinsic));
  }
}

TEST(Kernel, IsListedAsAssemblyUnlessTheScheduleIsWrong) {
  const Program program = ValueOf(ParseProgram(kByteProduct));
  for (const auto& [name, mnemonic] :
       {std::pair{"x86-64-v4+vnni", "vpdpbusd"}, {"aarch64+dotprod", "sdot"}}) {
    const Target target = ValueOf(ParseTarget(name));
    const KernelListing listing =
        ValueOf(ListKernel(program, Space(program, {}, target).Default(), target, "product"));
    EXPECT_THAT(listing.llvm_ir, testing::HasSubstr("define void @product("));
    EXPECT_THAT(listing.assembly, testing::HasSubstr("product:"));
    EXPECT_THAT(listing.assembly, testing::HasSubstr(mnemonic));
    EXPECT_THAT(ListKernel(program, {}, target, "product"), FailsWith("not one for this workload"));
  }
}

TEST(Kernel, TakesWinogradOnBytesOnlyAsFarAsItIsExact) {
  const Target target = ValueOf(ParseTarget("x86-64-v3"));
  for (const int64_t channels : {1827, 1828}) {
    const Program program = ValueOf(
        ParseProgram(Cat("input X: u8[4, 4, ", channels, "] const K: i8[8, ", channels, ", 3, 3] ",
                         "output Y[h, w, n]: i32[2, 2, 8] = sum(r < 3, s < 3, c < ", channels,
                         ", i32(X[h + r, w + s, c]) * i32(K[n, c, r, s]))")));
    const Arrays operands = {{"X", Array(Type::kU8, {4, 4, channels})},
                             {"K", Array(Type::kI8, {8, channels, 3, 3})}};
    std::ranges::fill(operands.at("X").elements<uint8_t>(), 255);
    std::ranges::fill(operands.at("K").elements<int8_t>(), -128);
    const std::vector<Schedule> defaults = Space(program, {}, target).Defaults();
    const auto winograd =
        std::ranges::find(defaults, "widened_winograd", &Schedule::implementation);
    ASSERT_EQ(winograd != defaults.end(), channels == 1827);
    if (winograd == defaults.end()) continue;
    const Arrays outputs = ValueOf(RunAnywhere(program, *winograd, target, operands));
    const std::span sums = outputs.at("Y").elements<int32_t>();
    EXPECT_EQ(std::ranges::count(sums, 9 * channels * 255 * -128), 32);
  }
}

TEST(Kernel, ReportsALookupOutOfRangeAndReadsNothingThere) {
  const Program program = ValueOf(ParseProgram(R"(
    input Ids: i64[19]
    input Table: f32[N]
    output Y[i]: f32[19] = Table[Ids[i]])"));
  const Schedule schedule = Space(program, {{"N", 4}}, HostTarget()).Default();
  for (const auto& [id, size] : {std::pair{4, 4}, {-1, 4}, {1 << 30, 4}, {0, 0}}) {
    Arrays operands = {{"Ids", Array(Type::kI64, {19})}, {"Table", Array(Type::kF32, {size})}};
    operands.at("Ids").SetInteger(18, id);
    EXPECT_EQ(RunAnywhere(program, schedule, HostTarget(), operands, {{"N", size}}).status().code(),
              absl::StatusCode::kOutOfRange);
  }
}

TEST(Kernel, IsRightWhenASizeIsZero) {
  const Program program = ValueOf(ParseProgram(R"(
    input A: f32[M, K]
    input B: f32[K, 20]
    output Y[m, n]: f32[M, 20] = sum(k < K, A[m, k] * B[k, n]) + 1)"));
  const Space space(program, {{"M", 30}, {"K", 300}}, HostTarget(2));
  RandomSource random(1);
  Random engine(VariedSeed(1));
  for (int turn = 0; turn < 8; ++turn) {
    const Sizes sizes = {{"M", turn % 2 * 3}, {"K", (1 - turn % 2) * 3}};
    Reference data = OrdinaryData(program, sizes, random);
    EXPECT_OK(data.Check(
        ValueOf(RunAnywhere(program, space.Sample(engine), HostTarget(), data.operands(), sizes))));
  }
}

TEST(Kernel, HasTheSameBytesEachTime) {
  const auto compile = [] {
    RandomSource random(5);
    const RandomWorkload workload = RandomThreeByThree(random);
    const Program program = ValueOf(ParseProgram(workload.text));
    const Schedule schedule = Space(program, workload.sizes, HostTarget()).Default();
    return ValueOf(CompileKernel(program, schedule, HostTarget(), "kernel")).object;
  };
  EXPECT_TRUE(compile() == compile());
}

TEST(Kernel, RefusesTheScheduleOfAnotherWorkload) {
  const Program program = ValueOf(ParseProgram(kByteProduct));
  const auto compile = [&](const char* text) {
    return CompileKernel(program, ValueOf(ParseSchedule(text)), HostTarget(), "kernel");
  };
  EXPECT_THAT(compile("llvm winograd4 | own"), FailsWith("not one for this workload"));
  EXPECT_THAT(compile("llvm direct | own registers=1"), FailsWith("2 axes"));
}

TEST(Kernel, RefusesRowStridesThatDoNotSuitTheirTensors) {
  const Program program = ValueOf(ParseProgram(kByteProduct));
  const Schedule schedule = Space(program, {}, HostTarget()).Default();
  const auto compile = [&](const std::string& name, int64_t row, int64_t stride) {
    return CompileKernel(program, schedule, HostTarget(), "kernel", {{name, {row, stride}}});
  };
  EXPECT_THAT(compile("W", 64, 80), FailsWith("no input or output"));
  EXPECT_THAT(compile("Z", 64, 80), FailsWith("no input or output"));
  EXPECT_THAT(compile("X", 32, 80), FailsWith("no product of its last dimensions"));
  EXPECT_THAT(compile("Y", 40, 39), FailsWith("overlap"));
  EXPECT_THAT(compile("Y", 0, 0), FailsWith("at least one"));
  EXPECT_THAT(compile("Y", 40, INT64_MAX), FailsWith("span more than"));
}

TEST(Kernel, DoesNotTakeBytesWithAGapBetweenThemAsOneWord) {
  const Program program = ValueOf(ParseProgram(R"(
    input X: u8[6, 10]
    const W: i8[16, 60]
    output Y[n]: i32[16] = sum(k < 60, i32(X[k / 10, k % 10]) * i32(W[n, k])))"));
  Reference data = ValueOf(MakeTestData(program));
  const Schedule schedule = Space(program, {}, HostTarget()).Default();
  for (const RowStride stride : {RowStride{10, 13}, RowStride{1, 2}}) {
    EXPECT_OK(data.Check(ValueOf(
        RunAnywhere(program, schedule, HostTarget(), data.operands(), {}, true, {{"X", stride}}))));
  }
}

TEST(Kernel, ReadsWholeVectorsOfWeightsInTilesThatCutAPanel) {
  const Program program = ValueOf(ParseProgram(R"(
    input X: u8[3, 64]
    const W: i8[29, 64]
    let S[m, n]: i32[3, 29] = sum(k < 64, i32(X[m, k]) * i32(W[n, k]))
    output Y[m, n]: i32[3, 29] = S[m, n] + 1)"));
  const Schedule schedule = ValueOf(ParseSchedule(
      "llvm direct | inside vector=1x8 registers=3,2 tile=0,0 tile_order=0,1 order=0,1 "
      "| own vector=1x8 registers=1,1 tile=0,1 tile_order=0,1 order=0,1"));
  Reference data = ValueOf(MakeTestData(program));
  const Target target = ValueOf(ParseTarget("x86-64-v3"));
  EXPECT_OK(data.Check(ValueOf(RunAnywhere(program, schedule, target, data.operands()))));
}

TEST(OneOff, LeavesConstantsAsTheyAre) {
  const Program program = ValueOf(ParseProgram(kByteProduct));
  Reference data = ValueOf(MakeTestData(program));
  const Kernel kernel = ValueOf(CompileOneOff(program, HostTarget(), "kernel"));
  for (const KernelArgument& argument : kernel.arguments) EXPECT_FALSE(argument.prepack);
  EXPECT_OK(data.Check(ValueOf(RunKernel(program, kernel, data.operands()))));
}

}  // namespace
}  // namespace whet
