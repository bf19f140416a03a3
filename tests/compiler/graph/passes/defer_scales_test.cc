#include "compiler/graph/passes/defer_scales.h"

#include "tests/compiler/graph/expect_rewrite.h"

namespace whet {
namespace {

Program Defer(Program program) { return DeferScales(std::move(program), {}); }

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

}  // namespace
}  // namespace whet
