#include "compiler/graph/passes/fold_scales.h"

#include "tests/compiler/graph/expect_rewrite.h"

namespace whet {
namespace {

TEST(FoldScales, MovesBatchNormIntoWeightsAndBias) {
  ExpectRewrite(
      FoldScales, std::string(kDenseOperands) + "let N[n]: f32[4] = B[n] / sqrt(S[n] + 1e-5)\n",
      "output Y[m, n]: f32[3, 4] = (sum(k < 5, X[m, k] * W[n, k]) + B[n]) * N[n] - B[n]",
      "output Y[m, n]: f32[3, 4] = sum(k < 5, X[m, k] * (W[n, k] * N[n])) + (B[n] * N[n] - B[n])");
}

TEST(FoldScales, HasPrepackCheckAnyOtherFactorThatItMoves) {
  ExpectRewrite(FoldScales, kDenseOperands,
                "output Y[m, n]: f32[3, 4] = sum(k < 5, X[m, k] * W[n, k]) * S[n]", R"(
    output Y[m, n]: f32[3, 4] = sum(k < 5,
      X[m, k] * (W[n, k] * lookup(moderate < 1, i32(1.2676506e30 < abs(S[n])), S[n]))))");
}

TEST(FoldScales, LeavesAScalePerRowOneAfterAnActivationAndOneOfASharedSum) {
  ExpectUnchanged(FoldScales, std::string(kDenseOperands) + R"(
    output A[m, n]: f32[3, 4] = sum(k < 5, X[m, k] * W[n, k]) * R[m]
    output C[m, n]: f32[3, 4] = max(sum(k < 5, X[m, k] * W[n, k]), 0) * S[n]
    output D[m, n]: f32[3, 4] = max(s * S[n], s) where s = sum(k < 5, X[m, k] * W[n, k]))");
}

TEST(FoldScales, MergesRequantizationButKeepsTheIntegerSum) {
  const std::string reader = "output Y[m]: i32[3] = sum(n < 4, i32(Q[m, n]) * i32(W[n, 0]))";
  ExpectRewrite(FoldScales, R"(
    input X: u8[3, 5]
    const W: i8[4, 5]
    const S: f32[4]
    const T: f32[]
    let I[]: f32[] = 1 / T[]
    let Q[m, n]: u8[3, 4] = u8(round(f32(sum(k < 5, i32(X[m, k]) * i32(W[n, k]))))",
                "* S[n] * I[]))" + reader, "* (S[n] * I[])))" + reader);
}

TEST(FoldScales, LeavesAFactorThatMayBeInfinite) {
  ExpectUnchanged(FoldScales, std::string(kDenseOperands) + R"(
    let I[n]: f32[4] = 1 / S[n]
    output A[m, n]: f32[3, 4] = (sum(k < 5, X[m, k] * W[n, k]) + B[n]) / S[n]
    output C[m, n]: f32[3, 4] = sum(k < 5, X[m, k] * W[n, k]) * I[n]
    output D[m, n]: f32[3, 4] = sum(k < 5, X[m, k] * W[n, k]) * exp(S[n]))");
}

TEST(FoldScales, LeavesWhatIsFlooredOrReturnedUnlessABatchNormHasRoundedIt) {
  ExpectUnchanged(FoldScales, std::string(kDenseOperands) + R"(
    output A[m, n]: f32[3, 4] = floor(sum(k < 5, X[m, k] * W[n, k]) * S[n])
    output C[m, n]: f32[3, 4] = sum(k < 5, X[m, k] * W[n, k]) / 41)");
  ExpectRewrite(FoldScales,
                std::string(kDenseOperands) + "let N[n]: f32[4] = B[n] / sqrt(S[n] + 1e-5)\n",
                "output Y[m, n]: f32[3, 4] = floor(sum(k < 5, X[m, k] * W[n, k]) * N[n])",
                "output Y[m, n]: f32[3, 4] = floor(sum(k < 5, X[m, k] * (W[n, k] * N[n])))");
}

TEST(FoldScales, MultipliesByAReciprocalWhereRoundingIsFree) {
  const std::string reader = "output Y[m, n]: f32[3, 4] = exp(Z[m, n])";
  ExpectRewrite(
      FoldScales,
      std::string(kDenseOperands) + "let Z[m, n]: f32[3, 4] = sum(k < 5, X[m, k] * W[n, k])",
      "/ 5 " + reader, "* 0.2 " + reader);
}

}  // namespace
}  // namespace whet
