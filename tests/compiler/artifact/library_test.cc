#include "compiler/artifact/library.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <thread>

#include "compiler/schedule/space/space.h"
#include "tests/compiler/artifact/build_library.h"
#include "tests/compiler/artifact/test_models.h"
#include "tests/temporary_folder.h"

namespace whet {
namespace {

using ::testing::HasSubstr;
using ::testing::UnorderedElementsAre;

class CompiledModel : public testing::Test {
 protected:
  Library Build(const Model& model, bool runtime_weights = false,
                const Target& target = HostTarget(2)) {
    const std::string path = folder_ / Cat("model", built_++, ".so");
    ValueOf(BuildUntuned(model, {.path = path, .runtime_weights = runtime_weights}, target));
    return ValueOf(Library::Open(path));
  }

  static Array Pack(const Library& library, const Model& model) {
    std::vector<Array> weights;
    for (const auto* weight : library.weights()) weights.push_back(model.weights.at(weight->name));
    return ValueOf(library.Prepack(weights));
  }

  static void ExpectRightAt(int64_t rows, const Model& model, Session& session) {
    const Array x = RandomArray({rows, 19}, static_cast<int>(rows));
    ExpectAsReference(model, {{"X", x}}, {{"M", rows}}, ValueOf(session.Run({&x, 1})));
  }

  TemporaryFolder folder_;
  int built_ = 0;
};

TEST_F(CompiledModel, IsRightAtEverySizeInItsRange) {
  const Model model = ModelOf(kTwoLayers, {0, 40});
  Session session = ValueOf(Session::Start(Build(model)));
  for (int64_t rows = 40; rows >= 0; --rows) ExpectRightAt(rows, model, session);
}

TEST_F(CompiledModel, DispatchesBetweenVariantsThatShareTheirWeights) {
  const Model model = ModelOf(kTwoLayers);
  const Target target = HostTarget(2);
  const Partition partition = ValueOf(PartitionGraph(model.program, model.dimensions));
  Plan plan = MakePlan(partition, model.dimensions, target, {});
  const auto build = [&](const std::string& name) {
    return ValueOf(BuildLibrary(model, partition, plan, target, {.path = folder_ / name}));
  };
  const int64_t bytes_of_one_variant = build("one.so").weight_bytes;

  for (size_t w = 0; w < plan.workloads.size(); ++w) {
    const Program& program = partition.workloads[w].program;
    if (Symbols(program).empty()) continue;
    const std::string symbol = *Symbols(program).begin();
    const Space space(program, {{symbol, 8}}, target);
    std::vector<Variant>& variants = plan.workloads[w].variants;
    const Schedule last = variants.back().schedule;
    const std::vector<Schedule> others = space.Neighbours(last);
    const auto other = std::ranges::find(others, space.WeightLayout(last),
                                         [&](const Schedule& s) { return space.WeightLayout(s); });
    ASSERT_NE(other, others.end());
    variants = {{*other, {{{symbol, {3, 7}}}, {{symbol, {20, 20}}}}}, {last}};
  }
  EXPECT_EQ(build("several.so").weight_bytes, bytes_of_one_variant);
  const std::vector<Routine::Choice> choices =
      ValueOf(CompileExecutable(model, partition, plan, target, {})).run.calls[0].choices;
  ASSERT_EQ(choices.size(), 3);
  EXPECT_THAT(choices[0].box, testing::ElementsAre(Range{3, 7}));
  EXPECT_EQ(choices[0].kernel, choices[1].kernel);
  EXPECT_NE(choices[1].kernel, choices[2].kernel);

  Session session = ValueOf(Session::Start(ValueOf(Library::Open(folder_ / "several.so"))));
  for (const int64_t rows : {1, 2, 3, 7, 8, 19, 20, 21, 40}) ExpectRightAt(rows, model, session);
}

// A and B go side by side into C, and so do two halves of Y, one above the other.
TEST_F(CompiledModel, WritesPartsIntoTheirWhole) {
  const Model model = ModelOf(R"(
    input X: f32[6, 19]
    let A[m, n]: f32[6, 19] = X[m, n] + 1
    let B[m, n]: f32[6, 19] = A[m, n] + 1
    let C[m, n]: f32[6, 38] = pad(A[m, n], B[m, n - 19])
    let D[m, n]: f32[6, 19] = C[m, n] * C[m, n + 19]
    output Y[m, n]: f32[12, 19] = pad(D[m, n], D[m - 6, n] + 1)
  )");
  const auto workload = [](const std::string& text) {
    return Workload{ValueOf(ParseProgram(text)), text, "", "map"};
  };
  const Partition partition{
      .workloads =
          {workload("input x: f32[6, 19]\noutput y[m, n]: f32[6, 19] = x[m, n] + 1"),
           workload("input x: f32[6, 38]\noutput y[m, n]: f32[6, 19] = x[m, n] * x[m, n + 19]")},
      .steps = {{0, {{"x", "X"}, {"y", "A"}}},
                {0, {{"x", "A"}, {"y", "B"}}},
                {0, {{"x", "X"}, {"y", "unused"}}},
                {1, {{"x", "C"}, {"y", "D"}}},
                {0, {{"x", "D"}, {"y", "E"}}}},
      .parts = {{"A", {"C", 0, 19, 38}},
                {"B", {"C", 19, 19, 38}},
                {"D", {"Y", 0}},
                {"E", {"Y", 6 * 19}}},
      .whole_bytes = {{"C", 6 * 38 * 4}, {"Y", 12 * 19 * 4}}};
  const Target target = HostTarget();
  const std::string path = folder_ / "parts.so";
  ASSERT_OK(
      BuildLibrary(model, partition, MakePlan(partition, {}, target, {}), target, {.path = path}));
  Session session = ValueOf(Session::Start(ValueOf(Library::Open(path))));
  const Array x = RandomArray({6, 19}, 1);
  ExpectAsReference(model, {{"X", x}}, {}, ValueOf(session.Run({&x, 1})));
}

TEST_F(CompiledModel, PredictsAStepsTimeAtAnySizeFromItsRecords) {
  const Model model = ModelOf("input X: f32[M, 19]\noutput Y[m, n]: f32[M, 19] = X[m, n] + 1");
  const Partition partition = ValueOf(PartitionGraph(model.program, model.dimensions));
  Plan plan = MakePlan(partition, model.dimensions, HostTarget(), {});
  const auto& [symbol, size] = *partition.steps[0].sizes.begin();
  plan.workloads[0].points.clear();
  for (const auto& [rows, us] : {std::pair{20, 8.0}, {10, 6.0}}) {
    const Sizes sizes = {{symbol, size.Evaluate({{"M", rows}})}};
    plan.workloads[0].points.push_back({{.sizes = sizes}, 0, Record{.cost_us = us}});
  }
  const std::string path = folder_ / "timed.so";
  ASSERT_OK(BuildLibrary(model, partition, plan, HostTarget(), {.path = path}));
  const Library library = ValueOf(Library::Open(path));
  EXPECT_EQ(library.descriptor().steps[0]->recorded_us, 16);  // 40 rows are typical.
  Session session = ValueOf(Session::Start(library));
  for (const auto& [rows, us] : {std::pair{5, 3.0}, {10, 6.0}, {15, 7.0}, {20, 8.0}, {30, 12.0}}) {
    const Array x = RandomArray({rows, 19}, 1);
    ASSERT_OK(session.Run({&x, 1}));
    EXPECT_EQ(ValueOf(session.DescribeStep(0)).recorded_us, us);
  }
}

TEST_F(CompiledModel, ComputesOutputShapesFromSeveralSizes) {
  const Model model = ModelOf(R"(
    input past: f32[P]
    input fresh: f32[S]
    input mask: f32[P + S]
    output all[i]: f32[P + S] = when(i < P, past[i], fresh[i - P]) * mask[i]
    output halved[i]: f32[(S + 1) / 2] = fresh[2 * i]
  )",
                              {0, 9});
  Session session = ValueOf(Session::Start(Build(model)));
  for (const auto& [p, s] : {std::pair{0, 5}, {9, 9}, {4, 0}, {3, 2}}) {
    const std::vector inputs = {RandomArray({p}, 1), RandomArray({s}, 2), RandomArray({p + s}, 3)};
    ExpectAsReference(model, {{"past", inputs[0]}, {"fresh", inputs[1]}, {"mask", inputs[2]}},
                      {{"P", p}, {"S", s}}, ValueOf(session.Run(inputs)));
  }
  const std::vector disagreeing = {RandomArray({2}, 1), RandomArray({3}, 2), RandomArray({6}, 3)};
  EXPECT_THAT(session.Run(disagreeing), FailsWith("dimension 0 is 6, but elsewhere"));
}

TEST_F(CompiledModel, SaysWhatIsWrongWithAnInputAndGoesOn) {
  const Model model = ModelOf(kTwoLayers);
  Session session = ValueOf(Session::Start(Build(model)));
  const auto run = [&](const Array& x) { return session.Run({&x, 1}); };
  EXPECT_THAT(run(Array(Type::kF64, {2, 19})), FailsWith("wrong type: f64, but must be f32"));
  EXPECT_THAT(run(Array(Type::kF32, {2, 18})), FailsWith("[2, 18], but must be [M, 19]"));
  EXPECT_THAT(run(Array(Type::kF32, {19})), FailsWith("[19], but must be [M, 19]"));
  EXPECT_THAT(run(Array(Type::kF32, {41, 19})), FailsWith("M is 41 in input 'X', outside"));
  EXPECT_THAT(run(Array(Type::kF32, {0, 19})), FailsWith("the range 1..40"));
  EXPECT_THAT(session.Run({}), FailsWith("has 1 input, not 0"));
  ExpectRightAt(5, model, session);
}

TEST_F(CompiledModel, ReportsAnIndexOutsideItsTable) {
  const Model model = ModelOf(kEmbedding);
  Session session = ValueOf(Session::Start(Build(model)));
  Array ids(Type::kI32, {3});
  for (const int64_t id : {10, 1 << 30, -1000}) {
    ids.SetInteger(1, id);
    EXPECT_THAT(session.Run({&ids, 1}), FailsWith("check the values of 'ids'"));
  }
  ids.SetInteger(1, 9);
  ExpectAsReference(model, {{"ids", ids}}, {{"N", 3}}, ValueOf(session.Run({&ids, 1})));
}

TEST_F(CompiledModel, SeveralThreadsRunOneModel) {
  const Model model = ModelOf(kTwoLayers);
  const Library library = Build(model);
  const Library::Functions& c = library.functions();
  whet_model* shared = nullptr;
  ASSERT_EQ(c.model_create(nullptr, &shared).code, WHET_OK);
  const auto call = [&](int rows) {
    whet_context* context = nullptr;
    ASSERT_EQ(c.context_create(shared, &context).code, WHET_OK);
    const Array x = RandomArray({rows, 19}, rows);
    const Array y(Type::kF32, {rows, 19});
    const whet_tensor input = ToTensor(x);
    whet_tensor output = ToTensor(y);
    for (int i = 0; i < 300; ++i) ASSERT_EQ(c.run(context, &input, 1, &output, 1).code, WHET_OK);
    ExpectAsReference(model, {{"X", x}}, {{"M", rows}}, {y});
    c.context_destroy(context);
  };
  {
    std::vector<std::jthread> callers;
    for (const int rows : {40, 37, 11, 1}) callers.emplace_back(call, rows);
  }
  EXPECT_EQ(c.model_destroy(shared).code, WHET_OK);
}

TEST_F(CompiledModel, TakesOtherWeightsThroughPrepack) {
  const Library library = Build(ModelOf(kTwoLayers), /*runtime_weights=*/true);
  for (const int seed : {10, 20}) {
    const Model tuned = ModelOf(kTwoLayers, {1, 40}, seed);
    Session session = ValueOf(Session::Start(library, 0, Pack(library, tuned)));
    ExpectRightAt(7, tuned, session);
  }
}

TEST_F(CompiledModel, RefusesPackedWeightsThatAreNotItsOwn) {
  const Model model = ModelOf(kTwoLayers);
  const Library library = Build(model, /*runtime_weights=*/true);
  const Array packed = Pack(library, model);
  EXPECT_THAT(Session::Start(library), FailsWith("are missing"));
  EXPECT_THAT(Session::Start(library, 0, Array(Type::kU8, {packed.size()})),
              FailsWith("not written by prepack"));
  const Array cut(Type::kU8, {packed.size() - 1});
  std::copy_n(packed.data(), cut.size(), cut.data());
  EXPECT_THAT(Session::Start(library, 0, cut), FailsWith("cut short"));
  EXPECT_THAT(Session::Start(Build(ModelOf(kEmbedding), true), 0, packed),
              FailsWith("another architecture"));
  EXPECT_THAT(Session::Start(Build(model), 0, packed), FailsWith("baked in"));

  // A schedule that reads the same weights in another order.
  const Target target = HostTarget();
  const Partition partition = ValueOf(PartitionGraph(model.program, model.dimensions));
  Plan plan = MakePlan(partition, model.dimensions, target, {});
  WorkloadPlan& last = plan.workloads.back();
  const Space space(partition.workloads.back().program, last.points.back().point.sizes, target);
  Random random(1);
  last.variants = {{space.Sample(random)}};
  while (space.WeightLayout(last.variants[0].schedule) == last.weight_layout) {
    last.variants = {{space.Sample(random)}};
  }
  const BuildOptions options{.path = folder_ / "other.so", .runtime_weights = true};
  ASSERT_OK(BuildLibrary(model, partition, plan, target, options));
  EXPECT_THAT(Session::Start(ValueOf(Library::Open(options.path)), 0, packed),
              FailsWith("another layout"));
}

TEST_F(CompiledModel, BakesWeightsThatShareMemoryOnce) {
  Model model = ModelOf(R"(
    input X: f32[1000]
    const A: f32[1000]
    const B: f32[1000]
    output Y[i]: f32[1000] = X[i] * A[i] + B[i]
  )");
  const int64_t apart = ValueOf(BuildUntuned(model, {.path = folder_ / "a.so"})).weight_bytes;
  model.weights.at("B") = model.weights.at("A");
  EXPECT_LE(ValueOf(BuildUntuned(model, {.path = folder_ / "b.so"})).weight_bytes, apart - 4000);
  const BuildOptions runtime{.path = folder_ / "c.so", .runtime_weights = true};
  EXPECT_EQ(ValueOf(BuildUntuned(model, runtime)).weight_bytes, apart);
}

TEST_F(CompiledModel, DescribesItself) {
  const Library library = Build(ModelOf(kTwoLayers));
  const whet_descriptor& descriptor = library.descriptor();
  EXPECT_EQ(descriptor.target, HostTarget(2).ToString());
  EXPECT_EQ(descriptor.weight_count, 0);
  const whet_tensor_info& y = *library.outputs()[0];
  EXPECT_STREQ(y.name, "Y");
  EXPECT_EQ(y.max_bytes, 40 * 19 * 4);
  EXPECT_STREQ(y.dimensions[0]->name, "M");
  EXPECT_EQ(y.dimensions[0]->highest, 40);

  const Library retrained = Build(ModelOf(kTwoLayers, {1, 40}, 9));
  EXPECT_STREQ(retrained.descriptor().graph_hash, descriptor.graph_hash);
  EXPECT_STRNE(retrained.descriptor().model_hash, descriptor.model_hash);
}

TEST_F(CompiledModel, IsTheSameBytesWhereverItIsBuilt) {
  const TemporaryFolder elsewhere;
  for (const std::string name : {"m.so", "m.a"}) {
    ASSERT_OK(BuildUntuned(ModelOf(kTwoLayers), {.path = folder_ / name}));
    ASSERT_OK(BuildUntuned(ModelOf(kTwoLayers), {.path = elsewhere / name}));
    EXPECT_TRUE(folder_.Read(name) == elsewhere.Read(name)) << name;
  }
  EXPECT_THAT(folder_.Read("m.h"), HasSubstr("//   0  X: f32[M, 19]"));
}

TEST_F(CompiledModel, AFailedBuildChangesNothing) {
  folder_.Write("mine.h", "int mine;");
  EXPECT_THAT(BuildUntuned(ModelOf(kEmbedding), {.path = folder_ / "mine.so"}),
              FailsWith("Whet did not write"));
  folder_.Write("old.so", "old");
  EXPECT_THAT(
      BuildUntuned(ModelOf(kEmbedding, {1, int64_t{1} << 37}), {.path = folder_ / "old.so"}),
      FailsWith("narrow the ranges"));
  EXPECT_THAT(CheckBuildOptions({.path = folder_ / "m.dll"}), FailsWith(".so or .a"));
  EXPECT_THAT(CheckBuildOptions({.path = folder_ / "no/m.so"}), FailsWith("no folder"));
  EXPECT_THAT(CheckBuildOptions({.path = folder_ / "m.so", .name = "a-b"}), FailsWith("letters"));

  std::vector<std::string> files;
  for (const auto& entry : std::filesystem::directory_iterator(folder_.path())) {
    files.push_back(folder_.Read(entry.path().filename()));
  }
  EXPECT_THAT(files, UnorderedElementsAre("int mine;", "old"));
}

TEST_F(CompiledModel, OpenRefusesOtherFiles) {
  Build(ModelOf(kEmbedding));
  const std::string whole = folder_.Read("model0.so");
  EXPECT_THAT(Library::Open(folder_.Write("cut.so", whole.substr(0, whole.size() / 2))),
              FailsWith("cut short"));
  EXPECT_THAT(Library::Open(folder_.Write("text.so", "text")), FailsWith("not a shared library"));
  EXPECT_THAT(Library::Open(folder_ / "absent.so"), FailsWith("No such file"));
  const bool x86 = HostTarget().architecture == Architecture::kX86;
  ASSERT_OK(BuildUntuned(ModelOf(kEmbedding), {.path = folder_ / "foreign.so"},
                         ValueOf(ParseTarget(x86 ? "aarch64" : "x86-64-v3"))));
  EXPECT_THAT(Library::Open(folder_ / "foreign.so"), FailsWith("another architecture"));
}

}  // namespace
}  // namespace whet
