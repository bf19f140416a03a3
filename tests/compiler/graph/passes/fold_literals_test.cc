#include "compiler/graph/passes/fold_literals.h"

#include "tests/compiler/graph/expect_rewrite.h"

namespace whet {
namespace {

// The last stage leaves the rounding of the first free.
std::string Layer(const std::string& value, const std::string& reader = "exp(L[m, n])") {
  return Cat("let L[m, n]: f32[3, 4] = ", value, "\n output Y[m, n]: f32[3, 4] = ", reader);
}

constexpr char kAffine[] = "2 * (sum(k < 5, X[m, k] * W[n, k]) + B[n]) + 5";

TEST(FoldLiterals, MovesAScaleAndAShiftIntoTheLayer) {
  ExpectRewrite(FoldLiterals, kDenseOperands, Layer(kAffine),
                Layer("sum(k < 5, X[m, k] * (W[n, k] * 2)) + (B[n] * 2 + 5)"));
}

TEST(FoldLiterals, SharesTheFactorsOfAHardSwishBetweenItsTwoSides) {
  ExpectRewrite(FoldLiterals, kDenseOperands,
                Layer(Cat("2 * (t * min(max(t + 3, 0), 6) * 0.125) + 7 where t = ", kAffine)),
                Layer("t * min(max(t + 1.5, 0), 3) + 7 "
                      "where t = sum(k < 5, X[m, k] * (W[n, k] * 1)) + (B[n] * 1 + 2.5)"));
  ExpectRewrite(FoldLiterals, kDenseOperands,
                Layer("t * min(max(t + 3, 0), 6) * 0.125 * 2 "
                      "where t = sum(k < 5, X[m, k] * W[n, k]) + B[n]"),
                Layer("t * min(max(t + 1.5, 0), 3) "
                      "where t = sum(k < 5, X[m, k] * (W[n, k] * 0.5)) + (B[n] * 0.5 + 0)"));
}

TEST(FoldLiterals, LeavesALoneScaleAnExtremeOneAndAnExactResult) {
  const std::string biased = "(sum(k < 5, X[m, k] * W[n, k]) + B[n])";
  for (const std::string& layer : {Layer(biased + " * 0.125"), Layer(biased + " * 1e30 + 1"),
                                   Layer(kAffine, "floor(L[m, n])")}) {
    ExpectUnchanged(FoldLiterals, kDenseOperands + layer);
  }
}

}  // namespace
}  // namespace whet
