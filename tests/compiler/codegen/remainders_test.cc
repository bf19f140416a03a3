#include "compiler/schedule/remainders.h"

#include "compiler/ir/text/text.h"
#include "measure/judge/test_data.h"
#include "tests/compiler/codegen/run_anywhere.h"
#include "tests/status_matchers.h"

namespace whet {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

TEST(Remainders, LeaveOutWhatAKnownMultipleCannotNeed) {
  EXPECT_THAT(RemaindersOf(14, 1, 1).sizes, ElementsAre(8, 4, 2, 1));
  EXPECT_THAT(RemaindersOf(12, 1, 8).sizes, ElementsAre(8, 4));
  EXPECT_THAT(RemaindersOf(12, 1, 3).sizes, ElementsAre(8, 4, 2, 1));
  EXPECT_THAT(RemaindersOf(8, 1, 32).sizes, IsEmpty());
  EXPECT_TRUE(RemaindersOf(48, 16, 32).masked);
  EXPECT_FALSE(RemaindersOf(32, 16, 64).masked);
}

TEST(Remainders, CoverEveryMultiple) {
  for (const int multiple : {2, 3, 6, 8}) {
    const std::string rows = Cat(multiple, " * N");
    const Program program = ValueOf(ParseProgram(
        Cat("input X: f32[", rows, ", 5]\n let S[i, k]: f32[", rows, ", 5] = pad(X[i - 1, k], 0)\n",
            "output Y[i, j]: f32[", rows, ", ", rows, "] = sum(k < 5, S[i, k] * X[j, k])")));
    const Schedule schedule = ValueOf(ParseSchedule(
        "llvm direct | inside vector=0x2 registers=4,1 tile=0,0 tile_order=0,1 order=0,1"
        " | own vector=1x2 registers=6,3 tile=2,3 tile_order=0,1 order=0,1 unroll=2"));
    for (const int64_t n : {1, 2, 3, 5, 7}) {
      Reference data = ValueOf(MakeTestData(Specialize(program, {{"N", n}})));
      const Arrays outputs =
          ValueOf(RunAnywhere(program, schedule, HostTarget(1), data.operands(), {{"N", n}}));
      EXPECT_OK(data.Check(outputs, 1)) << n << " times " << multiple;
    }
  }
}

}  // namespace
}  // namespace whet
