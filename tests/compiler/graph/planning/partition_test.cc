#include "compiler/graph/partition.h"

#include "compiler/ir/text/text.h"
#include "compiler/ir/verify.h"
#include "tests/compiler/graph/random_graph.h"
#include "tests/compiler/graph/run_partition.h"
#include "tests/status_matchers.h"

namespace whet {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::SizeIs;

// Every symbol ranges from 1 to 9. Also checks that the partition computes the right values.
Partition Cut(const std::string& text) {
  const Program graph = ValueOf(ParseProgram(text));
  Dimensions dimensions;
  Sizes sizes;
  for (const std::string& symbol : Symbols(graph)) {
    dimensions[symbol] = {{1, 9}};
    sizes.emplace(symbol, 2 + sizes.size());
  }
  Partition partition = ValueOf(PartitionGraph(graph, dimensions));
  EXPECT_TRUE(ComputesTheSame(graph, partition, sizes));
  return partition;
}

std::vector<std::string> StepLabels(const Partition& partition) {
  std::vector<std::string> labels;
  labels.reserve(partition.steps.size());
  for (const Step& step : partition.steps) {
    labels.push_back(partition.workloads[step.workload].label);
  }
  return labels;
}

std::string OnlyKey(const std::string& text) {
  const Partition partition = Cut(text);
  EXPECT_THAT(partition.workloads, SizeIs(1));
  return partition.workloads.at(0).key;
}

TEST(Partition, EqualsTheOriginalOnRandomGraphs) {
  const Dimensions dimensions = {{"M", {{1, 3}}}, {"N", {{1, 3}}}};
  for (int seed = 0; seed < 1500; ++seed) {
    const Program graph = RandomGraph(seed);
    const absl::StatusOr<Partition> partition = PartitionGraph(graph, dimensions);
    ASSERT_OK(partition) << "seed " << seed << "\n" << ToString(graph);
    ASSERT_TRUE(ComputesTheSame(graph, *partition, {{"M", 1 + seed % 3}, {"N", 1 + seed / 3 % 3}}))
        << "seed " << seed;
  }
}

TEST(Partition, PassesOnAnObserverOfPasses) {
  const Program graph = ValueOf(ParseProgram("input X: f32[3] output Y[i]: f32[3] = exp(X[i])"));
  std::vector<std::string> passes;
  ASSERT_OK(PartitionGraph(graph, {}, [&](std::string_view pass, const Program& /*after*/) {
    passes.emplace_back(pass);
  }));
  EXPECT_THAT(passes, testing::IsSupersetOf({"simplify", "fuse", "choose_layouts"}));
}

TEST(Partition, SaysWhatAWorkloadComputes) {
  const auto computation = [](const std::string& body) {
    const std::string start = "input X: f32[9] const W: f32[4, 3] output Y[n, i]: f32[4, 7] = ";
    return Cut(start + body).workloads.at(0).computation;
  };
  EXPECT_EQ(computation("sum(k < 3, X[i + k] * W[n, k])"), Computation::kConv);
  EXPECT_EQ(computation("max(k < 3, X[i + k] + W[n, k])"), Computation::kMax);
  EXPECT_EQ(computation("X[i] + W[n, 0]"), Computation::kMap);
}

// Stored records are found by these texts. If one has to change, so does kKeyVersion.
TEST(Key, OfADenseLayer) {
  EXPECT_EQ(OnlyKey(R"(
    input X: f32[rows, 6]
    const W: f32[4, 6]
    const B: f32[4]
    output Y[m, n]: f32[rows, 4] = max(B[n] + sum(k < 6, W[n, k] * X[m, k]), 0))"),
            "input x0: f32[N0, 6]\n"
            "const w0: f32[4, 6]\n"
            "const w1: f32[4]\n"
            "output y0[i0, i1]: f32[N0, 4] = "
            "max(sum(r0 < 6, x0[i0, r0] * w0[i1, r0]) + w1[i1], 0)\n");
}

TEST(Key, OfAConvolutionWithBatchNorm) {
  EXPECT_EQ(OnlyKey(R"(
    input X: f32[1, 3, 8]
    const W: f32[4, 3, 3]
    const S: f32[4]
    const T: f32[4]
    let C[n, o, x]: f32[1, 4, 4] = sum(k < 3, c < 3, pad(X[n, c, 2 * x + k - 1], 0) * W[o, c, k])
    output Y[n, o, x]: f32[1, 4, 4] = C[n, o, x] * S[o] + T[o])"),
            "input x0: f32[3, 8]\n"
            "const w0: f32[4, 3, 3]\n"
            "const w1: f32[4]\n"
            "output y0[i0, i1]: f32[4, 4] = "
            "sum(r0 < 3, r1 < 3, pad(x0[r1, 2 * i1 + r0 - 1], 0) * w0[i0, r1, r0]) + w1[i0]\n");
}

TEST(Key, IgnoresNamesOrderAndUnitDimensions) {
  EXPECT_EQ(OnlyKey(R"(
    input X: f32[6, 5]
    let A[i]: f32[6] = sum(k < 5, X[i, k])
    let B[i]: f32[6] = max(k < 5, X[i, k])
    output Y[i, j]: f32[6, 5] = (X[i, j] - A[i]) * B[i])"),
            OnlyKey(R"(
    input unused: f32[2]
    input data: f32[2, 1, 3, 5]
    let top[a, b]: f32[2, 3] = max(c < 5, data[a, 0, b, c])
    let total[a, b, u]: f32[2, 3, 1] = sum(c < 5, data[a, u, b, c])
    output out[a, b, c]: f32[2, 3, 5] = (data[a, 0, b, c] - total[a, b, 0]) * top[a, b])"));
}

TEST(Key, HasOneSymbolForSizesThatOnlyOccurTogether) {
  const std::string plain = OnlyKey("input X: f32[n]\n output Y[i]: f32[n] = exp(X[i])");
  const Partition product = Cut("input X: f32[b, s]\n output Y[i, j]: f32[b, s] = exp(X[i, j])");
  EXPECT_EQ(product.workloads[0].key, plain);
  EXPECT_EQ(product.steps[0].sizes.at("N0"), Index::Symbol("b") * Index::Symbol("s"));
  EXPECT_EQ(OnlyKey("input X: f32[p + s]\n output Y[i]: f32[p + s] = exp(X[i])"), plain);
}

TEST(Key, KeepsOrInfersTheRangesThatTestDataNeeds) {
  const std::string key = OnlyKey(R"(
    input X: f32[4] in 2..3
    input V: f32[4]
    const A: f32[4] in 0.5..2
    const B: f32[4] in 8..32
    output Y[i]: f32[4] = X[i] / sqrt(V[i] * V[i] + 1) / V[i] * (A[i] / B[i]))");
  EXPECT_THAT(key, HasSubstr("x0: f32[4] in 2..3\n"));
  EXPECT_THAT(key, HasSubstr("x1: f32[4] in 0.5..2\n"));
  EXPECT_THAT(key, HasSubstr("w0: f32[4] in 0.0625..0.125\n"));
}

TEST(Family, IgnoresEpilogueLayoutAndRowsButNotTheWeights) {
  const auto family = [](const std::string& text) { return Cut(text).workloads.at(0).family; };
  const std::string dense = family(R"(
    input X: f32[3, 6]
    const W: f32[4, 6]
    output Y[m, n]: f32[3, 4] = sum(k < 6, X[m, k] * W[n, k]))");
  EXPECT_EQ(dense, family(R"(
    input X: f32[6, M]
    const W: f32[6, 4]
    output Y[n, m]: f32[4, M] = tanh(sum(k < 6, X[k, m] * W[k, n])))"));
  EXPECT_NE(dense, family(R"(
    input X: f32[3, 6]
    const W: f32[5, 6]
    output Y[m, n]: f32[3, 5] = sum(k < 6, X[m, k] * W[n, k]))"));
}

TEST(Partition, GroupsAnInvertedResidualAndAConvolutionWithItsPool) {
  const Partition partition = Cut(R"(
    input X: f32[3, 8, 8]
    const W: f32[2, 3, 3, 3]
    const E: f32[6, 2]
    const D: f32[6, 3, 3]
    const P: f32[2, 6]
    let A[o, y, x]: f32[2, 8, 8] =
        sum(i < 3, j < 3, c < 3, pad(X[c, y + i - 1, x + j - 1], 0) * W[o, c, i, j])
    let B[c, y, x]: f32[2, 4, 4] = max(i < 2, j < 2, A[c, 2 * y + i, 2 * x + j])
    let F[o, y, x]: f32[6, 4, 4] = max(sum(c < 2, B[c, y, x] * E[o, c]), 0)
    let G[c, y, x]: f32[6, 4, 4] =
        sum(i < 3, j < 3, pad(F[c, y + i - 1, x + j - 1], 0) * D[c, i, j])
    let H[o, y, x]: f32[2, 4, 4] = sum(c < 6, G[c, y, x] * P[o, c]) + B[o, y, x]
    let I[o, y, x]: f32[6, 4, 4] = max(sum(c < 2, H[c, y, x] * E[o, c]), 0)
    output Y[c]: f32[6] = sum(y < 4, x < 4, I[c, y, x]))");
  EXPECT_THAT(StepLabels(partition),
              ElementsAre("conv 3x3 8x8 3->2 + max pool", "dense + depthwise 3x3 4x4x6 + dense",
                          "dense 16x2x6", "sum 6x16"));
}

TEST(Partition, RunsAttentionWithoutCopiesAndSharesTheProjections) {
  const Partition partition = Cut(R"(
    input X: f32[B, S, 6]
    const WQ: f32[6, 6]
    const WK: f32[6, 6]
    const WV: f32[6, 6]
    const WO: f32[6, 6]
    let Q[b, s, n]: f32[B, S, 6] = sum(k < 6, X[b, s, k] * WQ[k, n])
    let K[b, s, n]: f32[B, S, 6] = sum(k < 6, X[b, s, k] * WK[k, n])
    let V[b, s, n]: f32[B, S, 6] = sum(k < 6, X[b, s, k] * WV[k, n])
    let QH[b, h, s, d]: f32[B, 2, S, 3] = Q[b, s, 3 * h + d]
    let KH[b, h, d, s]: f32[B, 2, 3, S] = K[b, s, 3 * h + d]
    let VH[b, h, s, d]: f32[B, 2, S, 3] = V[b, s, 3 * h + d]
    let A[b, h, i, j]: f32[B, 2, S, S] = sum(d < 3, QH[b, h, i, d] * KH[b, h, d, j]) / 2
    let M[b, h, i]: f32[B, 2, S] = max(j < S, A[b, h, i, j])
    let E[b, h, i, j]: f32[B, 2, S, S] = exp(A[b, h, i, j] - M[b, h, i])
    let P[b, h, i, j]: f32[B, 2, S, S] = E[b, h, i, j] / sum(k < S, E[b, h, i, k])
    let O[b, h, i, d]: f32[B, 2, S, 3] = sum(j < S, P[b, h, i, j] * VH[b, h, j, d])
    let R[m, n]: f32[B * S, 6] = O[m / S, n / 3, m % S, n % 3]
    output Y[m, n]: f32[B * S, 6] = sum(k < 6, R[m, k] * WO[k, n]))");
  ASSERT_THAT(partition.steps, SizeIs(5));
  ASSERT_THAT(partition.workloads, SizeIs(2));
  EXPECT_EQ(partition.workloads[0].label, "dense N0x6x6");
  EXPECT_THAT(partition.workloads[1].label, HasSubstr("attention"));
  EXPECT_THAT(partition.workloads[1].key, Not(HasSubstr("%")));
  for (const Workload& workload : partition.workloads) EXPECT_OK(Verify(workload.program));
}

TEST(Partition, RunsATransposedConvolutionByPhasesWithChannelsLast) {
  const Partition partition = Cut(R"(
    input X: f32[3, 4]
    const W: f32[3, 5, 2]
    let V[p, c]: f32[10, 3] = W[c, p / 2, p % 2]
    let P[p, x]: f32[10, 4] = sum(c < 3, X[c, x] * V[p, c])
    let U[o, x]: f32[5, 8] = max(P[2 * o + x % 2, x / 2], 0)
    output Y[o, x]: f32[5, 7] = max(k < 2, U[o, x + k]))");
  EXPECT_THAT(partition.workloads.at(0).key, HasSubstr("s0[i0, i1, i2]: f32[4, 2, 5]"));
}

TEST(Partition, KeepsALayerNormApartFromTheDenseLayerAfterIt) {
  EXPECT_THAT(StepLabels(Cut(R"(
    input X: f32[3, 6]
    const W: f32[4, 6]
    let D[i, j]: f32[3, 6] = X[i, j] - sum(k < 6, X[i, k]) / 6
    let L[i, j]: f32[3, 6] = D[i, j] / sqrt(sum(k < 6, D[i, k] * D[i, k]) / 6 + 0.001)
    output Y[i, n]: f32[3, 4] = sum(k < 6, L[i, k] * W[n, k]))")),
              ElementsAre("norm 3x6", "dense 3x6x4"));
}

TEST(Partition, PrepacksZeroPointSumsAndQuantizedFloatWeights) {
  const Partition partition = Cut(R"(
    input X: u8[3, 6]
    const F: f32[4, 6]
    const Z: u8[]
    let W[n, k]: i8[4, 6] = i8(round(F[n, k] * 100))
    output Y[m, n]: i32[3, 4] =
        sum(k < 6, i32(X[m, k]) * i32(W[n, k])) - i32(Z[]) * sum(k < 6, i32(W[n, k])))");
  EXPECT_THAT(partition.prepack.outputs, SizeIs(2));
  EXPECT_THAT(StepLabels(partition), ElementsAre("integer dense 3x6x4"));
  EXPECT_THAT(partition.workloads[0].key,
              HasSubstr("= sum(r0 < 6, i32(x0[i0, r0]) * i32(w0[i1, r0])) + w1[i1]\n"));
}

TEST(Partition, WritesOutputsThatAreInputsConstantsScalarsOrTwins) {
  const Partition partition = Cut(R"(
    input X: f32[3]
    const C: f32[3]
    output Same[i]: f32[3] = X[i]
    output Fixed[i]: f32[3] = exp(C[i])
    output Seven[]: i32[] = 7
    output Total[]: f32[] = sum(k < 3, X[k])
    output Twin[]: f32[] = sum(k < 3, X[k]))");
  EXPECT_THAT(StepLabels(partition), ElementsAre("copy 3", "copy 3", "map 1", "sum 3", "copy 1"));
}

TEST(Partition, HasNoStepForAnEmptyOutput) {
  const std::string empty = "input X: f32[0, 3]\n let E[i, j]: f32[0, 3] = exp(X[i, j])\n";
  EXPECT_THAT(Cut(empty + "output Y[i, j]: f32[0, 3] = E[i, j] + 1").steps, IsEmpty());
  EXPECT_THAT(Cut(empty + "output Y[j]: f32[3] = sum(i < 0, E[i, j])").steps, SizeIs(1));
}

TEST(Partition, CutsALongChainIntoKernelsOfBoundedSize) {
  std::string text = "input T0: f32[2]\n";
  for (int i = 1; i <= 1000; ++i) text += Cat("let T", i, "[i]: f32[2] = sin(T", i - 1, "[i])\n");
  const Partition partition = Cut(text + "output Y[i]: f32[2] = T1000[i]");
  int stages = 0;
  for (const Step& step : partition.steps) {
    stages += static_cast<int>(partition.workloads[step.workload].program.stages.size());
  }
  EXPECT_EQ(stages, 7);
}

TEST(Partition, RefusesASymbolWithoutARangeAndAConstantOfVaryingSize) {
  const Program graph = ValueOf(ParseProgram("const C: f32[N]\n output Y[i]: f32[N] = C[i]"));
  EXPECT_THAT(PartitionGraph(graph, {}), FailsWith("N has no range"));
  EXPECT_THAT(PartitionGraph(graph, {{"N", {{1, 4}}}}), FailsWith("constant C varies"));
}

}  // namespace
}  // namespace whet
