#include "compiler/graph/passes/hoist_constants.h"

#include "tests/compiler/graph/expect_rewrite.h"

namespace whet {
namespace {

TEST(HoistConstants, TakesTheLargestConstantPart) {
  ExpectRewrite(HoistConstants, kDenseOperands,
                "output Y[m, n]: f32[3, 4] = X[m, n] * (B[n] / sqrt(S[n] + 1))", R"(
    let Y_1[i0]: f32[4] = B[i0] / sqrt(S[i0] + 1)
    output Y[m, n]: f32[3, 4] = X[m, n] * Y_1[n])");
}

TEST(HoistConstants, NeitherSpreadsNorWidensNorLeavesAGuard) {
  ExpectUnchanged(HoistConstants, std::string(kDenseOperands) + R"(
    const Q: i8[3, 4]
    output A[m, n]: f32[3, 4] = X[m, n] + R[m] * B[n]
    output C[m, n]: f32[3, 4] = X[m, n] + f32(Q[m, n]) * S[n]
    output D[n]: f32[5] = when(n >= 1, X[0, n] + exp(B[n - 1]), 0))");
}

}  // namespace
}  // namespace whet
