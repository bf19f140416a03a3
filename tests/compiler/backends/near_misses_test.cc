// Workloads that differ in one place from one that a library can compute. Needs no library.

#include <gtest/gtest.h>

#include "compiler/backends/library_call.h"
#include "tests/compiler/backends/layers.h"

namespace whet {
namespace {

TEST(NearMisses, OfAConvolution) {
  const auto miss = [](const std::string& from, const std::string& to) {
    EXPECT_EQ(Matches(With(kConvolutionLayer, from, to)), "") << to;
  };
  miss("const w", "input w");
  miss("k], 0)", "k], 1)");
  miss("j + s - 1", "j - s + 1");
  miss("j + s - 1", "j + r - 1");
  miss("- 1, k]", "- 1, 18 - k]");
  miss("* w[c", "+ w[c");
  miss("+ b[c]", "* b[c]");
  miss("+ a[i, j, c]", "- a[i, j, c]");
  miss("+ a[i, j, c]", "+ a[i, 0, c]");
  miss("+ a[i, j, c], 0", ", a[i, j, c]");
  miss("pad(x[2 * i + r - 1, j + s - 1, k], 0)", "when(j + s < 7, x[i, j, k], 0)");
}

TEST(NearMisses, OfAProduct) {
  EXPECT_EQ(Matches(With(kDenseLayer, "f32", "f64")), "");
  EXPECT_EQ(Matches(With(kDenseLayer, "sum(k", "max(k")), "");
  EXPECT_EQ(Matches(With(kDenseLayer, "x[m, k] *", "abs(x[m, k]) *")), "");
  EXPECT_EQ(Matches(With(kDenseLayer, "x[m, k] *", "x[m, k / 2] *")), "");
  EXPECT_EQ(Matches(With(kDenseLayer, "const w", "input w")), "dnnl matmul, blas matmul");
  EXPECT_EQ(Matches(With(kIntegerLayer, "const w", "input w")), "");
  EXPECT_EQ(Matches(With(kIntegerLayer, "x: u8", "x: i8")), "");
  EXPECT_EQ(Matches(With(kIntegerLayer, "w: i8", "w: u8")), "");
  EXPECT_EQ(Matches(With(kIntegerLayer, "1301", "70000")), "");
  EXPECT_EQ(Matches(With(kIntegerLayer, "k]))", "k])) + 1")), "");
}

TEST(NearMisses, OfSumsThatWouldDrift) {
  const auto too_long = [](const std::string& text, int64_t most) {
    return HasSumTooLongForLibraries(ValueOf(ParseProgram(text)), {{"N", {1, most}}});
  };
  EXPECT_FALSE(too_long(With(kDenseLayer, "67", "30000"), 1));
  EXPECT_TRUE(too_long(With(kDenseLayer, "67", "40000"), 1));
  EXPECT_FALSE(too_long(kSoftmaxRows, 1000));
  EXPECT_TRUE(too_long(kSoftmaxRows, 2000));
}

TEST(NearMisses, OfPoolsSoftmaxAndActivations) {
  EXPECT_EQ(Matches(With(kMaxPoolLayer, "-inf", "0")), "");
  EXPECT_EQ(Matches(With(kMaxPoolLayer, "= max", "= min")), "");
  EXPECT_EQ(Matches(With(kMaxPoolLayer, "+ s - 1", "+ 2 * s - 1")), "");
  EXPECT_EQ(Matches(With(kMaxPoolLayer, "-inf))", "-inf)) * 2")), "");
  EXPECT_EQ(Matches("input x: f32[9, 49]\noutput y[c]: f32[9] = sum(r < 49, x[c, r])"), "");
  EXPECT_EQ(Matches(With(kSoftmaxRows, "= 1 /", "= 2 /")), "");
  EXPECT_EQ(Matches(With(kSoftmaxRows, "norm[m]\n", "norm[0]\n")), "");
  EXPECT_EQ(Matches(With(kSoftmaxRows, "sum(n < N,", "sum(n < N - 1,")), "");
  const std::string map = "input x: f32[4, 4]\noutput y[i, j]: f32[4, 4] = ";
  EXPECT_EQ(Matches(map + "tanh(x[i, j])"), "dnnl activation");
  EXPECT_EQ(Matches(map + "tanh(x[j, i])"), "");
  EXPECT_EQ(Matches(map + "1 / (exp(x[i, j]) + 1)"), "");
  EXPECT_EQ(Matches(map + "min(max(x[i, j], 2), 1)"), "");
  EXPECT_EQ(Matches(map + "x[j, i] * (erf(x[i, j] * 0.70710677) + 1) * 0.5"), "");
}

TEST(LibrarySchedule, IsRefusedWhereItDoesNotMatch) {
  const Program workload = ValueOf(ParseProgram(kDenseLayer));
  EXPECT_THAT(MakeLibraryCall(workload, {"dnnl", "softmax"}), FailsWith("does not match"));
  EXPECT_THAT(MakeLibraryCall(workload, {"blas", "conv"}), FailsWith("no pattern"));
  EXPECT_THAT(MakeLibraryCall(workload, {"blas", "dense", {{}}}), FailsWith("no pattern"));
}

}  // namespace
}  // namespace whet
