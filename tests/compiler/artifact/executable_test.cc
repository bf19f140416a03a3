#include "compiler/artifact/executable.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>

#include "compiler/artifact/library.h"
#include "tests/compiler/artifact/build_library.h"
#include "tests/compiler/artifact/test_models.h"
#include "tests/temporary_folder.h"

namespace whet {
namespace {

class LoadedExecutable : public testing::Test {
 protected:
  static Executable Compile(const Model& model, const ExecutableOptions& options = {}) {
    const Target target = HostTarget(2);
    const Partition partition = ValueOf(PartitionGraph(model.program, model.dimensions));
    const Plan plan = MakePlan(partition, model.dimensions, target, {});
    return ValueOf(CompileExecutable(model, partition, plan, target, options));
  }

  Library Load(const Executable& executable) {
    const Array& packed = packed_.emplace_back(Type::kU8, std::vector{executable.packing.bytes()});
    EXPECT_OK(executable.packing.Bake(executable.weights, [&](int64_t offset, const Array& value) {
      std::copy_n(value.data(), value.byte_size(), packed.data() + offset);
    }));
    return ValueOf(Library::Load(executable, packed.data()));
  }

  static bool SameBytes(const Array& a, const Array& b) {
    return a.byte_size() == b.byte_size() && std::memcmp(a.data(), b.data(), a.byte_size()) == 0;
  }

  Library Write(const Executable& executable) {
    ValueOf(WriteLibrary({executable}, folder_ / "model.so"));
    return ValueOf(Library::Open(folder_ / "model.so"));
  }

  TemporaryFolder folder_;
  std::vector<Array> packed_;
};

TEST_F(LoadedExecutable, GivesTheSameBitsAsItsFile) {
  const Executable executable = Compile(ModelOf(kTwoLayers));
  const Library loaded = Load(executable);
  const Library written = Write(executable);
  EXPECT_STREQ(loaded.descriptor().model_hash, written.descriptor().model_hash);
  Session first = ValueOf(Session::Start(loaded));
  Session second = ValueOf(Session::Start(written));
  for (const int rows : {40, 1, 7}) {
    const Array x = RandomArray({rows, 19}, rows);
    EXPECT_TRUE(SameBytes(ValueOf(first.Run({&x, 1}))[0], ValueOf(second.Run({&x, 1}))[0]));
  }
}

TEST_F(LoadedExecutable, PacksWeightsAsItsFileDoes) {
  const Model model = ModelOf(kTwoLayers);
  const Executable executable = Compile(model, {.runtime_weights = true});
  const Library loaded = ValueOf(Library::Load(executable));
  std::vector<Array> weights;
  for (const auto* weight : loaded.weights()) weights.push_back(model.weights.at(weight->name));
  const Array packed = ValueOf(loaded.Prepack(weights));
  EXPECT_TRUE(SameBytes(packed, ValueOf(Write(executable).Prepack(weights))));
  Session session = ValueOf(Session::Start(loaded, 0, packed));
  const Array x = RandomArray({5, 19}, 1);
  ExpectAsReference(model, {{"X", x}}, {{"M", 5}}, ValueOf(session.Run({&x, 1})));
}

TEST_F(LoadedExecutable, LivesBesideOthers) {
  const std::vector models = {ModelOf(kTwoLayers), ModelOf(kTwoLayers, {1, 9}, 7)};
  const std::vector libraries = {Load(Compile(models[0])), Load(Compile(models[1]))};
  std::vector<Session> sessions;
  for (const Library& library : libraries) sessions.push_back(ValueOf(Session::Start(library)));
  const Array x = RandomArray({5, 19}, 1);
  for (const int i : {0, 1, 0}) {
    ExpectAsReference(models[i], {{"X", x}}, {{"M", 5}}, ValueOf(sessions[i].Run({&x, 1})));
  }
}

TEST_F(LoadedExecutable, AndAFileRefuseEachOthersHandles) {
  const Executable executable = Compile(ModelOf(kEmbedding));
  const std::vector libraries = {Load(executable), Write(executable)};
  for (const int own : {0, 1}) {
    whet_model* model = nullptr;
    ASSERT_EQ(libraries[own].functions().model_create(nullptr, &model).code, WHET_OK);
    EXPECT_EQ(libraries[1 - own].functions().model_destroy(model).code, WHET_INVALID_ARGUMENT);
    EXPECT_EQ(libraries[own].functions().model_destroy(model).code, WHET_OK);
  }
}

TEST_F(LoadedExecutable, AHookMayChangeTensorsBetweenStepsOrEndTheRun) {
  const Executable executable = Compile(ModelOf(R"(
    input X: f32[4]
    output A[i]: f32[4] = X[i] + 1
    output B[i]: f32[4] = A[3 - i] + sum(k < 4, A[k])
  )"));
  const Routine& run = executable.run;
  ASSERT_EQ(run.calls.size(), 2);
  Session session = ValueOf(Session::Start(Load(executable)));
  const Array x(Type::kF32, {4});
  const Array b = ValueOf(session.Run({&x, 1}))[1];
  EXPECT_EQ(b.GetReal(0), 5);

  auto* a = reinterpret_cast<float*>(session.Locate(run.buffers[run.tensors.at("A")].address));
  EXPECT_OK(session.RunWithHook([&](size_t step) {
    if (step == 1) a[0] += 10;
    return absl::OkStatus();
  }));
  EXPECT_EQ(b.GetReal(0), 15);
  EXPECT_THAT(session.RunWithHook(
                  [](size_t step) { return step == 1 ? BadInput("enough") : absl::OkStatus(); }),
              FailsWith("enough"));
  EXPECT_EQ(b.GetReal(0), 15);
  EXPECT_OK(session.RunAgain());
  EXPECT_EQ(b.GetReal(0), 5);
}

TEST_F(LoadedExecutable, SaysWhatEachKernelWasCompiledFrom) {
  const Executable executable = Compile(ModelOf(kTwoLayers));
  ASSERT_FALSE(executable.run.kernels.empty());
  for (const Routine::Kernel& kernel : executable.run.kernels) {
    const Kernel again = ValueOf(CompileKernel(kernel.program, kernel.schedule, executable.target,
                                               kernel.symbol, kernel.row_strides));
    EXPECT_TRUE(again.object == kernel.code->kernel.object) << kernel.symbol;
  }
}

}  // namespace
}  // namespace whet
