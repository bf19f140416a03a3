// Finals and a shipped library run through the same functions of the runtime. The linker sends this
// program's calls of them here first (see CMakeLists.txt).

#include "compiler/runtime/entry_points.h"

#include <cstdlib>
#include <set>

#include "compiler/backends/backends.h"
#include "compiler/runtime/libraries/calls.h"
#include "measure/rounds/lease_runner.h"
#include "tests/compiler/artifact/test_models.h"
#include "tests/measure/faulty_child.h"
#include "tests/temporary_folder.h"

namespace {

struct RuntimeCalls {
  int models = 0;
  int contexts = 0;
  std::map<const whet_context*, int> runs;
  std::set<const char*> constants;        // That any step reads.
  std::set<const void*> library_weights;  // In the libraries' own layouts.
  WhetLibraries* libraries = nullptr;
} runtime_calls;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the linker chooses these names.
extern "C" {

decltype(WhetModelCreate) __real_WhetModelCreate;
decltype(MODEL_context_create) __real_MODEL_context_create;
decltype(MODEL_run) __real_MODEL_run;

whet_status __wrap_WhetModelCreate(const WhetTables* tables, const WhetShared* shared,
                                   const whet_options* options, whet_model** model) {
  ++runtime_calls.models;
  for (const WhetStep& step : std::span(tables->run.steps, tables->run.step_count)) {
    for (const auto& [base, offset] :
         std::span(step.choices->arguments, step.choices->argument_count)) {
      if (base == kWhetPacked) runtime_calls.constants.insert(tables->baked + offset);
    }
  }
  runtime_calls.libraries = shared != nullptr ? shared->libraries : nullptr;
  return __real_WhetModelCreate(tables, shared, options, model);
}

whet_status __wrap_MODEL_context_create(whet_model* model, whet_context** context) {
  ++runtime_calls.contexts;
  return __real_MODEL_context_create(model, context);
}

whet_status __wrap_MODEL_run(whet_context* context, const whet_tensor* inputs, size_t input_count,
                             whet_tensor* outputs, size_t output_count) {
  const whet_status status = __real_MODEL_run(context, inputs, input_count, outputs, output_count);
  ++runtime_calls.runs[context];
  const auto note = [](void* /*state*/, const void* data, size_t /*bytes*/) {
    runtime_calls.library_weights.insert(data);
  };
  if (runtime_calls.libraries != nullptr) {
    WhetVisitLibraryWeights(runtime_calls.libraries, note, nullptr);
  }
  return status;
}
}
// NOLINTEND(readability-identifier-naming)

namespace whet {
namespace {

using ::testing::HasSubstr;

// Measures, in this process, `count` equal models of one layer.
v1::Results MeasureEqualModels(int count, const std::string& schedule) {
  v1::Lease lease;
  lease.set_target(HostTarget().ToString());
  v1::ModelRound& round = *lease.mutable_models();
  round.add_workloads(kLayer);
  round.add_outputs("out");
  for (int i = 0; i < count; ++i) {
    v1::ModelRound::Step& step = *round.add_models()->add_steps();
    step.set_schedule(schedule);
    (*step.mutable_sizes())["M"] = 7;
    step.mutable_tensors()->insert({{"X", "in"}, {"W", "w"}, {"Y", "out"}});
  }
  runtime_calls = {};
  const auto progress = std::make_unique<Progress>();
  v1::Results results = LeaseRunner(BuildWithFaults, *progress).Measure(lease);
  EXPECT_THAT(Outcomes(results), testing::Each(v1::Measurement::OK)) << results.DebugString();
  return results;
}

TEST(EntryPoints, AreTheSameForFinalsAndAShippedLibrary) {
  const v1::Results results = MeasureEqualModels(2, "default");
  EXPECT_EQ(runtime_calls.models, 2);
  EXPECT_EQ(runtime_calls.contexts, 2);
  const auto each_sample =
      testing::Pair(testing::_, testing::Gt(results.incumbent().samples_us_size()));
  EXPECT_THAT(runtime_calls.runs, testing::ElementsAre(each_sample, each_sample));

  const TemporaryFolder folder;
  ASSERT_OK(BuildUntuned(ModelOf(kLayer), {.path = folder / "MODEL.so"}));
  const auto output_of = [&](const std::string& command) {
    const std::string line = Cat("cd '", folder.path(), "' && ", command, " MODEL.so >output");
    EXPECT_EQ(std::system(line.c_str()), 0);  // NOLINT(cert-env33-c)
    return folder.Read("output");
  };
  // A library has the runtime's own functions, with its name in place of MODEL. Only the one that
  // creates a model is a wrapper, which passes the tables.
  EXPECT_THAT(output_of("nm --defined-only"),
              testing::AllOf(HasSubstr(" T MODEL_context_create\n"), HasSubstr(" T MODEL_run\n")));
  EXPECT_THAT(output_of("objdump --disassemble=MODEL_model_create"),
              HasSubstr("<MODEL_WhetModelCreate>"));
}

TEST(EntryPoints, TheModelsOfARoundShareTheirPackedWeights) {
  MeasureEqualModels(3, "default");
  EXPECT_EQ(runtime_calls.constants.size(), 1);
}

TEST(EntryPoints, TheModelsOfARoundShareALibrarysCopyOfTheirWeights) {
  if (!InstalledLibrary("dnnl").ok()) GTEST_SKIP() << "oneDNN is not installed";
  MeasureEqualModels(3, "dnnl dense");
  EXPECT_EQ(runtime_calls.library_weights.size(), 1);
}

}  // namespace
}  // namespace whet
