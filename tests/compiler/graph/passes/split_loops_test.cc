#include "compiler/graph/passes/split_loops.h"

#include "tests/compiler/graph/expect_rewrite.h"

namespace whet {
namespace {

Program Split(const Program& program) { return SplitLoops(program); }

TEST(SplitLoops, MakesAMergeOfHeadsAffine) {
  ExpectRewrite(Split, "input O: f32[3, 5, 4]\n",
                "output Y[s]: f32[5] = sum(k < 12, O[k / 4, s, k % 4])",
                "output Y[s]: f32[5] = sum(k < 3, k_1 < 4, O[k, s, k_1])");
}

TEST(SplitLoops, LeavesADivisorThatDoesNotGoIntoTheExtent) {
  ExpectUnchanged(Split, "input X: f32[4]\n output Y[i]: f32[7] = X[i / 2]");
}

}  // namespace
}  // namespace whet
