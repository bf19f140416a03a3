// The judge must pass whatever differs only in rounding, and the workers' data must show the rest.
#include "measure/judge/reference.h"

#include <cmath>

#include "absl/strings/str_replace.h"
#include "compiler/ir/reference/evaluate.h"
#include "compiler/ir/text/text.h"
#include "measure/judge/hard_data.h"
#include "measure/judge/test_data.h"
#include "tests/seeds.h"
#include "tests/status_matchers.h"

namespace whet {
namespace {

using ::testing::HasSubstr;

constexpr char kLongProduct[] = R"(
  input X: f32[5, 4096]
  const W: f32[33, 4096]
  output Y[m, n]: f32[5, 33] = sum(k < 4096, X[m, k] * W[n, k]))";

Reference ReferenceFor(std::string_view text) {
  return ValueOf(MakeTestData(ValueOf(ParseProgram(text))));
}

// The only operand is X.
Reference ReferenceAt(std::string_view text, const std::vector<float>& values) {
  const Array x(Type::kF32, {std::ssize(values)});
  std::ranges::copy(values, x.elements<float>().begin());
  return ValueOf(Reference::Make(ValueOf(ParseProgram(text)), {{"X", x}}));
}

// The right output Y, with `change(offset, value)` applied to each element.
Arrays Changed(const Reference& reference, const std::function<double(int64_t, double)>& change) {
  const Array& right = reference.outputs().at("Y");
  Array changed(right.type(), right.shape());
  for (int64_t i = 0; i < right.size(); ++i) changed.SetReal(i, change(i, right.GetReal(i)));
  return {{"Y", changed}};
}

absl::Status CheckAllAre(Reference& reference, double value) {
  return reference.Check(Changed(reference, [=](int64_t, double) { return value; }));
}

// What a worker would make of a kernel for `right` that computes `candidate`. Every candidate here
// is right on ordinary data.
absl::Status Verdict(const std::string& right, const std::string& candidate, double growth = 1) {
  const Program kernel = ValueOf(ParseProgram(candidate));
  const auto check = [&](Reference& reference) {
    return reference.Check(ValueOf(Evaluate(kernel, reference.operands())), growth);
  };
  Reference ordinary = ReferenceFor(right);
  EXPECT_OK(check(ordinary));
  std::string faults;
  for (HardCase& each : MakeHardCases(ordinary)) {
    const absl::Status status = check(each.reference);
    if (!status.ok()) faults += Cat(each.description, ": ", status.message(), "\n");
  }
  return faults.empty() ? absl::OkStatus() : absl::DataLossError(faults);
}

TEST(Reference, AcceptsASumTakenBackwardsButNotOneWithATermMissing) {
  Reference reference = ReferenceFor(kLongProduct);
  const auto x = reference.operands().at("X").elements<float>();
  const auto w = reference.operands().at("W").elements<float>();
  const auto sum_down_to = [&](int last) {
    return Changed(reference, [&](int64_t offset, double /*right*/) {
      float sum = 0;
      for (int k = 4095; k >= last; --k)
        sum += x[offset / 33 * 4096 + k] * w[offset % 33 * 4096 + k];
      return sum;
    });
  };
  EXPECT_OK(reference.Check(sum_down_to(0)));
  EXPECT_THAT(reference.Check(sum_down_to(1)), FailsWith("Y[0, "));
}

TEST(Reference, FindsOneBadElementWhereverItIs) {
  Reference reference = ReferenceFor(kLongProduct);
  for (const double error : {0.01, double{NAN}, double{INFINITY}}) {
    const Arrays outputs =
        Changed(reference, [&](int64_t offset, double y) { return offset == 164 ? y + error : y; });
    EXPECT_THAT(reference.Check(outputs), FailsWith("Y[4, 32] is"));
  }
}

TEST(Reference, AllowsMoreToAnImplementationThatDeclaresIt) {
  Reference reference = ReferenceFor(kLongProduct);
  const Arrays outputs = Changed(reference, [](int64_t, double y) { return y + 1e-3; });
  EXPECT_FALSE(reference.Check(outputs).ok());
  EXPECT_OK(reference.Check(outputs, 20));
}

TEST(Reference, LetsTheLargerErrorOfSuchAnImplementationReachAThreshold) {
  Reference reference = ReferenceAt(
      "input X: f32[2] output Y[]: f32[] = max(sum(k < 2, X[k] * abs(X[k])), 0)", {1, -1.00001F});
  const Arrays outputs = Changed(reference, [](int64_t, double) { return 1e-5; });
  EXPECT_FALSE(reference.Check(outputs).ok());
  EXPECT_OK(reference.Check(outputs, 32));
}

TEST(Reference, JudgesEachElementByItsOwnTerms) {
  Reference reference =
      ReferenceAt("input X: f32[8] output Y[i]: f32[4] = sum(k < 2, X[2 * i + k])",
                  {1e9, -1e9, 1, 2, 1e-9, 2e-9, 0, 0});
  const auto off = [&](int64_t at, double error) {
    return reference.Check(
        Changed(reference, [=](int64_t i, double y) { return i == at ? y + error : y; }));
  };
  EXPECT_OK(off(0, 100));
  EXPECT_OK(off(1, 1e-6));
  EXPECT_THAT(off(1, 1e-4), FailsWith("Y[1]"));
  EXPECT_THAT(off(2, 1e-13), FailsWith("Y[2]"));
  EXPECT_THAT(off(3, 1e-40), FailsWith("Y[3]"));
}

TEST(Reference, KeepsInfinityAndNanApart) {
  const char* text = "input X: f32[2] output Y[]: f32[] = sum(k < 2, X[k]) * 3";
  Reference infinite = ReferenceAt(text, {INFINITY, 1});
  EXPECT_OK(CheckAllAre(infinite, INFINITY));
  for (const float y : {NAN, -INFINITY, 3e38F}) EXPECT_FALSE(CheckAllAre(infinite, y).ok());
  Reference nan = ReferenceAt(text, {INFINITY, -INFINITY});
  EXPECT_OK(CheckAllAre(nan, NAN));
  for (const float y : {INFINITY, 0.F}) EXPECT_FALSE(CheckAllAre(nan, y).ok());
}

TEST(Reference, AcceptsAnythingWhereTheOrderOfASumDecidesWhatIsFinite) {
  const std::string sum = "input X: f32[4] let S[]: f32[] = sum(k < 3, X[k]) output Y[]: f32[] = ";
  Reference overflow = ReferenceAt(sum + "S[]", {3e38, 3e38, -3e38, 0});
  EXPECT_OK(CheckAllAre(overflow, INFINITY));
  for (const char* use : {"1 / S[]", "sqrt(S[])", "S[] * X[3]"}) {
    Reference cancelled = ReferenceAt(sum + use, {1e9, 1, -1e9, INFINITY});
    EXPECT_OK(CheckAllAre(cancelled, NAN)) << use;
  }
}

TEST(Reference, WantsWholeNumbersExactWhereTheyAreFloored) {
  const char* text = "input X: f32[2] output Y[]: f32[] = floor(sum(k < 2, X[k]) / 41)";
  Reference whole = ReferenceAt(text, {40, 1});
  EXPECT_THAT(CheckAllAre(whole, 0), FailsWith("is 0, not 1"));
  Reference rounded = ReferenceAt(text, {40.9, 0.1});
  EXPECT_OK(CheckAllAre(rounded, 0));
  EXPECT_OK(CheckAllAre(rounded, 1));
}

TEST(Reference, IntegersAreExact) {
  Reference reference = ReferenceFor("input X: i32[5000]\noutput Y[i]: i32[5000] = X[i] * X[i]");
  EXPECT_THAT(reference.Check(Changed(reference, [](int64_t i, double y) { return y + (i == 7); })),
              FailsWith("Y[7]"));
}

TEST(Reference, AQuantisedOutputMayBeOneStepOffOnlyAtATie) {
  const char* text = "input X: f32[1] output Y[]: i8[] = i8(round(X[0] * 100))";
  Reference tie = ReferenceAt(text, {0.205});
  EXPECT_OK(CheckAllAre(tie, 20));
  EXPECT_OK(CheckAllAre(tie, 21));
  EXPECT_FALSE(CheckAllAre(tie, 23).ok());
  Reference clear = ReferenceAt(text, {0.204});
  EXPECT_FALSE(CheckAllAre(clear, 21).ok());
}

// Winograd's F(4, 3) along a row, with no guard. It multiplies in the stage M.
constexpr char kWinogradRows[] = R"(
  let D[t, j, c]: f32[{T}, 6, {C}] = X[4 * t + j, c]
  let V[t, j, c]: f32[{T}, 6, {C}] =
      when(j == 0, 4 * a - 5 * e + g, when(j == 1, f + g - 4 * (b + e),
      when(j == 2, 4 * (b - e) - f + g, when(j == 3, 2 * (f - b) - e + g,
      when(j == 4, 2 * (b - f) - e + g, 4 * b - 5 * f + D[t, 5, c])))))
      where a = D[t, 0, c], b = D[t, 1, c], e = D[t, 2, c], f = D[t, 3, c], g = D[t, 4, c]
  let U[n, j, c]: f32[8, 6, {C}] =
      when(j == 0, a / 4, when(j == 1, (a + b + e) / -6, when(j == 2, (a - b + e) / -6,
      when(j == 3, a / 24 + b / 12 + e / 6, when(j == 4, a / 24 - b / 12 + e / 6, e)))))
      where a = W[n, 0, c], b = W[n, 1, c], e = W[n, 2, c]
  let M[t, j, n]: f32[{T}, 6, 8] = sum(c < {C}, V[t, j, c] * U[n, j, c])
  output Y[i, n]: f32[4 * {T}, 8] =
      when(i % 4 == 0, M[t, 0, n] + a + b + e + f, when(i % 4 == 1, a - b + 2 * (e - f),
      when(i % 4 == 2, a + b + 4 * (e + f), a - b + 8 * (e - f) + M[t, 5, n])))
      where t = i / 4, a = M[t, 1, n], b = M[t, 2, n], e = M[t, 3, n], f = M[t, 4, n])";

TEST(HardData, ShowsThatWinogradLeaks) {
  const auto verdict = [](const char* tiles) {
    const auto program = [&](const char* stages) {
      return absl::StrReplaceAll(
          Cat("input X: f32[4 * {T} + 2, {C}] const W: f32[8, 3, {C}] ", stages),
          {{"{T}", tiles}, {"{C}", "16"}});
    };
    return Verdict(program("output Y[i, n]: f32[4 * {T}, 8] = "
                           "sum(r < 3, c < {C}, X[i + r, c] * W[n, r, c])"),
                   program(kWinogradRows), 128);
  };
  const absl::Status small = verdict("10");
  for (const char* hazard :
       {"zero regions:", "faint regions:", "outliers:", "non-finite values:"}) {
    EXPECT_THAT(small, FailsWith(hazard));
  }
  EXPECT_THAT(verdict("2000"), FailsWith("zero regions, outliers"));
}

TEST(HardData, ShowsASwallowedNan) {
  const std::string head = "input X: f32[300, 300] output Y[i, j]: f32[150, 300] = ";
  const std::string pool = "(k < 2, X[2 * i + k, j])";
  EXPECT_THAT(Verdict(head + "maximum" + pool, head + "max" + pool), FailsWith("nan"));
  const std::string relu = "input X: f32[99] output Y[i]: f32[99] = ";
  EXPECT_THAT(Verdict(relu + "max(X[i], 0)", relu + "max(0, X[i])"), FailsWith("nan"));
}

TEST(HardData, ShowsAnInfinityThatBecomesNan) {
  const std::string head = "input X: f32[99] output Y[i]: f32[99] = ";
  EXPECT_THAT(Verdict(head + "X[i] * 3", head + "X[i] * 4 - X[i]"), FailsWith("inf"));
}

TEST(HardData, ShowsAFunctionThatLosesSmallValues) {
  const std::string head = "input X: f32[99] output Y[i]: f32[99] = ";
  EXPECT_THAT(
      Verdict(head + "expm1(X[i])", head + "select(abs(X[i]) < 1e-3, exp(X[i]) - 1, expm1(X[i]))"),
      FailsWith("faint regions"));
}

TEST(HardData, ShowsALongSumThatDrifts) {
  const Reference ordinary =
      ReferenceFor("input X: f32[1000000] output Y[]: f32[] = sum(k < 1000000, X[k])");
  const auto sum_in = [](auto total, Reference reference) {
    for (const float x : reference.operands().at("X").elements<float>()) total += x;
    return CheckAllAre(reference, total);
  };
  EXPECT_OK(sum_in(0.F, ordinary));
  const std::vector<HardCase> cases = MakeHardCases(ordinary);
  EXPECT_THAT(cases.back().description, HasSubstr("flat"));
  EXPECT_OK(sum_in(0.0, cases.back().reference));
  EXPECT_FALSE(sum_in(0.F, cases.back().reference).ok());
}

TEST(HardData, PassesASoftmaxThatIsDividedAfterItsWeightedSum) {
  const std::string head = R"(
    input S: f32[40, 50]
    input V: f32[50, 8]
    let Top[m]: f32[40] = max(n < 50, S[m, n])
    let E[m, n]: f32[40, 50] = exp(S[m, n] - Top[m])
    let Z[m]: f32[40] = sum(n < 50, E[m, n])
    output Y[m, d]: f32[40, 8] = )";
  EXPECT_OK(Verdict(head + "sum(n < 50, E[m, n] / Z[m] * V[n, d])",
                    head + "sum(n < 50, E[m, n] * V[n, d]) * (1 / Z[m])"));
}

TEST(HardData, PassesASumThatStartsFromItsBiasAndResidual) {
  const Reference ordinary = ValueOf(MakeTestData(ValueOf(ParseProgram(R"(
    input X: f32[9, 2000]
    input A: f32[9, 16]
    const W: f32[16, 2000] in 0..0.01
    const B: f32[16]
    output Y[m, n]: f32[9, 16] = max(sum(k < 2000, X[m, k] * W[n, k]) + B[n] + A[m, n], 0))")),
                                                  VariedSeed(0)));
  for (HardCase& each : MakeHardCases(ordinary)) {
    const auto of = [&](const char* name) {
      return each.reference.operands().at(name).elements<float>();
    };
    const Arrays outputs = Changed(each.reference, [&](int64_t i, double /*right*/) {
      const float* x = &of("X")[i / 16 * 2000];
      const float* w = &of("W")[i % 16 * 2000];
      float sum = of("A")[i] + of("B")[i % 16];
      for (int k = 0; k < 2000; ++k) sum = std::fma(x[k], w[k], sum);
      return sum < 0 ? 0 : sum;
    });
    EXPECT_OK(each.reference.Check(outputs)) << each.description;
  }
}

TEST(Reference, PassesAConvolutionThatLeavesOutItsPadding) {
  for (const int filters : {1, 4}) {
    const std::string head = Cat("input X: f32[30] input W: f32[", filters, ", 3] ",
                                 "output Y[n, i]: f32[", filters, ", 30] = sum(r < 3, ");
    const std::string padded = head + "pad(X[i + r - 1], 0) * W[n, r])";
    const Program skipping =
        ValueOf(ParseProgram(head + "when(1 <= i + r <= 30, X[i + r - 1] * W[n, r], 0))"));
    const Arrays operands = ReferenceFor(padded).operands();
    operands.at("W").elements<float>()[0] = INFINITY;
    Reference reference = ValueOf(Reference::Make(ValueOf(ParseProgram(padded)), operands));
    EXPECT_OK(reference.Check(ValueOf(Evaluate(skipping, operands))));
    EXPECT_THAT(CheckAllAre(reference, 0), FailsWith("Y[0, 1]"));
  }
}

TEST(HardData, KeepsConstantsDeclaredRangesAndLookups) {
  const Reference ordinary = ReferenceFor(R"(
    input X: f32[40]
    input V: f32[40] in 2..3
    input I: i32[40] in 3..5
    const T: f32[6]
    output Y[i]: f32[40] = X[i] / V[i] * T[I[i]])");
  const std::vector<HardCase> cases = MakeHardCases(ordinary);
  EXPECT_EQ(cases.size(), kHazards.size());
  for (const HardCase& each : cases) {
    const Arrays& operands = each.reference.operands();
    EXPECT_EQ(operands.at("T").data(), ordinary.operands().at("T").data());
    for (const float v : operands.at("V").elements<float>()) EXPECT_TRUE(v >= 2 && v <= 3);
    for (const int i : operands.at("I").elements<int>()) EXPECT_TRUE(i >= 3 && i <= 5);
  }
}

TEST(HardData, CostsALargeLayerOneEvaluationAndLeavesMostOfItFinite) {
  const std::vector<HardCase> cases = MakeHardCases(ReferenceFor(R"(
    input X: f32[28, 28, 32]
    const W: f32[32, 3, 3, 32]
    output Y[h, w, n]: f32[28, 28, 32] =
        sum(r < 3, s < 3, c < 32, pad(X[h + r - 1, w + s - 1, c], 0) * W[n, r, s, c]))"));
  ASSERT_EQ(cases.size(), 1);
  EXPECT_GT(cases[0].reference.FiniteShare(), 0.9);
  EXPECT_LT(cases[0].reference.FiniteShare(), 1);
}

}  // namespace
}  // namespace whet
