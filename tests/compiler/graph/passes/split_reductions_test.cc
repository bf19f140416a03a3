#include "compiler/graph/passes/split_reductions.h"

#include "tests/compiler/graph/expect_rewrite.h"

namespace whet {
namespace {

TEST(SplitReductions, GivesEachReductionAStageOverTheAxesThatItUses) {
  ExpectRewrite(SplitReductions, "input X: f32[3, 5]\n",
                "output Y[i, j]: f32[3, 5] = X[i, j] / sum(k < 5, X[i, k] - max(l < 5, X[i, l]))",
                R"(
    let Y_1[i0]: f32[3] = max(l < 5, X[i0, l])
    let Y_2[i0]: f32[3] = sum(k < 5, X[i0, k] - Y_1[i0])
    output Y[i, j]: f32[3, 5] = X[i, j] / Y_2[i])");
}

TEST(SplitReductions, TakesGuardsAlong) {
  ExpectRewrite(SplitReductions, "input X: f32[3, 5]\n",
                "output Y[i]: f32[4] = when(i >= 1, sum(k < 5, X[i - 1, k]), 7)", R"(
    let Y_1[i0]: f32[4] = sum(k < 5, when(i0 >= 1, X[i0 - 1, k], 0))
    output Y[i]: f32[4] = when(i >= 1, Y_1[i], 7))");
}

TEST(SplitReductions, LeavesAnEpilogueAlone) {
  ExpectUnchanged(SplitReductions, R"(
    input X: f32[3, 5]
    output Y[i]: f32[3] = max(sum(k < 5, X[i, k]) + X[i, 0], 0))");
}

}  // namespace
}  // namespace whet
