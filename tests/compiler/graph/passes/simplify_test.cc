#include "compiler/graph/passes/simplify.h"

#include "tests/compiler/graph/expect_rewrite.h"

namespace whet {
namespace {

TEST(Simplify, RemovesUnitLoopsEmptyReductionsAndDeadStages) {
  ExpectRewrite(Simplify, "input X: f32[1, 5]\n input E: f32[0]\n", R"(
    let Dead[i]: f32[5] = X[0, i]
    output Y[n, i]: f32[1, 5] = sum(k < 1, X[n, i + k]) + prod(k < 0, E[k]))",
                "output Y[n, i]: f32[1, 5] = X[0, i] + 1");
}

}  // namespace
}  // namespace whet
