// Paired inner products: where they apply, which tiles take pairs, and that all come out right.
#include <algorithm>
#include <cmath>
#include <random>
#include <set>
#include <utility>

#include "absl/strings/str_replace.h"
#include "compiler/codegen/kernel.h"
#include "compiler/ir/text/text.h"
#include "compiler/schedule/implementations/implementation.h"
#include "compiler/schedule/space/space.h"
#include "measure/judge/test_data.h"
#include "tests/compiler/codegen/run_anywhere.h"
#include "tests/status_matchers.h"
#include "tests/test_cases.h"

namespace whet {
namespace {

using ::testing::Each;
using ::testing::IsEmpty;
using ::testing::SizeIs;

constexpr char kPairedDense[] = R"(
  input X: f32[$M, $K]
  const W: f32[$K, $N]
  output Y[m, n]: f32[$M, $N] = sum(k < $K, X[m, k] * W[k, n]))";

Program PairedDense(const std::string& rows, int terms, int columns,
                    const std::string& text = kPairedDense) {
  return ValueOf(ParseProgram(
      absl::StrReplaceAll(text, {{"$M", rows}, {"$K", Cat(terms)}, {"$N", Cat(columns)}})));
}

Target TargetWithCpu(const char* name, const char* cpu, int threads = 1) {
  Target target = ValueOf(ParseTarget(name, threads));
  target.cpu = cpu;
  return target;
}

TEST(PairedProducts, AreTheDefaultOnlyWithIdleAddersAndEnoughRows) {
  const auto chosen = [](int rows, const char* name, const char* cpu) {
    return Space(PairedDense(Cat(rows), 384, 768), {}, TargetWithCpu(name, cpu))
        .Default()
        .implementation;
  };
  EXPECT_EQ(chosen(256, "x86-64-v3", "amd-25-1"), "paired");
  EXPECT_EQ(chosen(256, "x86-64-v4", "amd-26-2"), "paired");
  EXPECT_EQ(chosen(1, "x86-64-v3", "amd-25-1"), "direct");
  EXPECT_EQ(chosen(256, "x86-64-v3", "amd-23-49"), "direct");
  EXPECT_EQ(chosen(256, "x86-64-v4", "intel-6-106"), "direct");
  EXPECT_EQ(chosen(256, "aarch64", ""), "direct");
}

TEST(PairedProducts, ApplyOnlyToLargeProductsOfRowsAndConstants) {
  const auto applies = [](int terms, int columns, const char* from = "", const char* to = "") {
    const Program program =
        PairedDense("128", terms, columns, absl::StrReplaceAll(kPairedDense, {{from, to}}));
    return FindImplementation("paired")->rewrite(program).has_value();
  };
  EXPECT_TRUE(applies(128, 128));
  EXPECT_FALSE(applies(32, 1024));
  EXPECT_FALSE(applies(1024, 32));
  EXPECT_FALSE(applies(6000, 128)) << "a long sum needs compensation";
  EXPECT_FALSE(applies(128, 128, "const", "input"));
  EXPECT_FALSE(applies(128, 128, "X[m, k]", "X[k, m]"));
  EXPECT_FALSE(applies(128, 128, "f32", "f64"));
}

TEST(PairedProducts, KeepOneCopyOfTheWeights) {
  const Program program = PairedDense("256", 384, 768);
  const Target target = TargetWithCpu("x86-64-v3", "amd-25-1");
  const Kernel kernel =
      ValueOf(CompileKernel(program, Space(program, {}, target).Default(), target, "kernel"));
  int64_t constants = 0;
  for (const auto& argument : kernel.arguments) {
    if (argument.tensor.name == "X" || argument.tensor.name == "Y") continue;
    constants += ElementCount(argument.tensor.shape).constant_term();
  }
  EXPECT_EQ(constants, 384 * 768 + 3 * 768 + 2 * 384);
}

TEST(PairedProducts, AreRuledOutTogetherOrWithWhatTheyPair) {
  EXPECT_THAT(ValueOf(ParseWithout({"paired"})),
              testing::IsSupersetOf({"paired", "paired_matmul", "paired_winograd4"}));
  EXPECT_THAT(ValueOf(ParseWithout({"matmul"})), testing::ElementsAre("matmul", "paired_matmul"));
}

struct PairedCase {
  const char* implementation;
  const char* text;
};

const PairedCase kPairedCases[] = {
    {"paired", R"(
      input X: f32[M, 131]
      const W: f32[100, 131]
      const B: f32[100]
      output Y[m, n]: f32[M, 100] = max(sum(k < 131, X[m, k] * W[n, k]) + B[n], 0))"},
    {"paired", R"(
      input X: f32[11, 2, 97]
      const G: f32[97]
      const W: f32[2, 97, 3, 43]
      let A[m, b, k]: f32[11, 2, 97] = X[m, b, k] * G[k]
      output Y[b, h, m, n]: f32[2, 3, 11, 43] = sum(k < 97, W[b, k, h, n] * A[m, b, k]))"},
    {"paired", R"(
      input X: f32[7, 9, 192]
      const V: f32[72, 192]
      const W: f32[180, 72]
      let A[h, w, n]: f32[4, 5, 72] = max(sum(k < 192, X[2 * h, 2 * w, k] * V[n, k]), 0)
      output Y[h, w, n]: f32[4, 5, 180] = sum(k < 72, A[h, w, k] * W[n, k]))"},
    {"paired_winograd4", R"(
      input X: f32[11, 10, 112]
      const K: f32[112, 112, 3, 3]
      output Y[h, w, n]: f32[11, 10, 112] =
          sum(r < 3, s < 3, c < 112, pad(X[h + r - 1, w + s - 1, c], 0) * K[n, c, r, s]))"},
    {"paired_matmul", R"(
      input X: f32[7, 8, 20]
      const K: f32[70, 20, 3, 3]
      output Y[h, w, n]: f32[4, 4, 70] =
          sum(r < 3, s < 3, c < 20, pad(X[2 * h + r - 1, 2 * w + s - 1, c], 0) * K[n, c, r, s]))"},
};

class PairedSchedules : public testing::TestWithParam<const char*> {};

TEST_P(PairedSchedules, AreRightOnOrdinaryAndHardData) {
  const Target target = TargetWithCpu(GetParam(), "amd-25-1", 2);
  // qemu has no AVX-512, but its schedules are right with narrower registers too.
  const bool runs = !target.Has("avx512f") || CanRun(HostTarget(), target);
  const Target machine = runs ? target : TargetWithCpu("x86-64-v3", "", 2);
  Random random(1);
  for (const auto& [implementation, text] : kPairedCases) {
    const Program program = ValueOf(ParseProgram(text));
    const Sizes sizes = Symbols(program).empty() ? Sizes() : Sizes{{"M", 31}};
    std::vector<HardCase> cases =
        OrdinaryAndHard(ValueOf(MakeTestData(Specialize(program, sizes), 1)), 2);
    std::vector<Arrays> operands;
    for (const HardCase& each : cases) operands.push_back(each.reference.operands());
    const Space space(program, sizes, target);
    const std::vector<Schedule> defaults = space.Defaults();
    const auto first = std::ranges::find(defaults, implementation, &Schedule::implementation);
    ASSERT_NE(first, defaults.end()) << text;
    for (int turn = 0; turn < 3; ++turn) {
      const Schedule schedule = turn == 0 ? *first : space.Resample(*first, random);
      SCOPED_TRACE(Cat(text, "\n", schedule.ToString()));
      const std::vector<Arrays> outputs =
          ValueOf(RunEachAnywhere(program, schedule, machine, operands, sizes, turn != 1, {}));
      for (size_t i = 0; i < cases.size(); ++i) {
        EXPECT_OK(cases[i].reference.Check(outputs[i], space.ErrorGrowth(schedule)))
            << "with " << cases[i].description;
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Targets, PairedSchedules,
                         testing::Values("x86-64-v3", "x86-64-v4", "aarch64"));

// It has 4 by 8 register tiles. One that fails gives the very bits of a sum taken term by term, and
// one that takes pairs does not.
class PairedGuard : public testing::Test {
 protected:
  static constexpr int kRows = 12;
  static constexpr int kTerms = 200;
  static constexpr int kColumns = 128;
  using Tile = std::pair<int, int>;

  PairedGuard() {
    std::mt19937_64 random(1);
    std::normal_distribution<float> normal;
    for (const Array& array : {data_, weights_}) {
      for (float& value : array.elements<float>()) value = normal(random);
    }
  }

  float& Data(int row, int term) { return data_.elements<float>()[row * kTerms + term]; }
  float& Weight(int term, int column) {
    return weights_.elements<float>()[term * kColumns + column];
  }
  float Result(int row, int column) { return result_.elements<float>()[row * kColumns + column]; }

  template <typename Change>
  void ChangeData(Change change) {
    for (int i = 0; i < data_.size(); ++i)
      change(i / kTerms, i % kTerms, data_.elements<float>()[i]);
  }

  template <typename Change>
  void ChangeWeights(Change change) {
    for (int i = 0; i < weights_.size(); ++i) {
      change(i / kColumns, i % kColumns, weights_.elements<float>()[i]);
    }
  }

  // Also expects every result that is not the plain one to be close to it.
  std::set<Tile> Failing() {
    const Schedule schedule =
        ValueOf(ParseSchedule("llvm paired | own vector=1x8 registers=3,2 tile=2,0 tile_order=0,1 "
                              "order=1,0 block=72 unroll=2"));
    const Program workload = PairedDense(Cat(kRows), kTerms, kColumns);
    const Target target = ValueOf(ParseTarget("x86-64-v3"));
    result_ =
        ValueOf(RunAnywhere(workload, schedule, target, {{"X", data_}, {"W", weights_}})).at("Y");
    std::set<Tile> failing;
    for (int i = 0; i < 4 * 8; ++i) failing.emplace(i / 8, i % 8);
    for (int i = 0; i < result_.size(); ++i) {
      if (!IsPlain(i / kColumns, i % kColumns))
        failing.erase({i / kColumns / 3, i % kColumns / 16});
    }
    return failing;
  }

  bool IsPlain(int row, int column) {
    float sum = 0;
    float block = 0;
    double magnitude = 0;
    for (int term = 0; term < kTerms; ++term) {
      block = std::fma(Data(row, term), Weight(term, column), block);
      if ((term + 1) % 72 == 0 || term + 1 == kTerms) sum += std::exchange(block, 0);
      magnitude += std::abs(double{Data(row, term)} * Weight(term, column));
    }
    const float got = Result(row, column);
    if (got == sum || (std::isnan(got) && std::isnan(sum))) return true;
    EXPECT_NEAR(got, sum, 1e-5 * magnitude) << row << ", " << column;
    return false;
  }

  static auto AreAllInRow(int row) { return testing::AllOf(SizeIs(8), Each(testing::Key(row))); }
  static auto AreAllInColumn(int column) {
    return testing::AllOf(SizeIs(4), Each(testing::Pair(testing::_, column)));
  }

  Array data_{Type::kF32, {kRows, kTerms}};
  Array weights_{Type::kF32, {kTerms, kColumns}};
  Array result_{Type::kF32, {kRows, kColumns}};
};

TEST_F(PairedGuard, PassesWhatComesOutOfARelu) {
  ChangeData([](int, int, float& value) { value = std::max(value - 0.5F, 0.0F); });
  EXPECT_THAT(Failing(), IsEmpty());
}

TEST_F(PairedGuard, PassesAChannelOfOutliers) {
  ChangeData([](int, int term, float& value) { value = term == 7 ? 30 : value; });
  EXPECT_THAT(Failing(), IsEmpty());
}

TEST_F(PairedGuard, PassesRowsAndColumnsOfVeryDifferentSizes) {
  ChangeData([](int row, int, float& value) { value *= std::pow(30.0F, row - 8.0F); });
  ChangeWeights(
      [](int, int column, float& weight) { weight *= std::pow(0.1F, column % 20 - 1.0F); });
  EXPECT_THAT(Failing(), IsEmpty());
}

TEST_F(PairedGuard, PassesAColumnOfZerosAndGivesPositiveZeros) {
  ChangeWeights([](int, int column, float& weight) { weight = column == 20 ? 0 : weight; });
  EXPECT_THAT(Failing(), IsEmpty());
  for (int row = 0; row < kRows; ++row) EXPECT_FALSE(std::signbit(Result(row, 20)));
}

TEST_F(PairedGuard, FailsOnlyTheTilesOfARowWithAHugeValue) {
  for (const int term : {0, 100, kTerms - 1}) {
    for (const float huge : {1e4F, 3e37F, -INFINITY, NAN}) {
      const float before = std::exchange(Data(7, term), huge);
      EXPECT_THAT(Failing(), AreAllInRow(2)) << huge << " at " << term;
      Data(7, term) = before;
    }
  }
}

TEST_F(PairedGuard, FailsARowOfZerosOrOfValuesWhoseSquaresLeaveTheRange) {
  const std::vector<float> row(&Data(5, 0), &Data(6, 0));
  for (const float factor : {0.0F, 1e-25F, 1e25F}) {
    for (int term = 0; term < kTerms; ++term) Data(5, term) = row[term] * factor;
    EXPECT_THAT(Failing(), AreAllInRow(1)) << factor;
  }
}

TEST_F(PairedGuard, FailsWhereARowMissesTheWeightsOfAColumn) {
  ChangeData([](int row, int term, float& value) { value = row == 2 && term >= 80 ? 0 : value; });
  ChangeWeights([](int term, int column, float& weight) {
    if (column == 50 && term < 80) weight = 0;
  });
  EXPECT_THAT(Failing(), testing::Contains(Tile(0, 3)));
  EXPECT_EQ(Result(2, 50), 0);
}

TEST_F(PairedGuard, FailsOnlyTheTilesOfAWeightThatCannotBeScaled) {
  for (const float weight : {NAN, INFINITY, 1e30F, 1e-44F}) {
    Weight(3, 40) = weight;
    EXPECT_THAT(Failing(), AreAllInColumn(2)) << weight;
  }
}

TEST_F(PairedGuard, KeepsSumsOfRoundNumbersExact) {
  ChangeData([](int, int, float& value) { value = std::round(value * 50); });
  ChangeWeights([](int, int column, float& weight) {
    weight = std::ldexp(std::floor(weight * 4) + 0.5F, -column / 4);
  });
  EXPECT_THAT(Failing(), SizeIs(32));
}

}  // namespace
}  // namespace whet
