#include "compiler/graph/passes/upsample_last.h"

#include <cmath>

#include "compiler/ir/reference/evaluate.h"
#include "tests/compiler/graph/expect_rewrite.h"

namespace whet {
namespace {

Program Upsample(Program program) { return UpsampleLast(std::move(program), {}); }

// Three images, of which two are enlarged, under a window with the given terms.
std::string Pyramid(const std::string& window) {
  return Cat(R"(
    input A: f32[8, H, 2]
    input B: f32[9, 2 * H, 4]
    input C: f32[10, 4 * H, 8]
    const W: f32[5, 27, 3, 3]
    let S[c, y, x]: f32[27, 4 * H, 8] =
        when(c < 9, B[c, y / 2, x / 2], when(c < 17, A[c - 9, y / 4, x / 4], C[c - 17, y, x]))
    output Y[f, y, x]: f32[5, 4 * H, 8] = max(sum()",
             window, "), -9)");
}

// Whole numbers, whose sums are exact in any order, and one infinity.
void ExpectSameResults(const Program& before, const Program& after) {
  Arrays operands;
  for (const Operand& operand : before.operands) {
    Array array(Type::kF32, Evaluate(operand.tensor.shape, {}));
    for (int64_t i = 0; i < array.size(); ++i)
      array.SetReal(i, static_cast<double>(i * i % 11) - 4.5);
    if (operand.tensor.name == "A") array.SetReal(7, INFINITY);
    operands.emplace(operand.tensor.name, array);
  }
  const Array wanted = ValueOf(Evaluate(before, operands)).at("Y");
  const Array got = ValueOf(Evaluate(after, operands)).at("Y");
  for (int64_t i = 0; i < wanted.size(); ++i) {
    EXPECT_THAT(got.GetReal(i), testing::NanSensitiveDoubleEq(wanted.GetReal(i))) << i;
  }
}

TEST(UpsampleLast, MultipliesEachCoarsePixelOnce) {
  const Program window = ValueOf(ParseProgram(
      Pyramid("r < 3, s < 3, k < 27, pad(S[k, y + r - 1, x + s - 1], 0) * W[f, k, r, s]")));
  const Program point = ValueOf(ParseProgram(Pyramid("k < 27, S[k, y, x] * W[f, k, 1, 1]")));
  const Sizes sizes = {{"H", 30}};
  // A window leaves what is only doubled to Winograd.
  EXPECT_NEAR(CountOperations(Upsample(window), sizes) / CountOperations(window, sizes),
              (9 + 8 / 16.0 + 10) / 27, 0.04);
  EXPECT_NEAR(CountOperations(Upsample(point), sizes) / CountOperations(point, sizes),
              (9 / 4.0 + 8 / 16.0 + 10) / 27, 0.06);
  for (const Program& program : {window, point}) {
    ExpectSameResults(Specialize(program, {{"H", 3}}), Specialize(Upsample(program), {{"H", 3}}));
  }
}

TEST(UpsampleLast, TakesALayerThatHasAbsorbedTheResize) {
  ExpectRewrite(Upsample, "input X: f32[3, 8]\n const W: f32[4, 8]\n",
                "output Y[x, f]: f32[6, 4] = sum(k < 8, X[x / 2, k] * W[f, k])", R"(
    let Y_1[i0, i1]: f32[4, 8] = W[i0, i1]
    let Y_2[i0, i1]: f32[3, 4] = sum(k < 8, X[i0, k] * Y_1[i1, k])
    output Y[x, f]: f32[6, 4] = Y_2[x / 2, f])");
}

TEST(UpsampleLast, LeavesPixelsThatDifferOrAreNotReadAgain) {
  const std::string operands = "input X: f32[6, 16]\n const W: f32[4, 2, 8]\n";
  for (const char* term :
       {"X[x / 2, k] * W[f, x % 2, k]", "X[x / 2, x % 2 * 8 + k] * W[f, 0, k]"}) {
    ExpectUnchanged(Upsample, Cat(operands, "output Y[x, f]: f32[12, 4] = sum(k < 8, ", term, ")"));
  }
  ExpectUnchanged(Upsample, operands + R"(
    let S[x, k]: f32[12, 8] = X[x / 2, k]
    output Y[x, f]: f32[6, 4] = sum(k < 8, S[2 * x, k] * W[f, 0, k]))");
}

}  // namespace
}  // namespace whet
