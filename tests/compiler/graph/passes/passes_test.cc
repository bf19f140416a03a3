// Each pass by itself, on text.
#include <string>

#include "compiler/graph/keys/coalesce.h"
#include "compiler/graph/passes/absorb_views.h"
#include "compiler/graph/passes/deduplicate.h"
#include "compiler/graph/passes/defer_scales.h"
#include "compiler/graph/passes/fold_scales.h"
#include "compiler/graph/passes/fuse.h"
#include "compiler/graph/passes/hoist_constants.h"
#include "compiler/graph/passes/layout.h"
#include "compiler/graph/passes/pool_first.h"
#include "compiler/graph/passes/simplify.h"
#include "compiler/graph/passes/split_loops.h"
#include "compiler/graph/passes/split_reductions.h"
#include "compiler/ir/text/text.h"
#include "tests/status_matchers.h"

namespace whet {
namespace {

using Pass = std::function<Program(Program)>;

Program Absorb(Program program) { return AbsorbViews(std::move(program), {}); }
Program FuseAll(Program program) { return Fuse(std::move(program), {}); }
Program Defer(Program program) { return DeferScales(std::move(program), {}); }
Program Split(const Program& program) { return SplitLoops(program); }

// `operands` is the same before and after.
void ExpectRewrite(const Pass& pass, const std::string& operands, const std::string& before,
                   const std::string& after) {
  EXPECT_EQ(ToString(pass(ValueOf(ParseProgram(operands + before)))),
            ToString(ValueOf(ParseProgram(operands + after))));
}

void ExpectUnchanged(const Pass& pass, const std::string& text) {
  ExpectRewrite(pass, text, "", "");
}

TEST(Simplify, RemovesUnitLoopsEmptyReductionsAndDeadStages) {
  ExpectRewrite(Simplify, "input X: f32[1, 5]\n input E: f32[0]\n", R"(
    let Dead[i]: f32[5] = X[0, i]
    output Y[n, i]: f32[1, 5] = sum(k < 1, X[n, i + k]) + prod(k < 0, E[k]))",
                "output Y[n, i]: f32[1, 5] = X[0, i] + 1");
}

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

TEST(AbsorbViews, ReadsThroughReshapeTransposeAndPadding) {
  ExpectRewrite(Absorb, "input X: f32[5, 12]\n", R"(
    let R[s, h, d]: f32[5, 3, 4] = X[s, 4 * h + d]
    let T[h, s, d]: f32[3, 5, 4] = R[s, h, d]
    let P[h, s, d]: f32[3, 7, 4] = pad(T[h, s - 1, d], 0)
    output Y[h, d]: f32[3, 4] = sum(k < 7, P[h, k, d]))",
                "output Y[h, d]: f32[3, 4] = sum(k < 7, pad(X[k - 1, 4 * h + d], 0))");
}

TEST(AbsorbViews, CopiesWhatWouldMakeAReductionIrregular) {
  ExpectUnchanged(Absorb, R"(
    input X: f32[4]
    const W: f32[3]
    let Upsampled[i]: f32[8] = X[i / 2]
    output Y[i]: f32[6] = sum(k < 3, Upsampled[i + k] * W[k]))");
}

TEST(AbsorbViews, PutsAConcatenationIntoAnElementwiseStageButNotIntoAContraction) {
  const std::string joined = R"(
    input A: f32[3]
    input B: f32[2]
    const W: f32[4, 5]
    let C[i]: f32[5] = when(i < 3, A[i], B[i - 3])
  )";
  ExpectUnchanged(Absorb, joined + "output Y[n]: f32[4] = sum(k < 5, C[k] * W[n, k])");
  const Program absorbed =
      Absorb(ValueOf(ParseProgram(joined + "output Y[i]: f32[5] = exp(C[i])")));
  EXPECT_EQ(absorbed.stages.size(), 1);
}

TEST(AbsorbViews, DequantizesAnEmbeddingAfterTheLookup) {
  ExpectRewrite(Absorb, "input ids: i32[3]\n const Q: i8[100, 8]\n const S: f32[]\n", R"(
    let T[v, d]: f32[100, 8] = f32(Q[v, d]) * S[]
    output Y[i, d]: f32[3, 8] = lookup(v < 100, ids[i], T[v, d]))",
                "output Y[i, d]: f32[3, 8] = lookup(v < 100, ids[i], f32(Q[v, d]) * S[])");
}

TEST(AbsorbViews, SeesThroughAMaskBuiltFromPositions) {
  ExpectRewrite(Absorb, "input M: bool[5]\n input S: f32[5, 5]\n", R"(
    let P[i]: i64[5] = index(i) + 0
    let G[j]: bool[5] = lookup(v < 5, select(P[j] < 0, P[j] + 5, P[j]), M[v])
    let B[i, j]: f32[5, 5] = select(0 <= P[i] && G[j], f32(0), -1)
    output Y[i, j]: f32[5, 5] = S[i, j] + B[i, j])",
                R"(
    let B[i, j]: f32[1, 5] = select(M[j], f32(0), -1)
    output Y[i, j]: f32[5, 5] = S[i, j] + B[0, j])");
}

TEST(AbsorbViews, KeepsALookupThatMayLeaveItsRange) {
  ExpectUnchanged(Absorb, R"(
    input X: f32[5]
    output Y[i]: f32[5] = lookup(v < 5, index(i + 1), X[v]))");
}

TEST(PoolFirst, PoolsTheInputOfALinearLayerButNotAcrossItsChannels) {
  const std::string operands = "input X: f32[6, 5]\n const W: f32[4, 5]\n";
  const std::string product = "let C[x, n]: f32[6, 4] = sum(k < 5, X[x, k] * W[n, k])\n";
  const std::string layer = operands + product;
  ExpectRewrite(PoolFirst, operands,
                product + "output Y[x, n]: f32[3, 4] = sum(w < 2, C[2 * x + w, n]) / 2", R"(
    let Y_1[i0, i1]: f32[3, 5] = sum(w < 2, X[2 * i0 + w, i1])
    let Y_2[i0, i1]: f32[3, 4] = sum(k < 5, Y_1[i0, k] * W[i1, k])
    output Y[x, n]: f32[3, 4] = Y_2[x, n] / 2)");
  ExpectUnchanged(PoolFirst, layer + "output Y[x]: f32[6] = sum(n < 4, C[x, n])");
  ExpectUnchanged(PoolFirst, layer + "output Y[n]: f32[4] = max(x < 6, C[x, n])");
}

TEST(SplitLoops, MakesAMergeOfHeadsAffine) {
  ExpectRewrite(Split, "input O: f32[3, 5, 4]\n",
                "output Y[s]: f32[5] = sum(k < 12, O[k / 4, s, k % 4])",
                "output Y[s]: f32[5] = sum(k < 3, k_1 < 4, O[k, s, k_1])");
}

TEST(SplitLoops, LeavesADivisorThatDoesNotGoIntoTheExtent) {
  ExpectUnchanged(Split, "input X: f32[4]\n output Y[i]: f32[7] = X[i / 2]");
}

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

TEST(DeferScales, DividesAfterTheWeightedSum) {
  const std::string softmax = R"(
    input S: f32[3, 5]
    input V: f32[5, 4]
    let M[i]: f32[3] = max(k < 5, S[i, k])
    let E[i, j]: f32[3, 5] = exp(S[i, j] - M[i])
    let Z[i]: f32[3] = sum(k < 5, E[i, k])
  )";
  const std::string quotient = "let P[i, j]: f32[3, 5] = E[i, j] / Z[i]\n";
  ExpectRewrite(Defer, softmax,
                quotient + "output Y[i, d]: f32[3, 4] = sum(j < 5, P[i, j] * V[j, d])",
                "output Y[i, d]: f32[3, 4] = sum(j < 5, E[i, j] * V[j, d]) / Z[i]");
  ExpectUnchanged(Defer,
                  softmax + quotient + "output Y[j, d]: f32[5, 4] = sum(i < 3, P[i, j] * V[i, d])");
}

TEST(DeferScales, ScalesTheScoresInPlaceOfTheKeys) {
  const std::string operands = "input Q: f32[3, 4]\n input K: f32[5, 4]\n";
  const std::string scores = "output Y[i, j]: f32[3, 5] = sum(d < 4, Q[i, d] * T[d, j])";
  ExpectRewrite(Defer, operands, "let T[d, j]: f32[4, 5] = K[j, d] * 0.5\n" + scores,
                "output Y[i, j]: f32[3, 5] = sum(d < 4, Q[i, d] * K[j, d]) * 0.5");
  ExpectUnchanged(Defer, operands + "let T[d, j]: f32[4, 5] = K[j, d] * 1e-30\n" + scores);
  ExpectUnchanged(Defer, operands + "let T[d, j]: f32[4, 5] = K[j, d] / 41\n" + scores +
                             " output F[i, j]: f32[3, 5] = floor(Y[i, j])");
}

constexpr char kDenseOperands[] = R"(
  input X: f32[3, 5]
  const W: f32[4, 5]
  const B: f32[4]
  const S: f32[4]
  const R: f32[3]
)";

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

TEST(ChooseLayouts, PutsChannelsLastBetweenTheInputAndTheOutput) {
  ExpectRewrite(ChooseLayouts, "input X: f32[3, 9]\n const W: f32[4, 3, 2]\n", R"(
    let C[o, x]: f32[4, 8] = sum(k < 2, c < 3, X[c, x + k] * W[o, c, k])
    let P[c, x]: f32[4, 4] = max(k < 2, C[c, 2 * x + k])
    let J[c, x]: f32[7, 4] = when(c < 3, X[c, x], P[c - 3, x])
    output Y[c, x]: f32[7, 4] = exp(J[c, x]))",
                R"(
    let C[x, o]: f32[8, 4] = sum(k < 2, c < 3, X[c, x + k] * W[o, c, k])
    let P[x, c]: f32[4, 4] = max(k < 2, C[2 * x + k, c])
    let J[x, c]: f32[4, 7] = when(c < 3, X[c, x], P[x, c - 3])
    output Y[c, x]: f32[7, 4] = exp(J[x, c]))");
}

TEST(ChooseLayouts, HasADepthwiseConvolutionFollowAChannelsFirstInput) {
  ExpectUnchanged(ChooseLayouts, R"(
    input X: f32[3, 9]
    const W: f32[3, 2]
    let D[c, x]: f32[3, 8] = sum(k < 2, X[c, x + k] * W[c, k])
    output Y[c]: f32[3] = sum(x < 8, D[c, x]))");
}

TEST(ChooseLayouts, PutsTheBytesOfADotProductSideBySide) {
  ExpectRewrite(ChooseLayouts, "input X: f32[3, 9]\n const W: i8[4, 3, 2]\n", R"(
    let Q[c, x]: u8[3, 9] = u8(X[c, x])
    output Y[o, x]: i32[4, 8] = sum(k < 2, c < 3, i32(Q[c, x + k]) * i32(W[o, c, k])))",
                R"(
    let Q[x, c]: u8[9, 3] = u8(X[c, x])
    output Y[o, x]: i32[4, 8] = sum(k < 2, c < 3, i32(Q[x + k, c]) * i32(W[o, c, k])))");
}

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
