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

TEST(PoolFirst, PoolsANarrowInputThoughTheLayerHasAnotherReader) {
  const auto gated = [](int depth) {
    return Cat("input X: f32[99, ", depth, "]\n const W: f32[16, ", depth, "]\n",
               "let C[x, n]: f32[99, 16] = sum(k < ", depth, ", X[x, k] * W[n, k])\n");
  };
  const std::string pool = "let P[n]: f32[16] = sum(x < 99, C[x, n])\n";
  const std::string gate = "output Y[x, n]: f32[99, 16] = C[x, n] * P[n]";
  const Program narrow = PoolFirst(ValueOf(ParseProgram(gated(3) + pool + gate)));
  EXPECT_THAT(ToString(narrow), testing::HasSubstr("f32[3] = sum(x < 99, X[x, "));
  EXPECT_THAT(ToString(narrow), testing::Not(testing::HasSubstr("sum(x < 99, C[")));
  ExpectUnchanged(PoolFirst, gated(12) + pool + gate);
}

}  // namespace
}  // namespace whet
