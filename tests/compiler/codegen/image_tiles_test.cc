// What makes the tiles of image layers fast, proved by counting instructions.
#include "absl/strings/str_split.h"
#include "compiler/ir/text/text.h"
#include "compiler/schedule/lowering/failed_tiles.h"
#include "compiler/schedule/space/space.h"
#include "measure/judge/test_data.h"
#include "tests/compiler/codegen/run_anywhere.h"
#include "tests/status_matchers.h"
#include "tests/test_cases.h"

namespace whet {
namespace {

using testing::ContainsRegex;

struct ImageKernel {
  ImageKernel(const std::string& workload, const std::string& stages,
              const std::string& target_name = "x86-64-v3")
      : program(ValueOf(ParseProgram(workload))),
        schedule(ValueOf(ParseSchedule("llvm " + stages))),
        target(ValueOf(ParseTarget(target_name))) {}

  // The instructions that match `pattern`.
  int64_t Count(const std::string& pattern) const {
    const std::string assembly = ValueOf(ListKernel(program, schedule, target, "k")).assembly;
    const std::vector<std::string> lines = absl::StrSplit(assembly, '\n');
    return std::ranges::count_if(lines, testing::Matches(ContainsRegex(pattern)));
  }

  void ExpectRight(const Sizes& sizes = {}, double error_growth = 1) const {
    const Reference ordinary = ValueOf(MakeTestData(Specialize(program, sizes)));
    std::vector<HardCase> cases = OrdinaryAndHard(ordinary, 1);
    std::vector<Arrays> operands;
    operands.reserve(cases.size());
    for (const HardCase& each : cases) operands.push_back(each.reference.operands());
    const std::vector<Arrays> outputs =
        ValueOf(RunEachAnywhere(program, schedule, target, operands, sizes, true, {}));
    for (size_t i = 0; i < cases.size(); ++i) {
      EXPECT_OK(cases[i].reference.Check(outputs[i], error_growth)) << cases[i].description;
    }
  }

  Program program;
  Schedule schedule;
  Target target;
};

constexpr char kVectorSpill[] = "%ymm[0-9]+, -?[0-9]*\\(%rsp\\)";

TEST(SlidingWindow, LoadsEachVectorOfARowOnceAndSpillsNone) {
  const ImageKernel kernel(R"(
    input X: f32[5, 14, 8]
    const W: f32[8, 5, 5]
    output Y[x, c]: f32[10, 8] = sum(r < 5, s < 5, X[r, x + s, c] * W[c, r, s]))",
                           "direct | own vector=1x8 registers=10,1 tile=0,0 tile_order=0,1 "
                           "order=0,1 window=1");
  EXPECT_EQ(kernel.Count("vfmadd"), 10 * 5);
  EXPECT_EQ(kernel.Count("\\), %ymm"), 14 + 5);
  EXPECT_EQ(kernel.Count(kVectorSpill), 0);
}

TEST(SlidingWindow, IsRightWithStridesDilationAndPadding) {
  for (const char* column : {"x + s - 2", "2 * x + s - 1", "x + 2 * s - 4", "2 * x + 3 * s"}) {
    const std::string pixel = Cat("X[y + r - 1, ", column, ", c]");
    for (const std::string& value : {Cat("sum(r < 3, s < 5, pad(", pixel, ", 0) * W[c, r, s])"),
                                     Cat("maximum(r < 3, s < 5, pad(", pixel, ", -inf))")}) {
      SCOPED_TRACE(value);
      ImageKernel(Cat("input X: f32[3, 13, 19]\n const W: f32[19, 3, 5]\n",
                      "output Y[y, x, c]: f32[3, 11, 19] = ", value),
                  "direct | own vector=2x8 registers=2,4,2 tile=0,0,0 tile_order=0,1,2 "
                  "order=0,1,2 window=1")
          .ExpectRight();
    }
  }
}

TEST(LaneSums, OfNeighboursShareOneEpilogue) {
  const std::string workload = R"(
    input X: f32[N, 43]
    const W: f32[43]
    output Y[i]: f32[N] = 1 / sum(k < 43, X[i, k] * X[i, k] * W[k] * W[k]))";
  const auto schedule = [](int lanes, int rows) {
    return Cat("direct | own vector=1x", lanes, " registers=", rows,
               " tile=0 tile_order=0 order=0");
  };
  EXPECT_EQ(ImageKernel(workload, schedule(8, 8)).Count("vdivps.*ymm"), 1);
  for (const auto& [lanes, rows] : {std::pair(8, 8), {4, 12}, {16, 4}, {16, 8}, {16, 16}}) {
    ImageKernel(workload, schedule(lanes, rows)).ExpectRight({{"N", 31}});
  }
}

constexpr char kThreeByThree[] = R"(
  input X: f32[H, W, 16]
  const K: f32[16, 16, 3, 3]
  output Y[y, x, f]: f32[H, W, 16] =
      max(sum(r < 3, s < 3, c < 16, pad(X[y + r - 1, x + s - 1, c], 0) * K[f, c, r, s]), 0))";
constexpr char kFusedWinograd[] =
    "winograd4 | inside vector=4x8 registers=1,1,6,6,1 tile=0,0,0,0,0 tile_order=0,1,2,3,4 "
    "order=2,3,0,1,4 | inside vector=4x8 registers=1,2,1,1,2 tile=0,0,0,0,0 tile_order=0,1,2,3,4 "
    "order=2,3,4,0,1 | own vector=2x8 registers=4,4,1 tile=2,2,0 tile_order=0,1,2 order=0,1,2";

TEST(WinogradTransforms, SpillFewOfTheirSeventyTwoValues) {
  ImageKernel kernel(kThreeByThree, kFusedWinograd);
  kernel.program = Specialize(kernel.program, {{"H", 16}, {"W", 16}});
  EXPECT_LT(kernel.Count(kVectorSpill), 24);
}

// With the default schedule of winograd6, and a residual that ends where the image does.
ImageKernel InLargeBlocks(const std::string& side, int taps, int stride,
                          const std::string& target) {
  const std::string shape = Cat("f32[", side, ", ", side, ", 9]");
  ImageKernel kernel(Cat("input X: f32[", stride, " * ", side, ", ", stride, " * ", side,
                         ", 8]\n input R: ", shape, "\n const K: f32[9, 8, ", taps, ", ", taps,
                         "]\n output Y[y, x, f]: ", shape, " = R[y, x, f] + sum(r < ", taps,
                         ", s < ", taps, ", c < 8, pad(X[", stride, " * y + r - 1, ", stride,
                         " * x + s - 1, c], 0) * K[f, c, r, s])"),
                     kFusedWinograd, target);
  const Sizes sizes = side == "N" ? Sizes{{"N", 24}} : Sizes();
  const Without others = {"winograd2", "winograd4", "winograd8", "matmul"};
  for (const Schedule& each : Space(kernel.program, sizes, kernel.target, others).Defaults()) {
    if (each.implementation == "winograd6") kernel.schedule = each;
  }
  EXPECT_EQ(kernel.schedule.implementation, "winograd6");
  return kernel;
}

TEST(LargeBlocks, FitTheImageAndKeepTheirErrorBound) {
  for (const auto& [side, taps, stride, outputs] :
       {std::tuple("14", 3, 1, 5), {"17", 3, 1, 6}, {"8", 3, 2, 4}, {"11", 5, 1, 4}}) {
    const ImageKernel kernel = InLargeBlocks(side, taps, stride, taps == 5 ? "aarch64" : "host");
    EXPECT_EQ(kernel.schedule.stages.back().registers[0], outputs);
    kernel.ExpectRight({}, 128);
  }
}

TEST(LargeBlocks, OverhangAnImageOfFreeSizeAndStoreNothingBeyondIt) {
  const ImageKernel kernel = InLargeBlocks("N", 5, 1, "host");
  const Lowered lowered = ValueOf(Lower(kernel.program, kernel.schedule, kernel.target));
  const Span& rows = lowered.passes.back().nests.back().region[0];
  EXPECT_TRUE(rows.overhangs);
  EXPECT_THAT(rows.sizes, testing::ElementsAre(4));
  for (const int64_t side : {1, 8, 15}) kernel.ExpectRight({{"N", side}}, 128);
}

TEST(FailedTiles, SkipTheTransformsAndLeaveTheOtherTilesRight) {
  const ImageKernel kernel(kThreeByThree, kFusedWinograd);
  const Lowered lowered = ValueOf(Lower(kernel.program, kernel.schedule, kernel.target));
  const Pass& pass = lowered.passes.at(0);
  // The image's transform and the products lie between the test and the result.
  EXPECT_EQ(DecidingTest(pass), pass.nests.size() - 4);

  const Sizes sizes = {{"H", 21}, {"W", 19}};
  const Program fixed = Specialize(kernel.program, sizes);
  const Arrays operands = ValueOf(MakeTestData(fixed)).operands();
  // Every block of the middle rows has a huge value, and only those.
  Array image = operands.at("X");
  for (const int row : {9, 13}) {
    for (int column = 1; column < 19; column += 4) image.SetReal((row * 19 + column) * 16, 1e9);
  }
  const Arrays outputs =
      ValueOf(RunAnywhere(kernel.program, kernel.schedule, kernel.target, operands, sizes));
  EXPECT_OK(ValueOf(Reference::Make(fixed, operands)).Check(outputs, 64));
}

TEST(BlockCopies, TakeAnyNumberOfRows) {
  const ImageKernel kernel(R"(
    input A: f32[M, 13]
    input B: f32[M, 9]
    output Y[m, c]: f32[M, 22] = when(c < 13, A[m, c], B[m, c - 13]))",
                           "copy | own vector=1x8 registers=2,1 tile=2,0 tile_order=0,1 order=0,1");
  for (const int64_t rows : {1, 7}) kernel.ExpectRight({{"M", rows}});
}

TEST(TilePrefetch, IsLeftOutWhereTheTensorsFitTheCaches) {
  for (const int side : {64, 512}) {
    ImageKernel kernel(kThreeByThree, kFusedWinograd);
    kernel.program = Specialize(kernel.program, {{"H", side}, {"W", side}});
    EXPECT_EQ(kernel.Count("prefetch") > 0, side == 512);
  }
}

TEST(TilePrefetch, ChangesNoResultWhetherOrNotItsListIsLongEnough) {
  for (const int64_t l2_bytes : {2048, 16384}) {
    ImageKernel kernel(kThreeByThree, kFusedWinograd);
    kernel.target.l2_bytes = l2_bytes;
    kernel.ExpectRight({{"H", 45}, {"W", 51}}, 64);
  }
}

}  // namespace
}  // namespace whet
