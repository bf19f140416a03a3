// A float sum has the error of a short one at any length, under any schedule.
#include "compiler/schedule/long_sums.h"

#include <cmath>
#include <limits>

#include "compiler/ir/text/text.h"
#include "compiler/schedule/contraction.h"
#include "tests/compiler/codegen/run_anywhere.h"
#include "tests/status_matchers.h"

namespace whet {
namespace {

constexpr double kFlatValue = 0.7F;
constexpr double kFloatEpsilon = std::numeric_limits<float>::epsilon();
constexpr int kSummedColumns = 11;

// Column 0 is flat, 1 has an infinity, 2 has a NaN, and 3 overflows. The others have small whole
// numbers, so that a term that is left out or taken twice shows.
Array ColumnsToSum(int64_t rows) {
  Array array(Type::kF32, {rows, kSummedColumns});
  for (int64_t i = 0; i < array.size(); ++i) array.SetReal(i, static_cast<double>(i % 5 - 1));
  for (int64_t row = 0; row < rows; ++row) {
    array.SetReal(row * kSummedColumns, kFlatValue);
    array.SetReal(row * kSummedColumns + 3, 2e38);
  }
  array.SetReal(1, -std::numeric_limits<double>::infinity());
  array.SetReal(2, std::nan(""));
  return array;
}

// The first sums of `text`'s Y are those of the columns of X, each taken H times.
void ExpectSumsOfColumns(const std::string& text, const std::string& schedule, const Sizes& sizes,
                         bool symbolic, double epsilons) {
  SCOPED_TRACE(Cat(schedule, " at ", sizes.at("H"), "x", sizes.at("W"), symbolic ? ", open" : ""));
  const Program program = ValueOf(ParseProgram(text));
  const int64_t rows = sizes.at("W");
  const Array x = ColumnsToSum(rows);
  Array ones(Type::kF32, {2, sizes.at("H")});
  std::ranges::fill(ones.elements<float>(), 1);
  const Arrays operands = {{"X", x}, {"Ones", ones}};
  const Arrays results = ValueOf(
      RunAnywhere(symbolic ? program : Specialize(program, sizes),
                  ValueOf(ParseSchedule(Cat("llvm direct | own ", schedule))),
                  ValueOf(ParseTarget("x86-64-v3", 1)), operands, symbolic ? sizes : Sizes()));
  const Array& sums = results.at("Y");
  const auto terms = static_cast<double>(sizes.at("H") * sizes.at("W"));
  EXPECT_NEAR(sums.GetReal(0) / terms, kFlatValue, epsilons * kFloatEpsilon);
  EXPECT_EQ(sums.GetReal(1), -std::numeric_limits<double>::infinity());
  EXPECT_TRUE(std::isnan(sums.GetReal(2)));
  EXPECT_EQ(sums.GetReal(3), std::numeric_limits<double>::infinity());
  for (int column = 4; column < kSummedColumns; ++column) {
    double sum = 0;
    for (int64_t row = 0; row < rows; ++row) sum += x.GetReal(row * kSummedColumns + column);
    EXPECT_EQ(sums.GetReal(column), sum * static_cast<double>(sizes.at("H"))) << column;
  }
}

constexpr const char* kColumnOperands = "input X: f32[W, 11]\ninput Ones: f32[2, H]\n";

TEST(LongSums, AMillionEqualTermsKeepTheirLastBits) {
  const std::string text =
      Cat(kColumnOperands, "output Y[c]: f32[11] = sum(h < H, w < W, X[w, c] + Ones[0, h] * 0)");
  for (const char* choices :
       {"registers=1", "vector=0x8 registers=2 unroll=4", "vector=2x8 registers=3 unroll=2",
        "vector=1x4 registers=1", "vector=0x4 registers=1 block=3",
        "vector=0x8 registers=1 block=100 unroll=2"}) {
    const std::string schedule = Cat(choices, " tile=0 tile_order=0 order=0");
    for (const bool symbolic : {false, true}) {
      ExpectSumsOfColumns(text, schedule, {{"H", 1003}, {"W", 1021}}, symbolic, 3);
      ExpectSumsOfColumns(text, schedule, {{"H", 200003}, {"W", 5}}, symbolic, 3);
    }
    ExpectSumsOfColumns(text, schedule, {{"H", 3}, {"W", 7}}, /*symbolic=*/true, 4);
  }
}

TEST(LongSums, ASumUnderAGuardDoesNotDriftEither) {
  const std::string text =
      Cat(kColumnOperands,
          "output Y[c]: f32[12] = when(c < 11, sum(h < H, w < W, X[w, c] + Ones[0, h] * 0), 0)");
  for (const bool symbolic : {false, true}) {
    ExpectSumsOfColumns(text, "vector=0x4 registers=1 tile=0 tile_order=0 order=0",
                        {{"H", 1003}, {"W", 1021}}, symbolic, 3);
  }
}

TEST(LongSums, ADeepProductHasTheErrorOfOneRun) {
  const std::string text =
      Cat(kColumnOperands, "output Y[m, c]: f32[2, 11] = sum(h < H, w < W, Ones[m, h] * X[w, c])");
  for (const char* choices : {"unroll=2", "block=32", "block=700 pack"}) {
    const std::string schedule =
        Cat("vector=1x4 registers=1,2 tile=0,0 tile_order=0,1 order=1,0 ", choices);
    ExpectSumsOfColumns(text, schedule, {{"H", 3}, {"W", 20011}}, /*symbolic=*/false, 64);
    ExpectSumsOfColumns(text, schedule, {{"H", 3}, {"W", 20011}}, /*symbolic=*/true, 64);
  }
}

TEST(LongSums, OrdinaryLayersAreLeftAlone) {
  const auto runs = [](const std::string& body) {
    const Program program = ValueOf(
        ParseProgram(Cat("input X: f32[9000, 9000]\noutput Y[i, j]: f32[64, 64] = ", body)));
    return RunsOfSum(*MainReduction(program.stages[0].body)).has_value();
  };
  EXPECT_FALSE(runs("sum(r < 9, k < 512, X[i + r, k] * X[k + r, j])"));
  EXPECT_FALSE(runs("sum(k < 4096, X[0, k] * X[k, j])"));
  EXPECT_FALSE(runs("sum(k < 49, X[k, j])"));
  EXPECT_FALSE(runs("max(k < 9000, X[k, j])"));
  EXPECT_TRUE(runs("sum(k < 4096, X[k, j])"));
  EXPECT_TRUE(runs("sum(k < 9000, X[i, k] * X[k, j])"));
}

}  // namespace
}  // namespace whet
