// Where the planner puts each step, from fixed costs and from none. Needs nothing of CUDA.
#include <random>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "compiler/backends/backends.h"
#include "compiler/graph/planning/graph_plan.h"
#include "compiler/schedule/device.h"
#include "compiler/schedule/space/space.h"
#include "tests/compiler/artifact/test_models.h"
#include "tests/compiler/graph/random_network.h"
#include "tests/compiler/graph/run_partition.h"

namespace whet {
namespace {

// Three layers of WIDTH units.
constexpr char kPerceptron[] = R"(
  input X: f32[ROWS, WIDTH]
  const U: f32[WIDTH, WIDTH]
  const V: f32[WIDTH, WIDTH]
  const W: f32[WIDTH, WIDTH]
  let A[m, n]: f32[ROWS, WIDTH] = tanh(sum(k < WIDTH, X[m, k] * U[n, k]))
  let B[m, n]: f32[ROWS, WIDTH] = max(sum(k < WIDTH, A[m, k] * V[n, k]), 0)
  output Y[m, n]: f32[ROWS, WIDTH] = sum(k < WIDTH, B[m, k] * W[n, k]))";

std::string Perceptron(int rows, int width, const std::string& first = "tanh") {
  return absl::StrReplaceAll(kPerceptron,
                             {{"ROWS", Cat(rows)}, {"WIDTH", Cat(width)}, {"tanh", first}});
}

class DevicePlacement : public testing::Test {
 protected:
  using Costs = std::function<double(const Workload&, const Schedule&)>;

  void Load(const std::string& text, const std::vector<std::string>& backends) {
    model_ = {.program = ValueOf(ParseProgram(text))};
    model_.output_names = model_.program.outputs;
    for (const std::string& symbol : Symbols(model_.program)) model_.dimensions[symbol] = {range_};
    alternatives_ = ValueOf(FindAlternatives(model_.program, model_.dimensions,
                                             ValueOf(MakeScope(backends, {}, target_))));
  }

  Evidence MadeUp(const Costs& cost_us) const {
    Evidence evidence;
    for (const Workload& workload : alternatives_.workloads) {
      const Target target = TargetFor(workload.backend, target_);
      for (const Schedule& schedule :
           workload.IsGenerated() ? std::vector{Space(workload.program, {}, target).Default()}
                                  : LibrarySchedules(workload.program, workload.backend)) {
        evidence.records.push_back({workload.key,
                                    workload.family,
                                    {},
                                    target.ToString(),
                                    schedule,
                                    "",
                                    cost_us(workload, schedule)});
      }
    }
    return evidence;
  }

  // The backend of each step.
  std::string Placed(const Evidence& evidence = {}) {
    planned_ = PlanGraph(alternatives_, target_, evidence);
    std::vector<std::string> backends;
    for (const Step& step : planned_.partition.steps) {
      backends.push_back(planned_.partition.workloads[step.workload].backend);
    }
    return absl::StrJoin(backends, " ");
  }

  Target target_ = ValueOf(ParseTarget("x86-64-v3,gpu=h100"));
  Range range_ = {1, 3};
  Model model_;
  Alternatives alternatives_;
  GraphPlan planned_;
};

TEST_F(DevicePlacement, UntunedASmallModelStaysAndALargeOneMovesWhole) {
  Load(Perceptron(1, 64), {"llvm", "cublas"});
  EXPECT_EQ(Placed(), "llvm llvm llvm");
  Load(Perceptron(512, 1024), {"llvm", "cublas"});
  EXPECT_EQ(Placed(), "upload cublas cublas cublas download");
}

TEST_F(DevicePlacement, WithoutABackendForTheCpuAllMovesThatCan) {
  Load(Perceptron(1, 64), {"cuda"});
  EXPECT_EQ(Placed(), "upload cuda cuda cuda download");
  Load(Perceptron(1, 64, "tan"), {"cuda"});
  EXPECT_EQ(Placed(), "llvm upload cuda cuda download");
}

TEST_F(DevicePlacement, CopiesCountAgainstWhatTheDeviceGains) {
  Load(Perceptron(1, 64), {"llvm", "cublas"});
  const auto with_copies_of = [](double copy_us) {
    return [=](const Workload& workload, const Schedule& /*schedule*/) -> double {
      if (IsCopyBackend(workload.backend)) return copy_us;
      return workload.backend == "cublas" ? 10 : 30;
    };
  };
  EXPECT_EQ(Placed(MadeUp(with_copies_of(25))), "upload cublas cublas cublas download");
  EXPECT_EQ(Placed(MadeUp(with_copies_of(35))), "llvm llvm llvm");
}

TEST_F(DevicePlacement, AStepComesBackOnlyIfThatPaysForTwoCopies) {
  Load(Perceptron(512, 1024), {"llvm", "cublas"});
  const auto with_relu_on_host = [](double host_us) {
    return [=](const Workload& workload, const Schedule& /*schedule*/) -> double {
      if (IsCopyBackend(workload.backend)) return 10;
      const bool relu = workload.key.find("max(") != std::string::npos;
      if (workload.IsGenerated()) return relu ? host_us : 1000;
      return workload.backend == "cublas" ? 100 : 200;
    };
  };
  EXPECT_EQ(Placed(MadeUp(with_relu_on_host(85))), "upload cublas cublas cublas download");
  EXPECT_EQ(Placed(MadeUp(with_relu_on_host(70))),
            "upload cublas download llvm upload cublas download");
  // The record of the step on the CPU is stored without the GPU.
  for (const WorkloadPlan& plan : planned_.plan.workloads) EXPECT_EQ(plan.match, Match::kExact);
}

TEST_F(DevicePlacement, TakesTheFastestAlgorithmOfThisGpuAlone) {
  Load(Perceptron(512, 1024), {"cublas"});
  Evidence evidence = MadeUp([](const Workload& /*workload*/, const Schedule& schedule) {
    return schedule.ToString() == "cublas dense algorithm=2" ? 5 : 9;
  });
  Placed(evidence);
  EXPECT_EQ(planned_.plan.workloads[1].variants[0].schedule.ToString(), "cublas dense algorithm=2");
  target_.gpu = "a100";
  Placed(evidence);
  EXPECT_EQ(planned_.plan.workloads[1].variants[0].schedule.ToString(), "cublas dense");
  EXPECT_EQ(planned_.plan.workloads[1].match, Match::kDefault);
}

TEST_F(DevicePlacement, AvoidsALibraryThatHasFailed) {
  Load(Perceptron(512, 1024), {"cublas"});
  Evidence evidence = {.refuted = MadeUp([](auto&&...) { return 0; }).records};
  std::erase_if(evidence.refuted, [](const Record& r) { return r.schedule.backend != "cublas"; });
  EXPECT_EQ(Placed(evidence), "upload cuda cuda cuda download");
}

TEST_F(DevicePlacement, AnyCoverComputesTheModel) {
  for (int seed = 0; seed < 6; ++seed) {
    Load(RandomNetwork(seed, 5, 8), {"llvm", "cublas", "cudnn"});
    std::mt19937 random(seed);
    std::vector<double> costs(alternatives_.options.size());
    for (double& cost : costs) cost = static_cast<double>(1 + random() % 9);
    const Cover cover = CheapestCover(alternatives_.problem, costs).value();
    const Sizes sizes = model_.dimensions.empty() ? Sizes() : Sizes{{"B", 2}};
    EXPECT_TRUE(ComputesTheSame(model_.program, PartitionOf(alternatives_, cover), sizes));
  }
}

TEST_F(DevicePlacement, GivesTheDeviceItsOwnMemory) {
  const auto compile = [&](Range range) {
    range_ = range;
    Load(absl::StrReplaceAll(kPerceptron, {{"ROWS", "M"}, {"WIDTH", "33"}}), {"cuda"});
    Placed();
    return ValueOf(CompileExecutable(model_, planned_.partition, planned_.plan, target_, {})).run;
  };
  // Two tensors of 1,320 bytes are alive at a time.
  const Routine closed = compile({1, 10});
  EXPECT_EQ(closed.device_arena_bytes, 2 * 1536);
  EXPECT_EQ(closed.segment_count, 0);
  const Routine open = compile({1, Range::kOpen});
  EXPECT_EQ(open.device_segment_count, 2);
  EXPECT_EQ(open.segment_count, 2);
}

TEST_F(DevicePlacement, AModelWithoutItsCopiesIsRefused) {
  Load(Perceptron(1, 64), {"cuda"});
  Placed();
  planned_.partition.steps[1].tensors.at("x0") = "X";
  EXPECT_THAT(CompileExecutable(model_, planned_.partition, planned_.plan, target_, {}),
              FailsWith("with no copy"));
}

TEST_F(DevicePlacement, TheBackendsAndTheTargetMustAgree) {
  EXPECT_THAT(MakeScope({"llvm"}, {}, target_), FailsWith("names a GPU"));
  EXPECT_THAT(MakeScope({"cudnn"}, {}, WithoutGpu(target_)), FailsWith("gpu=any"));
  EXPECT_THAT(MakeScope({"upload"}, {}, target_), FailsWith("no backend 'upload'"));
  EXPECT_THAT(ValueOf(MakeScope({"cudnn"}, {}, target_)).backends,
              testing::ElementsAre("cuda", "cudnn"));
}

}  // namespace
}  // namespace whet
