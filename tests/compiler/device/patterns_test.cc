// What each backend of a GPU makes of a workload. Needs nothing of CUDA.
#include <array>

#include "compiler/backends/device/device_program.h"
#include "compiler/schedule/device.h"
#include "tests/compiler/backends/layers.h"
#include "tests/compiler/device/workloads.h"

namespace whet {
namespace {

using testing::ElementsAre;

// The implementations that cuBLAS and cuDNN have for the workload.
std::string DeviceMatches(const std::string& text) {
  std::vector<std::string> names;
  for (const char* backend : {kCublasBackend, kCudnnBackend}) {
    for (const Schedule& schedule : LibrarySchedules(ValueOf(ParseProgram(text)), backend)) {
      if (schedule.choices.empty()) names.push_back(schedule.implementation);
    }
  }
  return absl::StrJoin(names, " ");
}

DeviceProgram Lowered(const std::string& text, const std::string& schedule) {
  return ValueOf(LowerForDevice(ValueOf(ParseProgram(text)), ValueOf(ParseSchedule(schedule))));
}

std::string LaunchKinds(const std::string& text, const std::string& schedule) {
  std::vector<std::string> kinds;
  for (const auto& launch : Lowered(text, schedule).launches) {
    kinds.emplace_back(std::array{"kernel", "call", "copy"}[launch.index()]);
  }
  return absl::StrJoin(kinds, " ");
}

DeviceProgram::Call CallIn(const std::string& text, const std::string& schedule) {
  return std::get<DeviceProgram::Call>(Lowered(text, schedule).launches.at(0));
}

std::string DefaultKernel(const std::string& text) {
  return LibrarySchedules(ValueOf(ParseProgram(text)), kCudaBackend).at(0).ToString();
}

TEST(DevicePatterns, MatchTheUsualLayers) {
  EXPECT_EQ(DeviceMatches(kDenseLayer), "dense conv");
  EXPECT_EQ(DeviceMatches(kAttentionScores), "matmul");
  EXPECT_EQ(DeviceMatches(kConvolutionLayer), "conv");
  EXPECT_EQ(DeviceMatches(kChannelsFirst), "conv");
  EXPECT_EQ(DeviceMatches(kMaxPoolLayer), "max_pool");
  EXPECT_EQ(DeviceMatches(kAveragePool), "average_pool");
  EXPECT_EQ(DeviceMatches(kSoftmaxRows), "softmax");
  EXPECT_EQ(DeviceMatches(kLayerNorm), "normalize");
}

TEST(DevicePatterns, LeaveToAKernelWhatTheLibraryLacks) {
  EXPECT_EQ(LaunchKinds(kDenseLayer, "cublas dense"), "call");
  EXPECT_EQ(LaunchKinds(With(kDenseLayer, "+ a[m, n]", "* a[m, n]"), "cublas dense"),
            "call kernel");
  // The library would need a whole matrix in place of this row or this column.
  EXPECT_EQ(LaunchKinds(With(kDenseLayer, "a[m, n]", "a[m, 0]"), "cublas dense"), "call kernel");
  EXPECT_EQ(LaunchKinds(kAttentionScores, "cublas matmul"), "call kernel");
  EXPECT_EQ(LaunchKinds(kConvolutionLayer, "cudnn conv"), "call kernel");
  EXPECT_EQ(LaunchKinds(kLayerNorm, "cudnn normalize"), "call kernel");
}

TEST(DevicePatterns, GiveABatchOfRowsToCublasUnlessItIsAStridedConvolution) {
  const std::string layer = "input x: f32[6, 6, 8]\nconst w: f32[5, 8]\noutput y[i, j, c]: ";
  EXPECT_EQ(DeviceMatches(layer + "f32[6, 6, 5] = sum(k < 8, x[j, i, k] * w[c, k])"), "dense");
  EXPECT_EQ(DeviceMatches(layer + "f32[3, 3, 5] = sum(k < 8, x[2 * i, 2 * j, k] * w[c, k])"),
            "conv");
  // The same with the result's channels first.
  EXPECT_EQ(DeviceMatches(With(layer, "y[i, j, c]", "y[c, i, j]") +
                          "f32[5, 3, 3] = sum(k < 8, x[2 * i, 2 * j, k] * w[c, k])"),
            "");
}

TEST(DevicePatterns, DescribeTheCall) {
  const DeviceProgram::Call last = CallIn(kConvolutionLayer, "cudnn conv algorithm=2");
  const WhetView& weights = last.call.operation.views[kWhetWeights];
  EXPECT_EQ(last.algorithm, 2);
  EXPECT_EQ(last.call.operation.activation, kWhetIdentity);
  EXPECT_EQ(weights.block, 19);
  EXPECT_THAT(last.call.arguments[weights.argument - 1].tensor.shape, ElementsAre(21, 3, 3, 19));
  EXPECT_EQ(CallIn(kChannelsFirst, "cudnn conv").call.operation.views[kWhetWeights].block, 1);
  EXPECT_FLOAT_EQ(CallIn(kLayerNorm, "cudnn normalize").epsilon, 1e-5);
}

TEST(DevicePatterns, MissWhatALibraryWouldGetWrong) {
  // More padding after than before, and two layouts.
  EXPECT_EQ(DeviceMatches(With(kConvolutionLayer, "j + s - 1", "j + s")), "");
  EXPECT_EQ(DeviceMatches(With(With(kChannelsFirst, "[n, c, i, j]", "[n, i, j, c]"), "[B, 6, 5, 7]",
                               "[B, 5, 7, 6]")),
            "");
  EXPECT_EQ(DeviceMatches(With(kMaxPoolLayer, "+ r - 1", "+ r")), "");
  EXPECT_EQ(DeviceMatches(With(kAveragePool, "/ 4", "* 0.5")), "");
  EXPECT_EQ(DeviceMatches(With(kDenseLayer, "f32", "f64")), "");
  EXPECT_EQ(DeviceMatches(kIntegerLayer), "");
  EXPECT_EQ(DeviceMatches(With(kDenseLayer, "+ a[m, n]", "+ tan(a[m, n])")), "");
  EXPECT_EQ(DeviceMatches(With(kLayerNorm, "/ 300 +", "/ 299 +")), "");
  EXPECT_EQ(DeviceMatches(With(kLayerNorm, "- mean[m]) * scale", "- mean[0]) * scale")), "");
  EXPECT_EQ(DeviceMatches(With(kLayerNorm, "1e-5", "x[m, 0]")), "");
}

TEST(DevicePatterns, NeverLeaveAReluToALibrary) {
  const std::string relu = With(With(kChannelsFirst, "min(max(", "max("), ", 0), 6)", ", 0)");
  EXPECT_EQ(DeviceMatches(With(relu, "B", "2")), "conv");
  EXPECT_EQ(LaunchKinds(With(relu, "B", "2"), "cudnn conv"), "call kernel");
}

TEST(DeviceKernels, ShareAReductionWhereThatPays) {
  EXPECT_EQ(DefaultKernel(kSoftmaxRows), "cuda rows");
  EXPECT_EQ(LaunchKinds(kSoftmaxRows, "cuda rows"), "kernel");
  EXPECT_EQ(LaunchKinds(kSoftmaxRows, "cuda direct"), "kernel kernel kernel kernel");
  EXPECT_EQ(LaunchKinds(kLayerNorm, "cuda rows"), "kernel");
  // A statistic of another row cannot stay in registers.
  EXPECT_EQ(LaunchKinds(With(kLayerNorm, "* scale[m]", "* scale[0]"), "cuda rows"),
            "kernel kernel kernel");
  EXPECT_EQ(DefaultKernel(kConvolutionLayer), "cuda direct");
  EXPECT_EQ(DefaultKernel("input x: f32[100000]\noutput y[]: f32[] = sum(r < 100000, x[r])"),
            "cuda rows lanes=256");
}

TEST(DeviceKernels, ReadWeightsInTheOrderOfTheirThreads) {
  const DeviceProgram program = Lowered(kConvolutionLayer, "cuda direct");
  ASSERT_EQ(program.packed.size(), 1);
  EXPECT_THAT(program.packed[0].tensor.shape, ElementsAre(3, 3, 19, 21));
}

TEST(DeviceKernels, LeaveFunctionsOfTheCLibraryToTheCpu) {
  const std::string map = "input x: f32[4]\noutput y[i]: f32[4] = ";
  for (const char* body : {"tan(x[i])", "pow(x[i], x[0])", "f32(exp(f64(x[i])))"}) {
    EXPECT_THAT(LibrarySchedules(ValueOf(ParseProgram(map + body)), kCudaBackend),
                testing::IsEmpty());
  }
}

TEST(DeviceCopies, ChangeALayoutOnTheDevice) {
  const std::string copy = "input x: f32[4, 4]\noutput y[i, j]: f32[4, 4] = ";
  EXPECT_EQ(LaunchKinds(copy + "x[i, j]", "upload copy"), "copy");
  EXPECT_EQ(LaunchKinds(copy + "x[j, i]", "upload copy"), "copy kernel");
  EXPECT_EQ(LaunchKinds(copy + "x[j, i]", "download copy"), "kernel copy");
}

TEST(DeviceSchedule, IsRefusedUnlessItIsOneOfTheWorkloads) {
  const Program dense = ValueOf(ParseProgram(kDenseLayer));
  for (const char* text : {"cudnn softmax", "cublas dense algorithm=9", "cuda direct block=33",
                           "cuda direct | own", "upload copy"}) {
    EXPECT_THAT(LowerForDevice(dense, ValueOf(ParseSchedule(text))), FailsWith("cannot compute"));
  }
  EXPECT_THAT(ParseSchedule("cuda direct block=many"), FailsWith("no schedule choice"));
  EXPECT_THAT(ParseSchedule("llvm direct block=2"), FailsWith("starts with a backend"));
}

TEST(DeviceTarget, NamesAGpuAfterTheCpu) {
  const Target cpu = ValueOf(ParseTarget("x86-64-v3", 2));
  const Target both = ValueOf(ParseTarget("x86-64-v3,gpu=h100-80gb-hbm3", 2));
  EXPECT_EQ(both.ToString(), cpu.ToString() + ",gpu=h100-80gb-hbm3");
  EXPECT_EQ(ValueOf(ParseTarget(both.ToString())), both);
  EXPECT_EQ(TargetFor("dnnl", both), cpu);
  EXPECT_EQ(GpuName("NVIDIA H100 80GB HBM3"), both.gpu);
  for (const char* text :
       {"host,gpu=", "host,gpu=H100", "host,gpu=a,gpu=b", "host,gpu=a,threads=2"}) {
    EXPECT_THAT(ParseTarget(text), FailsWith("not the name of a GPU"));
  }
}

}  // namespace
}  // namespace whet
