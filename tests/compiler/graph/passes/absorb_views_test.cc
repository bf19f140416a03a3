#include "compiler/graph/passes/absorb_views.h"

#include "tests/compiler/graph/expect_rewrite.h"

namespace whet {
namespace {

Program Absorb(Program program) { return AbsorbViews(std::move(program), {}); }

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

}  // namespace
}  // namespace whet
