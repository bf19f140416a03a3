// Every schedule of a GPU against the reference. The stand-in driver interprets the PTX.
#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "compiler/artifact/device/device_code.h"
#include "compiler/artifact/library.h"
#include "compiler/schedule/device.h"
#include "measure/judge/hard_data.h"
#include "measure/judge/test_data.h"
#include "tests/compiler/artifact/build_library.h"
#include "tests/compiler/backends/layers.h"
#include "tests/compiler/codegen/random_workloads.h"
#include "tests/compiler/device/workloads.h"
#include "tests/temporary_folder.h"

namespace whet {
namespace {

// A model that uploads a workload's inputs, computes it, and downloads its outputs.
class OnDevice {
 public:
  OnDevice(const Program& workload, const Sizes& sizes, const Schedule& schedule,
           const Arrays& operands) {
    const Program sized = Specialize(workload, sizes);
    Step step{.sizes = {sizes.begin(), sizes.end()}};
    for (const Operand& operand : sized.operands) {
      const std::string& name = operand.tensor.name;
      step.tensors[name] = operand.constant ? name : name + " on the device";
      (operand.constant ? signature_.weights : signature_.inputs).push_back(operand);
      signature_.identity.places.emplace(name, signature_.identity.places.size());
      if (!operand.constant) AddCopy(kUploadBackend, operand.tensor, name, step.tensors[name]);
    }
    for (const std::string& name : sized.outputs) step.tensors[name] = name + " on the device";
    AddStep(workload, schedule, step);
    for (const std::string& name : sized.outputs) {
      signature_.outputs.push_back({sized.FindStage(name)->tensor});
      AddCopy(kDownloadBackend, sized.FindStage(name)->tensor, step.tensors[name], name);
    }
    signature_.output_tensors = sized.outputs;
    const Executable executable =
        ValueOf(CompileExecutable(signature_, operands, partition_, plan_, HostTarget(), {}));
    packed_ = Array(Type::kU8, {executable.packing.bytes()});
    EXPECT_OK(executable.packing.Bake(executable.weights, [&](int64_t offset, const Array& value) {
      std::copy_n(value.data(), value.byte_size(), packed_->data() + offset);
    }));
    session_ = ValueOf(Session::Start(ValueOf(Library::Load(executable, packed_->data()))));
  }

  absl::StatusOr<Arrays> Run(const Arrays& operands) {
    std::vector<Array> inputs;
    for (const Operand& input : signature_.inputs) inputs.push_back(operands.at(input.tensor.name));
    WHET_ASSIGN_OR_RETURN(const std::vector<Array> results, session_.Run(inputs));
    Arrays outputs;
    for (const Array& result : results) {
      outputs.emplace(signature_.output_tensors[outputs.size()], result);
    }
    return outputs;
  }

 private:
  void AddStep(const Program& workload, const Schedule& schedule, Step step) {
    step.workload = static_cast<int>(partition_.workloads.size());
    partition_.workloads.push_back({.program = workload, .label = schedule.ToString()});
    partition_.steps.push_back(std::move(step));
    plan_.workloads.push_back({.variants = {{schedule}}});
  }

  void AddCopy(const char* backend, const Tensor& like, const std::string& from,
               const std::string& to) {
    const Tensor source{"x", like.type, like.shape};
    const auto element = [&](const std::vector<Index>& at) { return Read(source, at); };
    AddStep({{{source}}, {MakeStage("y", like.shape, element)}, {"y"}}, {backend, "copy"},
            {.tensors = {{"x", from}, {"y", to}}});
  }

  ModelSignature signature_;
  Partition partition_;
  Plan plan_;
  std::optional<Array> packed_;
  Session session_;
};

std::vector<Schedule> SchedulesOnDevice(const Program& workload) {
  std::vector<Schedule> all;
  for (const char* backend : {kCudaBackend, kCublasBackend, kCudnnBackend}) {
    for (const Schedule& schedule : LibrarySchedules(workload, backend)) {
      if (!schedule.choices.contains("algorithm")) all.push_back(schedule);
    }
  }
  return all;
}

class DeviceCodeTest : public testing::Test {
 protected:
  static void SetUpTestSuite() {
    for (const char* name : {"WHET_CUDA_DRIVER", "WHET_CUBLAS_LIBRARY", "WHET_CUDNN_LIBRARY"}) {
      setenv(name, WHET_STAND_IN_CUDA, /*overwrite=*/0);
    }
  }

  static void ExpectRight(const Program& workload, const Sizes& sizes, const Schedule& schedule,
                          Reference& ordinary, std::span<HardCase> hard_cases = {}) {
    SCOPED_TRACE(Cat(schedule.ToString(), " of\n", ToString(workload)));
    OnDevice model(workload, sizes, schedule, ordinary.operands());
    EXPECT_OK(ordinary.Check(ValueOf(model.Run(ordinary.operands()))));
    for (HardCase& each : hard_cases) {
      EXPECT_OK(each.reference.Check(ValueOf(model.Run(each.reference.operands()))))
          << each.description;
    }
  }

  static void ExpectAllRight(const std::string& text, const Sizes& sizes = {}) {
    const Program workload = ValueOf(ParseProgram(text));
    Reference ordinary = ValueOf(MakeTestData(Specialize(workload, sizes)));
    std::vector<HardCase> hard_cases = MakeHardCases(ordinary);
    const std::vector<Schedule> schedules = SchedulesOnDevice(workload);
    EXPECT_FALSE(schedules.empty()) << text;
    for (const Schedule& each : schedules) ExpectRight(workload, sizes, each, ordinary, hard_cases);
  }
};

TEST_F(DeviceCodeTest, ComputesTheUsualLayersInEveryWay) {
  ExpectAllRight(kDenseLayer, {{"M", 2}});
  ExpectAllRight(kAttentionScores, {{"B", 2}, {"S", 5}});
  ExpectAllRight(With(With(kConvolutionLayer, "19", "3"), "21", "5"));
  ExpectAllRight(kChannelsFirst, {{"B", 2}});
  ExpectAllRight(With(kMaxPoolLayer, "23", "2"));
  ExpectAllRight(kAveragePool);
  ExpectAllRight(kSoftmaxRows, {{"M", 9}, {"N", 37}});
  ExpectAllRight(kLayerNorm, {{"M", 3}});
}

TEST_F(DeviceCodeTest, ComputesRandomLayers) {
  RandomSource random(18);
  int tried = 0;
  for (const auto make : {RandomDense, RandomConvolution, RandomGroup, RandomConcatenation,
                          RandomAttention, RandomLaidOutConvolution, RandomConversion}) {
    for (int turn = 0; turn < 8; ++turn) {
      const auto [text, sizes] = make(random);
      const Program workload = ValueOf(ParseProgram(text));
      const std::vector<Schedule> schedules = SchedulesOnDevice(workload);
      if (schedules.empty() || CountOperations(workload, sizes) > 2e5) continue;
      Reference reference = ValueOf(MakeTestData(Specialize(workload, sizes)));
      ExpectRight(workload, sizes, random.OneOf(schedules), reference);
      ExpectRight(workload, sizes, schedules.back(), reference);
      ++tried;
    }
  }
  EXPECT_GT(tried, 20);
}

TEST_F(DeviceCodeTest, ComputesEveryOperatorOnEveryType) {
  RandomSource random(18);
  for (int tried = 0; tried < 40;) {
    const Program program = random.MakeProgram();
    const std::vector<Schedule> schedules = SchedulesOnDevice(program);
    if (schedules.empty()) continue;
    Sizes sizes;
    for (const std::string& symbol : Symbols(program)) sizes[symbol] = random.Between(1, 5);
    Reference reference =
        ValueOf(Reference::Make(Specialize(program, sizes), random.MakeOperands(program, sizes)));
    ExpectRight(program, sizes, random.OneOf(schedules), reference);
    ++tried;
  }
}

TEST_F(DeviceCodeTest, SharesReductionsOfEveryType) {
  ExpectAllRight(R"(
    input x: i64[2, 300]
    input f: f64[2, 300]
    input b: bool[2, 300]
    input u: u8[2, 300]
    output y[m]: f64[2] = f64(sum(r < 300, x[m, r]) + i64(min(r < 300, b[m, r])) +
                              i64(max(r < 300, u[m, r]))) + max(r < 300, f[m, r]))");
}

TEST_F(DeviceCodeTest, DoesNotLetALongSumDrift) {
  const Program sum =
      ValueOf(ParseProgram("input x: f32[N]\noutput y[]: f32[] = sum(r < N, x[r])"));
  const Arrays operands = {{"x", Array(Type::kF32, {100'000})}};
  std::ranges::fill(operands.at("x").elements<float>(), 0.1F);
  for (const Schedule& schedule : SchedulesOnDevice(sum)) {
    OnDevice model(sum, {{"N", 100'000}}, schedule, operands);
    EXPECT_FLOAT_EQ(ValueOf(model.Run(operands)).at("y").GetReal(0), 10'000) << schedule.ToString();
  }
}

TEST_F(DeviceCodeTest, PoolsAWindowOfMinusInfinity) {
  const Program pool = ValueOf(ParseProgram(With(kMaxPoolLayer, "23", "2")));
  const Arrays operands = {{"x", Array(Type::kF32, {31, 29, 2})}};
  std::ranges::fill(operands.at("x").elements<float>(), -INFINITY);
  OnDevice model(pool, {}, {kCudnnBackend, "max_pool"}, operands);
  EXPECT_EQ(ValueOf(model.Run(operands)).at("y").GetReal(7), -INFINITY);
}

TEST_F(DeviceCodeTest, PoolsANanAsTheWorkloadSays) {
  for (const std::string reduction : {"max", "maximum"}) {
    const Program pool = ValueOf(
        ParseProgram("input x: f32[4, 4, 2]\noutput y[i, j, c]: f32[2, 2, 2] = " + reduction +
                     "(r < 2, s < 2, x[2 * i + r, 2 * j + s, c])"));
    const Arrays operands = {{"x", Array(Type::kF32, {4, 4, 2})}};
    std::ranges::fill(operands.at("x").elements<float>(), 3.0F);
    operands.at("x").elements<float>()[0] = NAN;
    OnDevice model(pool, {}, {kCudnnBackend, "max_pool"}, operands);
    const double first = ValueOf(model.Run(operands)).at("y").GetReal(0);
    EXPECT_THAT(first, testing::NanSensitiveDoubleEq(reduction == "max" ? 3 : NAN));
  }
}

TEST_F(DeviceCodeTest, ReportsAnIndexOutOfRangeAndGoesOn) {
  const Program gather = ValueOf(ParseProgram(R"(
    input ids: i32[3]
    const table: f32[10, 4]
    output rows[i, j]: f32[3, 4] = table[ids[i], j])"));
  Reference reference = ValueOf(MakeTestData(gather));
  OnDevice model(gather, {}, {kCudaBackend, "direct"}, reference.operands());
  for (const int wrong : {10, -1}) {
    const Arrays bad = {{"ids", Array(Type::kI32, {3})}};
    std::ranges::fill(bad.at("ids").elements<int32_t>(), wrong);
    EXPECT_THAT(model.Run(bad), FailsWith("out of range"));
  }
  EXPECT_OK(reference.Check(ValueOf(model.Run(reference.operands()))));
}

std::string PtxOf(const Program& workload, const Schedule& schedule) {
  return ValueOf(CompileSchedule(workload, schedule, HostTarget(), "", {})).device->ptx;
}

TEST(Ptx, RoundsAsTheCpuDoes) {
  const std::string ptx = PtxOf(ValueOf(ParseProgram(kLayerNorm)), {kCudaBackend, "rows"});
  EXPECT_THAT(ptx, testing::AllOf(testing::HasSubstr("div.rn.f32"), testing::HasSubstr("sqrt.rn")));
  EXPECT_THAT(ptx, testing::Not(testing::ContainsRegex("approx|ftz|extern|\\.local")));
}

TEST(Ptx, IsAcceptedByPtxas) {
  if (access(WHET_PTXAS, X_OK) != 0) GTEST_SKIP() << "ptxas, of the CUDA toolkit, is not installed";
  std::vector<Program> workloads;
  for (const char* text : {kConvolutionLayer, kMaxPoolLayer, kSoftmaxRows, kLayerNorm}) {
    workloads.push_back(ValueOf(ParseProgram(text)));
  }
  RandomSource random(18);
  while (workloads.size() < 16) {
    const Program program = random.MakeProgram();
    if (!SchedulesOnDevice(program).empty()) workloads.push_back(program);
  }
  const TemporaryFolder folder;
  for (const Program& workload : workloads) {
    std::vector<Schedule> schedules = SchedulesOnDevice(workload);
    if (&workload > &workloads[3]) schedules.resize(1);
    for (const Schedule& schedule : schedules) {
      const std::string ptx = PtxOf(workload, schedule);
      if (ptx.empty()) continue;
      std::ofstream(folder / "code.ptx") << ptx;
      const std::string command =
          Cat(WHET_PTXAS, " -arch=sm_90 -o ", folder / "code.o", " ", folder / "code.ptx");
      EXPECT_EQ(std::system(command.c_str()), 0) << schedule.ToString() << "\n"
                                                 << ToString(workload);
    }
  }
}

}  // namespace
}  // namespace whet
