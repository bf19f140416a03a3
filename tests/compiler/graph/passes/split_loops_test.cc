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

TEST(SplitLoops, LeavesTheAxisOfAConvolutionWhole) {
  const std::string operands = "input A: f32[2]\n input B: f32[4]\n const W: f32[3]\n";
  ExpectUnchanged(Split, operands + R"(
    let S[i]: f32[8] = A[i / 4] + B[i / 2]
    output Y[i]: f32[6] = sum(r < 3, S[i + r] * W[r]))");
  ExpectUnchanged(Split, operands + R"(
    output Y[i]: f32[4] = sum(r < 3, pad(B[i + r - 1], 0) * W[r]) + A[i / 2])");
}

}  // namespace
}  // namespace whet
