#include "compiler/graph/passes/deduplicate.h"

#include "tests/compiler/graph/expect_rewrite.h"

namespace whet {
namespace {

TEST(Deduplicate, SharesEqualStagesWhateverTheirVariablesAreCalled) {
  ExpectRewrite(Deduplicate, "input X: f32[3, 5]\n let A[i]: f32[3] = sum(k < 5, X[i, k])\n", R"(
    let B[m]: f32[3] = sum(j < 5, X[m, j])
    output Y[i]: f32[3] = A[i] * B[i])",
                "output Y[i]: f32[3] = A[i] * A[i]");
}

TEST(Deduplicate, TellsZeroFromMinusZeroAndOneShapeFromAnother) {
  ExpectUnchanged(Deduplicate, R"(
    input X: f32[5]
    output A[i]: f32[5] = X[i] * 0.0
    output B[i]: f32[5] = X[i] * -0.0
    output C[i]: f32[4] = X[i] * 0.0)");
}

}  // namespace
}  // namespace whet
