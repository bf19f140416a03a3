#include "compiler/graph/passes/layout.h"

#include "tests/compiler/graph/expect_rewrite.h"

namespace whet {
namespace {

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

// As for the phases of a ConvTranspose, the last of which may have one tap.
TEST(ChooseLayouts, DoesSoWhicheverOfTheirReadersIsTheConvolution) {
  ExpectRewrite(ChooseLayouts, "input X: f32[3, 9]\n const W: i8[4, 3, 2]\n", R"(
    let Q[c, x]: u8[3, 9] = u8(X[c, x])
    output Y[o, x]: i32[4, 8] = sum(k < 2, c < 3, i32(Q[c, x + k]) * i32(W[o, c, k]))
    output Z[o, x]: i32[4, 9] = sum(c < 3, i32(Q[c, x]) * i32(W[o, c, 0])))",
                R"(
    let Q[x, c]: u8[9, 3] = u8(X[c, x])
    output Y[o, x]: i32[4, 8] = sum(k < 2, c < 3, i32(Q[x + k, c]) * i32(W[o, c, k]))
    output Z[o, x]: i32[4, 9] = sum(c < 3, i32(Q[x, c]) * i32(W[o, c, 0])))");
}

}  // namespace
}  // namespace whet
