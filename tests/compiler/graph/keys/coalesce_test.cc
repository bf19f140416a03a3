#include "compiler/graph/keys/coalesce.h"

#include "tests/compiler/graph/expect_rewrite.h"

namespace whet {
namespace {

TEST(CoalesceLoops, MergesPixelsIntoRows) {
  ExpectRewrite(CoalesceLoops, "const W: f32[4, 5]\n", R"(
    input X: f32[2, 3, 5]
    output Y[h, m, n]: f32[2, 3, 4] = sum(k < 5, X[h, m, k] * W[n, k]))",
                R"(
    input X: f32[6, 5]
    output Y[m, n]: f32[6, 4] = sum(k < 5, X[m, k] * W[n, k]))");
}

TEST(CoalesceLoops, KeepsAxesThatAStrideOrALaterWindowTellsApart) {
  ExpectUnchanged(CoalesceLoops,
                  "input X: f32[4, 6]\n output Y[h, w]: f32[2, 3] = X[2 * h, 2 * w]");
  ExpectUnchanged(CoalesceLoops, R"(
    input X: f32[4, 6]
    let E[h, w]: f32[4, 6] = exp(X[h, w])
    output Y[h, w]: f32[4, 5] = sum(k < 2, E[h, w + k]))");
}

}  // namespace
}  // namespace whet
