#include "compiler/ir/verify.h"

#include "compiler/ir/prover.h"
#include "compiler/ir/text/text.h"
#include "tests/compiler/ir/random_programs.h"
#include "tests/status_matchers.h"

namespace whet {
namespace {

absl::Status VerifyText(const std::string& text, const SymbolRanges& symbols = {}) {
  return Verify(ValueOf(ParseProgram(text)), symbols);
}

TEST(VerifyTest, RefusesAnAddressWhoseTermsWouldOverflow) {
  EXPECT_THAT(VerifyText("input X: f32[9, 1000000] output Y[i]: f32[9] ="
                         "  X[1000000000000000 * (i - 2 * (i / 2) - i % 2), 0]"),
              FailsWith("too large"));
}

TEST(VerifyTest, AcceptsWhatImportersAndPassesMake) {
  for (const char* text :
       {// Padding, then concatenation.
        "input X: f32[N] output Y[i]: f32[N] = sum(r < 3, pad(X[i + r - 1], 0))",
        "input A: f32[N] input B: f32[M] output Y[i]: f32[N + M + 2] ="
        "  when(i < N, A[i], when(i < N + M, B[i - N], 0))",
        // Reshapes, also under a guard.
        "input X: f32[A, B, C] output Y[i]: f32[A * B * C] = X[i / (B * C), i / C % B, i % C]",
        "input X: f32[A * B * C] output Y[a, b, c]: f32[A, B, C] = X[(a * B + b) * C + c]",
        "input X: f32[B, P + S] output Y[i]: f32[B * (P + S)] = X[i / (P + S), i % (P + S)]",
        "input X: f32[6, 8] output Y[h, w]: f32[6, 14] ="
        "  when(1 <= h < 5 && 1 <= w < 13, X[p / 8, p % 8], 0) where p = (h - 1) * 12 + w - 1",
        "input X: f32[H * W] output Y[h, w]: f32[H + 2, W + 2] ="
        "  when(1 <= h <= H && 1 <= w <= W, X[(h - 1) * W + w - 1], 0)",
        "input A: f32[N, 3] input B: f32[M, 3] output Y[i]: f32[3 * N + 3 * M] ="
        "  when(i < 3 * N, A[i / 3, i % 3], B[i / 3 - N, i % 3])",
        // Slices of a size that varies.
        "input X: f32[N] output Y[i]: f32[max(N - 3, 0)] = X[i + 3]",
        "input X: f32[N] output Y[i]: f32[N - min(N, 3)] = X[i + min(N, 3)]",
        "input X: f32[512] input Z: f32[N] output Y[i]: f32[min(N, 512)] = X[i] + Z[i]",
        "input X: f32[N] output Y[i]: f32[(N + 1) / 2] = X[N - 1 - 2 * i]",
        // Reflection, edge padding, resizing, a transposed convolution.
        "input X: f32[N + 3] output Y[i]: f32[N + 7] = X[min(p, 2 * N + 4 - p)]"
        "  where p = max(i - 2, 2 - i)",
        "input X: f32[N + 1] output Y[i]: f32[N + 9] = X[min(max(i - 4, 0), N)]",
        "input X: f32[N + 1] output Y[i]: f32[M] = X[i * (N + 1) / M]",
        "input X: f32[N] output Y[i]: f32[2 * N + 1] ="
        "  sum(r < 3, when((i - r) % 2 == 0 && 0 <= i - r < 2 * N, X[(i - r) / 2], 0))",
        // Lookups, triangles, and ranges that are empty.
        "input T: f32[N, 4] input I: i64[M] output Y[i, j]: f32[M, 4] = T[I[i], j]",
        "input X: f32[N] output Y[i]: f32[N] = sum(k < N, when(k <= i, X[i - k], 0))",
        "input X: f32[N] output Y[i]: f32[N] = X[i] - X[0]",
        "input X: f32[0] output Y: f32 = sum(k < 0, X[k])"}) {
    EXPECT_OK(VerifyText(text)) << text;
  }
}

TEST(VerifyTest, RejectsEveryReadThatCanLeave) {
  for (const char* body :
       {"X[i + 1]", "X[i - 1]", "X[N]", "X[2 * i]", "X[N - i]", "sum(k < 2, X[i + k])",
        "when(i > 0, X[i - 2], 0)", "when(i < N - 1, 0, X[i + 1])", "select(i > 0, X[i - 1], 0)",
        "when(i > 1 && i < 5, 0, X[i - 2])", "X[min(i + 1, N)]", "X[(i + 1) % (N + 1)]",
        "lookup(v < N + 1, I[0], X[v])", "pad(X[i], 0) + X[1]",
        "when(i > 0, t, 0) + t where t = X[i - 1]"}) {
    EXPECT_THAT(VerifyText(Cat("input X: f32[N] input I: i32[1] output Y[i]: f32[N] = ", body)),
                FailsWith("can leave the tensor"))
        << body;
  }
}

TEST(VerifyTest, ShowsTheRead) {
  EXPECT_EQ(
      VerifyText("input X: f32[2, 8] output Y[i]: f32[N] = X[0, i + 1]", {{"N", {1, 8}}}).message(),
      "in Y: the read X[0, i + 1] can leave the tensor, whose shape is [2, 8]: "
      "i + 1 may be 8 or more (i < N, N=1..8)");
}

TEST(VerifyTest, UsesTheRangesOfSymbols) {
  const std::string convolution =
      "input X: f32[N] output Y[i]: f32[(N - 5) / 2 + 1] = sum(r < 5, X[2 * i + r])";
  EXPECT_OK(VerifyText(convolution, {{"N", {3, 99}}}));
  EXPECT_THAT(VerifyText(convolution, {{"N", {2, 99}}}), FailsWith("may be negative"));
  const std::string wrap = "input X: f32[N] output Y[i]: f32[4] = X[i % N]";
  EXPECT_OK(VerifyText(wrap, {{"N", {1, 9}}}));
  EXPECT_THAT(VerifyText(wrap, {{"N", {0, 9}}}), FailsWith("the divisor N may be 0"));
}

TEST(VerifyTest, FollowsReshapesOfWhatUnpaddedWindowsLeave) {
  for (const auto& [h, w] : {std::pair("(H - 2)", "5"), std::pair("(H - 2)", "(W - 2)"),
                             std::pair("((H - 3) / 2 + 1)", "((W - 3) / 2 + 1)")}) {
    const std::string area = Cat("(", h, " * ", w, ")");
    const auto there_and_back = [&](int slip) {
      return Cat("input Z: f32[H, W] input X: f32[8, ", h, ", ", w, "] let G[g, i]: f32[2, 4 * ",
                 area, "] = X[4 * g + i / ", area, ", i / ", w, " % ", h, ", i % ", w,
                 "] output Y[c, y, x]: f32[8, ", h, ", ", w, "] = G[p / (4 * ", area,
                 "), p % (4 * ", area, ")] where p = c * ", area, " + y * ", w, " + x + ", slip);
    };
    for (const Range range : {Range{3, 20}, Range{64, 512}, Range{11, 11}}) {
      const SymbolRanges ranges = {{"H", range}, {"W", range}};
      EXPECT_OK(VerifyText(there_and_back(0), ranges)) << area;
      EXPECT_THAT(VerifyText(there_and_back(1), ranges), FailsWith("can leave")) << area;
    }
  }
}

TEST(VerifyTest, GivesUpOnOneProofLongBeforeItsBudgetIsSpent) {
  const Index a = Index::Symbol("A");
  const Index b = Index::Symbol("B");
  const Var i("i", a * b);
  const std::vector<Index> facts = {a * b - 1, Min(a, b + 3) - 1};
  InequalityProver prover({{"A", {0, 3}}, {"B", {0, 3}}});
  for (int tries = 0; tries < 100; ++tries) {
    ASSERT_FALSE(prover.Prove(a - 1 - FloorDiv(Max(i, b), b), facts));
  }
  EXPECT_FALSE(prover.exhausted());
}

TEST(VerifyTest, RefusesWhatIsTooLarge) {
  EXPECT_THAT(VerifyText("input X: f32[0, 2000000, 2000000]"), FailsWith("too large"));
  EXPECT_THAT(VerifyText("input X: f32[N, N]", {{"N", {1, 1 << 21}}}), FailsWith("too large"));
  EXPECT_THAT(VerifyText("output Y[i]: i64[1000000] = i * i * i * i"), FailsWith("too large"));
  std::string diamonds = "input X: f32[99] output Y[i]: f32[99] = t60 where t0 = X[i]";
  for (int i = 1; i <= 60; ++i) {
    diamonds += Cat(", t", i, " = when(i < ", i, ", t", i - 1, ", -t", i - 1, ")");
  }
  EXPECT_THAT(VerifyText(diamonds), FailsWith("a stage may have"));
}

TEST(VerifyTest, RejectsMalformedPrograms) {
  const Program good =
      ValueOf(ParseProgram("input X: f32[4] let T[i]: f32[4] = X[i] output Y[i]: f32[4] = -T[i]"));
  const auto broken = [&](const std::function<void(Program&)>& change) {
    Program program = good;
    change(program);
    return Verify(program);
  };
  EXPECT_OK(Verify(good));
  EXPECT_THAT(broken([](Program& p) { p.outputs = {"X"}; }), FailsWith("must be a stage"));
  EXPECT_THAT(broken([](Program& p) { std::swap(p.stages[0], p.stages[1]); }),
              FailsWith("T is read before it is defined"));
  EXPECT_THAT(broken([](Program& p) { p.operands[0].tensor.shape = {3}; }),
              FailsWith("X is f32[3] but is read as f32[4]"));
  EXPECT_THAT(broken([](Program& p) { p.stages[1].axes = p.stages[0].axes; }),
              FailsWith("not bound"));
  EXPECT_THAT(broken([](Program& p) { p.stages[1].tensor.shape = {5}; }), FailsWith("axes"));
  EXPECT_THAT(broken([](Program& p) { p.stages[1].tensor.name = "X"; }), FailsWith("two tensors"));
  EXPECT_THAT(broken([](Program& p) {
                p.stages[1].body = WithOperands(p.stages[1].body, {Literal(Type::kI8, 1)});
              }),
              FailsWith("wrong type"));
}

TEST(VerifyTest, AcceptsRandomPrograms) {
  for (int seed = 0; seed < 500; ++seed) {
    const Program program = RandomSource(seed).MakeProgram();
    ASSERT_OK(Verify(program, {{"N", {1, 100}}})) << "seed " << seed << "\n" << ToString(program);
  }
}

}  // namespace
}  // namespace whet
