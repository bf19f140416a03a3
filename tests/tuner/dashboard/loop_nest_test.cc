#include "tuner/dashboard/loop_nest.h"

#include "absl/strings/str_split.h"
#include "compiler/ir/text/text.h"
#include "compiler/schedule/lowering/lower.h"
#include "compiler/schedule/space/space.h"
#include "tests/compiler/schedule/workloads.h"
#include "tests/status_matchers.h"

namespace whet {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

Target TwoThreads() { return ValueOf(ParseTarget("x86-64-v4+vnni", 2)); }

absl::StatusOr<std::string> Loops(const std::string& workload, const std::string& schedule) {
  return LoopNestText(ValueOf(ParseProgram(workload)), ValueOf(ParseSchedule(schedule)),
                      TwoThreads());
}

TEST(LoopNest, ShowsEveryChoiceOfADenseLayer) {
  EXPECT_EQ("\n" + ValueOf(Loops(kDenseText,
                                 "llvm direct | own vector=1x16 registers=6,4 tile=0,2 "
                                 "tile_order=0,1 order=1,0 block=256 unroll=2 prefetch=1")),
            R"(
input  X: f32[M, 768]
const  W_packed: f32[7, 768, 64]   # packed ahead from W: f32[389, 768]
output Y: f32[M, 389]

parallel for tile1 in 0..4:        # cache tiles of 128 along i1; 2 threads
  for i1 in (128 * tile1)..min(128 * tile1 + 128, 389) step 64:  # remainder: 5
    for block in 0..3:             # 256 steps of k0 each
      for i0 in 0..M step 6:       # remainder: 4, 2, 1
        register tile i0:6, i1:64  # 24 vectors of 16 lanes along i1
          acc = 0                  # or what the block before left
          for k0 in 0..256:        # unrolled 2 times; prefetches 1 line of weights
            acc += X[i0, 256 * block + k0] * W_packed[i1 / 64, 256 * block + k0, i1 % 64]
          after the last block:
            Y[i0, i1] = acc
)");
}

TEST(LoopNest, ShowsAStageInsideTheTilesOfAnother) {
  EXPECT_EQ("\n" + ValueOf(Loops(kSeparableText,
                                 "llvm direct | inside vector=2x16 registers=1,7,2 tile=0,0,0 "
                                 "tile_order=0,1,2 order=0,1,2 window=1 | own vector=2x16 "
                                 "registers=1,14,2 tile=2,0,0 tile_order=1,2,0 order=0,1,2")),
            R"(
input  X: f32[112, 112, 96]
const  D_packed: f32[3, 3, 3, 32]   # packed ahead from D: f32[96, 3, 3]
const  P_packed: f32[1, 96, 32]     # packed ahead from P: f32[32, 96]
output Y: f32[112, 112, 32]

parallel for tile0 in 0..56:        # cache tiles of 2 along i0; 2 threads
  let F: f32[2, 112, 96]            # in scratch: what one tile of Y needs
  for i0 in (2 * tile0)..(2 * tile0 + 2):
    for i1 in 0..112 step 7:
      for i2 in 0..96 step 32:
        register tile i1:7, i2:32   # 14 vectors of 16 lanes along i2
          acc = 0
          for k0 in 0..3:
            for k1 in 0..3:         # unrolled in full
              acc += pad(X[i0 + k0 - 1, i1 + k1 - 1, i2], 0) * D_packed[i2 / 32, k0, k1, i2 % 32]
          F[i0, i1, i2] = acc

  for i0 in (2 * tile0)..(2 * tile0 + 2):
    for i1 in 0..112 step 14:
      for i2 in 0..32 step 32:
        register tile i1:14, i2:32  # 28 vectors of 16 lanes along i2
          acc = 0
          for k0 in 0..96:
            acc += F[i0, i1, k0] * P_packed[0, k0, i2]
          Y[i0, i1, i2] = acc
)");
}

TEST(LoopNest, ShowsDotProductsOfBytes) {
  EXPECT_THAT(ValueOf(Loops("input X: u8[8, 64] const W: i8[32, 64] output Y[m, n]: i32[8, 32] = "
                            "sum(k < 64, i32(X[m, k]) * i32(W[n, k]))",
                            "llvm direct | own vector=1x16 registers=4,2 tile=0,0 "
                            "tile_order=0,1 order=0,1")),
              AllOf(HasSubstr("for k0 in 0..16:"), HasSubstr("4 terms a step"),
                    HasSubstr("acc += dot4(X[i0, 4 * k0], W_packed[")));
}

TEST(LoopNest, ShowsVectorsAlongAReduction) {
  EXPECT_THAT(
      ValueOf(Loops("input X: f32[3, 100] output Y[m]: f32[3] = max(k < 100, X[m, k])",
                    "llvm direct | own vector=1x16 registers=1 tile=0 tile_order=0 order=0")),
      AllOf(HasSubstr("1 vector of 16 lanes along k0"), HasSubstr("for k0 in 0..100 step 16:"),
            HasSubstr("acc = max(acc, X[i0, k0])"), HasSubstr("across_lanes"),
            Not(HasSubstr("parallel"))));
}

TEST(LoopNest, ShowsALoopForEachPieceOfAConcatenation) {
  const Program workload =
      ValueOf(ParseProgram("input A: f32[8, 32] input B: f32[8, 64] output Y[m, n]: f32[8, 96] = "
                           "when(n < 32, A[m, n], B[m, n - 32])"));
  const Schedule schedule = Space(workload, {}, TwoThreads()).Default();
  EXPECT_THAT(ValueOf(LoopNestText(workload, schedule, TwoThreads())),
              AllOf(HasSubstr("Y[i0, i1] = A[i0, i1]"), HasSubstr("Y[i0, i1] = B[i0, i1 - 32]")));
}

TEST(LoopNest, ALibraryIsOneCall) {
  EXPECT_THAT(ValueOf(Loops(kDenseText, "dnnl matmul")),
              AllOf(testing::StartsWith("call dnnl matmul"), Not(HasSubstr("for "))));
}

TEST(LoopNest, RefusesTheScheduleOfAnotherWorkload) {
  EXPECT_THAT(Loops(kDenseText, "llvm direct"), FailsWith("not one for this workload"));
}

TEST(LoopNest, HasEveryLoopOfTheLoweredSchedule) {
  Random random(7);
  for (const char* text : {kDenseText, kConvolutionText, kSeparableText}) {
    const Program workload = ValueOf(ParseProgram(text));
    const Space space(workload, text == kDenseText ? Sizes{{"M", 37}} : Sizes{}, TwoThreads());
    for (int i = 0; i < 8; ++i) {
      const Schedule schedule = space.Sample(random);
      size_t lowered_loops = 0;
      for (const Pass& pass : ValueOf(Lower(workload, schedule, TwoThreads())).passes) {
        lowered_loops += pass.tiles.size();
        for (const Nest& nest : pass.nests) {
          lowered_loops += nest.region.size() + nest.steps.size() + (nest.block ? 1 : 0);
        }
      }
      const std::string loops = ValueOf(LoopNestText(workload, schedule, TwoThreads()));
      const std::vector<std::string> pieces = absl::StrSplit(loops, "for ");
      EXPECT_EQ(pieces.size() - 1, lowered_loops) << schedule.ToString() << "\n" << loops;
    }
  }
}

}  // namespace
}  // namespace whet
