// Compiled models that call libraries.

#include <dlfcn.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <thread>

#include "compiler/artifact/library.h"
#include "compiler/backends/backends.h"
#include "compiler/runtime/cpu.h"
#include "tests/compiler/artifact/build_library.h"
#include "tests/compiler/artifact/test_models.h"
#include "tests/temporary_folder.h"

namespace whet {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

// Large enough to be shared among threads. Its last step is left to generated code.
constexpr const char* kSelfAttention = R"(
  input X: f32[M, 67]
  const W: f32[131, 67]
  const B: f32[131]
  output H[m, n]: f32[M, 131] = sum(k < 67, X[m, k] * W[n, k]) + B[n]
  output S[i, j]: f32[M, M] = sum(n < 131, H[i, n] * H[j, n]) * 0.01
  output Y[i]: f32[M] = sum(j < M, abs(S[i, j]))
)";

// Sets a variable of the environment for as long as it lives.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::string& value) : name_(name) {
    if (const char* before = std::getenv(name)) before_ = before;
    setenv(name, value.c_str(), 1);
  }
  ~ScopedVariable() { before_ ? setenv(name_, before_->c_str(), 1) : unsetenv(name_); }

 private:
  const char* name_;
  std::optional<std::string> before_;
};

// The processor time of each of this process's threads, in nanoseconds.
std::map<std::string, int64_t> ThreadTimes() {
  std::map<std::string, int64_t> times;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    // The kernel's clock of a thread, by its id.
    const clockid_t clock = ~std::stoi(task.path().filename()) * 8 + 6;
    timespec time{};
    clock_gettime(clock, &time);
    times[task.path().filename()] = time.tv_sec * 1'000'000'000 + time.tv_nsec;
  }
  return times;
}

bool OtherThreadsSleep() {
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string status;
    std::getline(std::ifstream(task.path() / "stat"), status);
    const bool sleeps = status.find(") S ") != std::string::npos;
    if (!sleeps && task.path().filename() != Cat(gettid())) return false;
  }
  return true;
}

class ModelWithLibrary : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    const absl::Status status = InstalledLibrary(GetParam()).status();
    if (!status.ok()) GTEST_SKIP() << status;
  }

  // With the last pattern that matches, wherever one does.
  std::string Build(const Model& model, const std::string& file, bool runtime_weights = false) {
    const Target target = HostTarget(2);
    const Partition partition = ValueOf(PartitionGraph(model.program, model.dimensions));
    Plan plan = MakePlan(partition, model.dimensions, target, {});
    int calls = 0;
    for (size_t w = 0; w < plan.workloads.size(); ++w) {
      const auto schedules = LibrarySchedules(partition.workloads[w].program, GetParam());
      if (schedules.empty()) continue;
      plan.workloads[w].variants = {{schedules.back()}};
      ++calls;
    }
    EXPECT_EQ(calls, 2);
    const std::string path = folder_ / file;
    ValueOf(BuildLibrary(model, partition, plan, target,
                         {.path = path, .runtime_weights = runtime_weights}));
    return path;
  }

  static void ExpectRightAt(int64_t rows, const Model& model, Session& session) {
    const Array x = RandomArray({rows, 67}, static_cast<int>(rows));
    ExpectAsReference(model, {{"X", x}}, {{"M", rows}}, ValueOf(session.Run({&x, 1})));
  }

  const char* Variable() const {
    return GetParam() == "dnnl" ? "WHET_DNNL_LIBRARY" : "WHET_BLAS_LIBRARY";
  }

  TemporaryFolder folder_;
  Model model_ = ModelOf(kSelfAttention, {0, 200});
};

INSTANTIATE_TEST_SUITE_P(, ModelWithLibrary, testing::Values("dnnl", "blas"),
                         [](const auto& test) { return test.param; });

TEST_P(ModelWithLibrary, IsRightAtMoreSizesThanAContextRemembers) {
  Session session = ValueOf(Session::Start(ValueOf(Library::Open(Build(model_, "a.so")))));
  for (int rows = 0; rows < 70; ++rows) ExpectRightAt(rows, model_, session);
  for (const int rows : {200, 1, 69, 128, 0, 200}) ExpectRightAt(rows, model_, session);
  EXPECT_EQ(ValueOf(session.DescribeStep(0)).backend, GetParam());
  EXPECT_STREQ(ValueOf(session.DescribeStep(1)).implementation, "matmul");
  EXPECT_STREQ(ValueOf(session.DescribeStep(2)).backend, "llvm");
  EXPECT_THAT(session.DescribeStep(3), FailsWith("no step 3"));
}

TEST_P(ModelWithLibrary, TakesOtherWeightsThroughPrepack) {
  const Library library = ValueOf(Library::Open(Build(model_, "a.so", /*runtime_weights=*/true)));
  for (const int seed : {10, 20}) {
    const Model tuned = ModelOf(kSelfAttention, {0, 200}, seed);
    std::vector<Array> weights;
    for (const auto* weight : library.weights()) weights.push_back(tuned.weights.at(weight->name));
    Session session = ValueOf(Session::Start(library, 0, ValueOf(library.Prepack(weights))));
    ExpectRightAt(33, tuned, session);
  }
}

TEST_P(ModelWithLibrary, RunsInSeveralContextsAtOnce) {
  const Library library = ValueOf(Library::Open(Build(model_, "a.so")));
  const Library::Functions& c = library.functions();
  whet_model* shared = nullptr;
  ASSERT_EQ(c.model_create(nullptr, &shared).code, WHET_OK);
  const auto call = [&](int first) {
    whet_context* context = nullptr;
    ASSERT_EQ(c.context_create(shared, &context).code, WHET_OK);
    for (int rows = first; rows < first + 6; ++rows) {
      const Array x = RandomArray({rows, 67}, rows);
      const std::vector<Array> y = {
          {Type::kF32, {rows, 131}}, {Type::kF32, {rows, rows}}, {Type::kF32, {rows}}};
      const whet_tensor input = ToTensor(x);
      std::array outputs = {ToTensor(y[0]), ToTensor(y[1]), ToTensor(y[2])};
      for (int i = 0; i < 30; ++i)
        ASSERT_EQ(c.run(context, &input, 1, outputs.data(), 3).code, WHET_OK);
      ExpectAsReference(model_, {{"X", x}}, {{"M", rows}}, y);
    }
    c.context_destroy(context);
  };
  {
    std::vector<std::jthread> callers;
    for (const int first : {1, 30, 30, 90}) callers.emplace_back(call, first);
  }
  EXPECT_EQ(c.model_destroy(shared).code, WHET_OK);
}

TEST_P(ModelWithLibrary, ComputesOnTheModelsThreadsAlone) {
  const Library library = ValueOf(Library::Open(Build(model_, "a.so")));
  const Array x = RandomArray({200, 67}, 1);
  // OpenBLAS starts threads when it is loaded, which spin for a while.
  while (!OtherThreadsSleep()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  std::map<std::string, int64_t> before = ThreadTimes();
  before.erase(Cat(gettid()));

  Session session = ValueOf(Session::Start(library, 2));
  ASSERT_OK(session.Run({&x, 1}));
  for (int i = 0; i < 50; ++i) ASSERT_OK(session.RunAgain());
  const std::map<std::string, int64_t> after = ThreadTimes();
  EXPECT_EQ(after.size(), before.size() + std::min(2, WhetUsableCpus()));
  for (const auto& [thread, time] : before) EXPECT_EQ(after.at(thread), time);
}

TEST_P(ModelWithLibrary, LeavesTheProgramsNumberOfThreadsAsItWas) {
  struct Setting {
    const char* file;
    const char* set;
    const char* get;
  };
  const std::map<std::string, Setting> settings = {
      {"oneDNN", {"libgomp.so.1", "omp_set_num_threads", "omp_get_max_threads"}},
      {"OpenBLAS", {"libopenblas.so.0", "openblas_set_num_threads", "openblas_get_num_threads"}},
      {"MKL", {"libmkl_rt.so.3", "MKL_Set_Num_Threads", "MKL_Get_Max_Threads"}}};
  const std::string version = ValueOf(InstalledLibrary(GetParam()));
  const Setting& setting = settings.at(version.substr(0, version.find(' ')));
  void* loaded = dlopen(setting.file, RTLD_NOW | RTLD_NOLOAD);
  if (loaded == nullptr) GTEST_SKIP() << "this " << version << " does not use " << setting.file;
  const auto set = reinterpret_cast<void (*)(int)>(dlsym(loaded, setting.set));
  const auto get = reinterpret_cast<int (*)()>(dlsym(loaded, setting.get));
  set(2);
  const int threads = get();
  Session session = ValueOf(Session::Start(ValueOf(Library::Open(Build(model_, "a.so")))));
  ExpectRightAt(150, model_, session);
  EXPECT_EQ(get(), threads);
}

TEST_P(ModelWithLibrary, SaysWhatToInstallIfTheLibraryIsMissing) {
  const std::string plain = folder_ / "plain.so";
  for (const char* file : {"/nowhere/libnothing.so", "libm.so.6"}) {
    const ScopedVariable variable(Variable(), file);
    const auto advises = AllOf(FailsWith(GetParam() == "dnnl" ? "libdnnl-dev" : "libopenblas-dev"),
                               FailsWith(Variable()));
    EXPECT_THAT(InstalledLibrary(GetParam()), advises);
    const Library library = ValueOf(Library::Open(Build(model_, "a.so")));
    EXPECT_THAT(Session::Start(library), advises);

    ASSERT_OK(BuildUntuned(model_, {.path = plain}));
    Session session = ValueOf(Session::Start(ValueOf(Library::Open(plain))));
    ExpectRightAt(5, model_, session);
  }
  std::ifstream file(plain);
  EXPECT_THAT(std::string(std::istreambuf_iterator<char>(file), {}), Not(HasSubstr("dlopen")));
}

TEST_P(ModelWithLibrary, LinksStaticallyBesideAnother) {
  Build(model_, "one.a");
  Build(model_, "two.a");
  std::ofstream(folder_ / "main.c") << R"(
    #include <string.h>
    #include "one.h"
    #include "two.h"
    #define RUN(name, y)                                                          \
      if (name##_model_create(NULL, &model).code || name##_context_create(model, &context).code) return 1; \
      for (int i = 0; i < 3; ++i) out[i] = (whet_tensor){sizeof *out, 0, y[i], sizeof y[i]};   \
      if (name##_run(context, &in, 1, out, 3).code) return 2
    int main(void) {
      static float x[67] = {1, 2, 3}, y[3][131], z[3][131];
      whet_tensor in = {sizeof in, WHET_F32, x, sizeof x, 2, {1, 67}}, out[3];
      whet_model* model;
      whet_context* context;
      RUN(one, y);
      RUN(two, z);
      return y[2][0] > 0 && memcmp(y, z, sizeof y) == 0 ? 0 : 3;
    })";
  const std::string command =
      Cat("cd '", folder_.path(), "' && ", WHET_CLANG, " main.c one.a two.a -lm -o main && ./main");
  EXPECT_EQ(std::system(command.c_str()), 0);  // NOLINT(cert-env33-c)
}

}  // namespace
}  // namespace whet
