#include "compiler/graph/passes/fuse.h"

#include "tests/compiler/graph/expect_rewrite.h"

namespace whet {
namespace {

Program FuseAll(Program program) { return Fuse(std::move(program), {}); }

TEST(Fuse, MakesADiamondAnEpilogue) {
  ExpectRewrite(FuseAll, "input X: f32[3, 5]\n", R"(
    let S[i]: f32[3] = sum(k < 5, X[i, k])
    let G[i]: f32[3] = tanh(S[i])
    output Y[i]: f32[3] = S[i] * G[i])",
                "output Y[i]: f32[3] = s * tanh(s) where s = sum(k < 5, X[i, k])");
}

TEST(Fuse, KeepsEachActivationWithItsOwnReduction) {
  ExpectRewrite(FuseAll, "input X: f32[3, 5]\n", R"(
    let A[i]: f32[3] = sum(k < 5, X[i, k])
    let EA[i]: f32[3] = exp(A[i])
    let B[i]: f32[3] = max(k < 5, X[i, k])
    let EB[i]: f32[3] = tanh(B[i])
    let R[i]: f32[3] = EA[i] + EB[i]
    output Y[]: f32[] = sum(k < 3, R[k]))",
                R"(
    let EA[i]: f32[3] = exp(sum(k < 5, X[i, k]))
    let R[i]: f32[3] = EA[i] + tanh(max(k < 5, X[i, k]))
    output Y[]: f32[] = sum(k < 3, R[k]))");
}

TEST(Fuse, StoresTheNarrowSideOfADequantization) {
  ExpectRewrite(FuseAll, "input X: f32[3, 5]\n let Q[i]: u8[3] = u8(sum(k < 5, X[i, k]))\n", R"(
    let D[i]: f32[3] = f32(Q[i]) * 0.5
    let B[i]: f32[3] = max(k < 5, X[i, k])
    output Y[i]: f32[3] = B[i] + D[i])",
                "output Y[i]: f32[3] = max(k < 5, X[i, k]) + f32(Q[i]) * 0.5");
}

TEST(Fuse, KeepsElementwiseWorkOutOfAContraction) {
  ExpectUnchanged(FuseAll, R"(
    input X: f32[3, 5]
    const W: f32[4, 5]
    let A[m, k]: f32[3, 5] = max(X[m, k], 0)
    output Y[m, n]: f32[3, 4] = sum(k < 5, A[m, k] * W[n, k]))");
}

TEST(Fuse, RepeatsNeitherAReductionNorCostlyWorkNorWorkOnConstants) {
  ExpectUnchanged(FuseAll, R"(
    input X: f32[3, 5]
    const C: f32[3, 5]
    let D[i, j]: f32[3, 5] = sqrt(C[i, j])
    let E[i, j]: f32[3, 5] = exp(X[i, j])
    let Z[i]: f32[3] = sum(k < 5, E[i, k])
    output Y[i, j]: f32[3, 5] = E[i, j] / Z[i] + D[i, j])");
}

TEST(Fuse, RepeatsASubtraction) {
  ExpectRewrite(FuseAll, "input X: f32[3, 5]\n input M: f32[3]\n", R"(
    let D[i, j]: f32[3, 5] = X[i, j] - M[i]
    let V[i]: f32[3] = sum(k < 5, D[i, k] * D[i, k])
    output Y[i, j]: f32[3, 5] = D[i, j] / V[i])",
                R"(
    let V[i]: f32[3] = sum(k < 5, (X[i, k] - M[i]) * (X[i, k] - M[i]))
    output Y[i, j]: f32[3, 5] = (X[i, j] - M[i]) / V[i])");
}

}  // namespace
}  // namespace whet
