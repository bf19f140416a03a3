#include "measure/rounds/model_round.h"

#include <algorithm>

#include "absl/strings/str_replace.h"
#include "compiler/backends/backends.h"
#include "measure/harness/cores.h"
#include "measure/judge/test_data.h"
#include "measure/rounds/model_loader.h"
#include "measure/supervisor.h"
#include "tests/measure/faulty_child.h"
#include "tests/status_matchers.h"

namespace whet {
namespace {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::Gt;
using ::testing::HasSubstr;
using ::testing::Lt;
using ::testing::SizeIs;
using Model = v1::ModelRound::Model;
constexpr auto kOk = v1::Measurement::OK;

// Large enough for its weights to be packed by compiled code.
constexpr char kWide[] = R"(
  input X: f32[6, 384]
  const W: f32[384, 384]
  output Y[m, n]: f32[6, 384] = sum(k < 384, X[m, k] * W[n, k]))";
constexpr char kRelu[] = R"(
  input X: f32[2304]
  output Y[i]: f32[2304] = max(X[i], 0))";
constexpr char kWideWithRelu[] = R"(
  input X: f32[6, 384]
  const W: f32[384, 384]
  output Y[m, n]: f32[6, 384] = max(sum(k < 384, X[m, k] * W[n, k]), 0))";
constexpr char kSideBySide[] = R"(
  input X: f32[6, 384]
  input Z: f32[6, 384]
  output Y[m, j, n]: f32[6, 2, 384] = when(j < 1, X[m, n], Z[m, n]))";

class ModelRoundTest : public ::testing::Test {
 protected:
  ModelRoundTest() {
    lease.set_target(HostTarget(std::min<int>(2, AllowedCores().size())).ToString());
    round.add_outputs("out");
  }

  void AddStep(Model& model, const std::string& workload,
               const std::map<std::string, std::string>& tensors,
               const std::string& schedule = "default") {
    v1::ModelRound::Step& step = *model.add_steps();
    step.set_workload(std::ranges::find(round.workloads(), workload) - round.workloads().begin());
    if (step.workload() == round.workloads_size()) round.add_workloads(workload);
    step.set_schedule(schedule);
    step.mutable_tensors()->insert(tensors.begin(), tensors.end());
  }

  void AddFused(const std::string& weights = "w") {
    AddStep(*round.add_models(), kWideWithRelu, {{"X", "in"}, {"W", weights}, {"Y", "out"}});
  }

  void AddUnfused(const std::string& schedule = "default") {
    Model& model = *round.add_models();
    AddStep(model, kWide, {{"X", "in"}, {"W", "w"}, {"Y", "sums"}}, schedule);
    AddStep(model, kRelu, {{"X", "sums"}, {"Y", "out"}});
  }

  // Two layers, whose results lie side by side in each row of "out".
  Model& AddBranches() {
    Model& model = *round.add_models();
    AddStep(model, kWide, {{"X", "in"}, {"W", "w"}, {"Y", "left"}});
    AddStep(model, kWide, {{"X", "left"}, {"W", "v"}, {"Y", "right"}});
    return model;
  }

  Model& AddBranchesInPlace(int64_t left_offset, int64_t right_offset) {
    Model& model = AddBranches();
    (*model.mutable_whole_bytes())["out"] = int64_t{6} * 768 * sizeof(float);
    for (const auto& [name, offset] : {std::pair("left", left_offset), {"right", right_offset}}) {
      v1::ModelRound::Part& part = (*model.mutable_parts())[name];
      part.set_whole("out");
      part.set_offset(offset);
      part.set_row(384);
      part.set_row_stride(768);
    }
    return model;
  }

  // `depth` uses of a layer from X to Y, each with weights W of its own if it has any.
  void AddChain(const std::string& layer, int depth) {
    Model& model = *round.add_models();
    for (int i = 0; i < depth; ++i) {
      AddStep(
          model, layer,
          {{"X", Cat("t", i)}, {"W", Cat("w", i)}, {"Y", i + 1 < depth ? Cat("t", i + 1) : "out"}});
    }
  }

  v1::Results Measure() {
    return ValueOf(supervisor.Measure(lease, [] { return true; }));
  }

  v1::Lease lease;
  v1::ModelRound& round = *lease.mutable_models();
  Supervisor supervisor;
};

TEST_F(ModelRoundTest, ModelsThatAgreeAreTimedBesideTheFirstStepByStep) {
  AddFused();
  AddUnfused();
  AddUnfused(InstalledLibrary("dnnl").ok() ? "dnnl dense" : "default");
  const v1::Results results = Measure();
  ASSERT_THAT(Outcomes(results), ElementsAre(kOk, kOk, kOk)) << results.DebugString();
  EXPECT_GT(results.calibration_us(), 0);
  EXPECT_THAT(results.incumbent().step_us(), ElementsAre(Gt(0)));
  for (const v1::Measurement& candidate : results.candidates()) {
    EXPECT_THAT(candidate.samples_us(), AllOf(SizeIs(Gt(2)), Each(Gt(0))));
    EXPECT_THAT(candidate.incumbent_samples_us(), SizeIs(candidate.samples_us_size()));
    EXPECT_THAT(candidate.step_us(), ElementsAre(Gt(0), Gt(0)));
  }
}

TEST_F(ModelRoundTest, AModelWithTheWrongWeightsGetsNoTime) {
  AddFused();
  AddFused("other weights");
  const v1::Results results = Measure();
  ASSERT_THAT(Outcomes(results), ElementsAre(kOk, v1::Measurement::WRONG_RESULT));
  EXPECT_THAT(results.candidates(0).message(), HasSubstr("'out' differs"));
  EXPECT_EQ(results.candidates(0).samples_us_size(), 0);
}

TEST_F(ModelRoundTest, PartsInPlaceEqualACopyUnlessTheyAreMisplaced) {
  AddStep(AddBranches(), kSideBySide, {{"X", "left"}, {"Z", "right"}, {"Y", "out"}});
  AddBranchesInPlace(0, 384);
  AddBranchesInPlace(384, 0);
  const v1::Results results = Measure();
  EXPECT_THAT(Outcomes(results), ElementsAre(kOk, kOk, v1::Measurement::WRONG_RESULT))
      << results.DebugString();
}

TEST_F(ModelRoundTest, WhenTheFirstModelsFailTheNextIsTheMeasure) {
  AddUnfused("aborts the compiler");
  AddUnfused("nonsense");
  AddFused();
  AddUnfused("aborts the compiler");
  AddUnfused();
  const v1::Results results = Measure();
  constexpr auto kFailed = v1::Measurement::BUILD_ERROR;
  ASSERT_THAT(Outcomes(results), ElementsAre(kFailed, kFailed, kOk, kFailed, kOk));
  EXPECT_THAT(results.incumbent().message(), HasSubstr("as planned"));
  EXPECT_EQ(results.candidates(3).incumbent_samples_us(0), results.candidates(1).samples_us(0));
}

TEST_F(ModelRoundTest, LoadsNoFurtherModelWhenTimeIsUp) {
  AddFused();
  AddUnfused();
  lease.set_time_limit_ms(1);
  EXPECT_THAT(Outcomes(Measure()), ElementsAre(kOk, v1::Measurement::SKIPPED));
}

TEST_F(ModelRoundTest, RoundingThatADeepModelMagnifiesIsNoFault) {
  const std::string chaotic = "input X: f32[500]\noutput Y[i]: f32[500] = sin(9 * X[i])";
  AddChain(chaotic, 30);
  AddChain(absl::StrReplaceAll(chaotic, {{"9 *", "9.000001 *"}}), 30);
  EXPECT_THAT(Outcomes(Measure()), ElementsAre(kOk, kOk));
}

TEST_F(ModelRoundTest, OneNanAmongMillionsOfRightValuesIsAFault) {
  const std::string head = "input X: f32[2000000]\noutput Y[i]: f32[2000000] = ";
  AddChain(head + "X[i]", 1);
  AddChain(head + "when(i == 77, nan, X[i])", 1);
  EXPECT_THAT(Measure().candidates(0).message(), HasSubstr("which values are finite"));
}

TEST_F(ModelRoundTest, AnIndexSuitsEveryTableThatItIsUsedIn) {
  Model& model = *round.add_models();
  const std::string gather = "input X: i64[99]\nconst W: f32[ROWS]\noutput Y[i]: f32[99] = W[X[i]]";
  AddStep(model, absl::StrReplaceAll(gather, {{"ROWS", "1000"}}),
          {{"X", "ids"}, {"W", "long"}, {"Y", "unused"}});
  AddStep(model, absl::StrReplaceAll(gather, {{"ROWS", "3"}}),
          {{"X", "ids"}, {"W", "short"}, {"Y", "out"}});
  EXPECT_THAT(Outcomes(Measure()), ElementsAre(kOk));
}

TEST_F(ModelRoundTest, ANameMayBeAWeightInOneModelAndATemporaryInAnother) {
  AddFused();
  Model& model = *round.add_models();
  AddStep(model, kRelu, {{"X", "in"}, {"Y", "w"}});
  AddStep(model, kRelu, {{"X", "w"}, {"Y", "out"}});
  AddFused();
  EXPECT_THAT(Outcomes(Measure()), ElementsAre(kOk, v1::Measurement::WRONG_RESULT, kOk));
}

TEST_F(ModelRoundTest, AnIndexThatAStepPutsOutOfRangeDoesNotStopTheRound) {
  Model& model = *round.add_models();
  AddStep(model, "input X: i64[9]\noutput Y[i]: i64[9] = X[i] + 500", {{"X", "in"}, {"Y", "ids"}});
  AddStep(model, "input X: i64[9]\nconst W: f32[3]\noutput Y[i]: f32[9] = W[X[i]]",
          {{"X", "ids"}, {"W", "w"}, {"Y", "out"}});
  EXPECT_THAT(Outcomes(Measure()), ElementsAre(kOk));
}

TEST_F(ModelRoundTest, TamerInputsAreTriedBeforeTheDataIsBlamed) {
  AddChain("input X: f32[99]\noutput Y[i]: f32[99] = sqrt(X[i])", 2);
  EXPECT_THAT(Outcomes(Measure()), ElementsAre(kOk));
  *round.mutable_workloads(0) = "input X: f32[99]\noutput Y[i]: f32[99] = sqrt(X[i] - 5)";
  EXPECT_THAT(Measure().error(), HasSubstr("cannot make valid inputs"));
}

TEST_F(ModelRoundTest, ASmallPieceThatNoDataSuitsDoesNotStopTheRound) {
  AddFused();
  AddStep(*round.mutable_models(0), "input X: f32[9]\noutput Y[i]: f32[9] = sqrt(X[i] - 5)",
          {{"X", "sorted"}, {"Y", "roots"}});
  round.add_outputs("roots");
  EXPECT_THAT(Outcomes(Measure()), ElementsAre(kOk));
}

TEST_F(ModelRoundTest, AStepCountsOnceForEachTurn) {
  AddUnfused();
  v1::ModelRound::Step& looped = *round.mutable_models(0)->mutable_steps(0);
  looped.set_turns(1000);
  const v1::Measurement timed = Measure().incumbent();
  // No sample can hold less than its own time of the step, so this does not depend on the clock.
  EXPECT_GE(std::ranges::max(timed.samples_us()), 999 * timed.step_us(0));
  looped.set_turns(0.5);
  EXPECT_THAT(Measure().error(), HasSubstr("turns"));
}

TEST_F(ModelRoundTest, ValuesKeepTheirSizeThroughHundredsOfLayersBuiltOnce) {
  const std::string layer = R"(
    input X: f32[8, 64]
    const W: f32[64, 64]
    let S[m, n]: f32[8, 64] = sum(k < 64, X[m, k] * W[n, k])
    output Y[m, n]: f32[8, 64] = )";
  for (const char* activation : {"S[m, n]", "max(S[m, n], 0) / 8", "S[m, n] * 20"}) {
    AddChain(layer + activation, 300);
  }
  std::atomic<int> builds = 0;
  KernelCache kernel_cache([&](const auto&... order) {
    ++builds;
    return BuildWithFaults(order...);
  });
  const auto progress = std::make_unique<Progress>();
  const std::shared_ptr<WhetPool> pool(WhetPoolCreate(1), WhetPoolDestroy);
  const Bench bench = {kernel_cache, *progress, HostTarget(), pool.get()};
  const std::vector<ModelSteps> models = ValueOf(ReadModels(round, bench.target));
  for (int pass = 0; pass < 2; ++pass) {
    for (const ModelSteps& model : models) {
      ModelLoader loader(bench, models, Flavour::kMixedSigns);
      const LoadedModel loaded = ValueOf(loader.Load(model, progress->slots[0]));
      EXPECT_THAT(TypicalSize(loaded.outputs.at("out")), AllOf(Gt(0.01), Lt(200)));
    }
  }
  EXPECT_EQ(builds, 3);
}

TEST_F(ModelRoundTest, RefusesRoundsThatItCannotTrust) {
  AddBranchesInPlace(0, 384);
  const v1::ModelRound sound = round;
  const auto error_after = [&](const std::function<void(Model&)>& spoil) {
    round = sound;
    spoil(*round.mutable_models(0));
    return Measure().error();
  };
  const auto with_tensor = [&](const char* own, const char* name) {
    return error_after([&](Model& m) { (*m.mutable_steps(1)->mutable_tensors())[own] = name; });
  };
  const auto right = [](Model& m) -> v1::ModelRound::Part& {
    return m.mutable_parts()->at("right");
  };
  EXPECT_EQ(error_after([](Model&) {}), "");
  EXPECT_THAT(error_after([](Model& m) { m.clear_steps(); }), HasSubstr("1 to"));
  EXPECT_THAT(error_after([&](Model&) { round.clear_models(); }), HasSubstr("1 to"));
  EXPECT_THAT(error_after([&](Model&) { round.set_workloads(0, "?"); }), HasSubstr("step 0"));
  EXPECT_THAT(error_after([&](Model&) { round.add_outputs("in"); }), HasSubstr("no step writes"));
  EXPECT_THAT(error_after([](Model& m) { m.mutable_steps(1)->set_workload(-1); }),
              HasSubstr("no workload"));
  EXPECT_THAT(error_after([](Model& m) { m.mutable_steps(1)->clear_tensors(); }),
              HasSubstr("has no tensor"));
  EXPECT_THAT(error_after([](Model& m) { (*m.mutable_steps(1)->mutable_sizes())["M"] = 1; }),
              HasSubstr("sizes"));
  EXPECT_THAT(with_tensor("X", "w"), HasSubstr("two types or sizes"));
  EXPECT_THAT(with_tensor("Y", "in"), HasSubstr("written after its use"));
  EXPECT_THAT(error_after([&](Model& m) {
                (*m.mutable_parts())["v"].set_whole("all");
                (*m.mutable_whole_bytes())["all"] = 1 << 20;
              }),
              HasSubstr("the constant 'v' is written"));
  for (const int64_t offset : {int64_t{-1}, int64_t{385}, INT64_MAX}) {
    EXPECT_THAT(error_after([&](Model& m) { right(m).set_offset(offset); }), HasSubstr("not fit"));
  }
  for (const int64_t row_stride : {int64_t{0}, int64_t{769}, INT64_MAX}) {
    EXPECT_THAT(error_after([&](Model& m) { right(m).set_row_stride(row_stride); }),
                HasSubstr("not fit"));
  }
  EXPECT_THAT(error_after([&](Model& m) { right(m).set_whole("left"); }), HasSubstr("whole"));
  EXPECT_THAT(error_after([](Model& m) { m.mutable_whole_bytes()->at("out") = INT64_MAX; }),
              HasSubstr("no valid size"));
  EXPECT_EQ(supervisor.children_started(), 1);
}

}  // namespace
}  // namespace whet
