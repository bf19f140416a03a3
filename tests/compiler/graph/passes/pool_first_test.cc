#include "compiler/graph/passes/pool_first.h"

#include "tests/compiler/graph/expect_rewrite.h"

namespace whet {
namespace {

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

}  // namespace
}  // namespace whet
