#include "client/driver/driver.h"

#include <filesystem>

#include "compiler/artifact/library.h"
#include "measure/worker.h"
#include "tests/status_matchers.h"
#include "tests/temporary_folder.h"

namespace whet {
namespace {

class DriverTest : public testing::Test {
 protected:
  void SetUp() override {
    testing::internal::CaptureStdout();
    testing::internal::CaptureStderr();
  }
  void TearDown() override {
    const std::string printed = testing::internal::GetCapturedStdout();
    EXPECT_EQ(printed + testing::internal::GetCapturedStderr(), "");
  }

  const TemporaryFolder folder_;
  const PlanOptions model_ = {
      .model_path = folder_.Write("rows.whet",
                                  "input X: f32[M, 67]\n"
                                  "output Y[m]: f32[M] = sum(k < 67, X[m, k])"),
      .model = {.dims = {"M=5"}}};
  const Store store_ = {.db = folder_ / "records.db"};
  const BuildOptions build_ = {.path = folder_ / "rows.so"};
};

TEST_F(DriverTest, CompilesAFileIntoALibraryThatRuns) {
  std::vector<std::string> notes;
  const Observer observer = {.on_note = [&](const std::string& note) { notes.push_back(note); }};
  EXPECT_OK(CompileModel(model_, store_, {.build = build_}, observer));
  EXPECT_THAT(notes, testing::ElementsAre(testing::HasSubstr("records.db does not exist")));

  Array input(Type::kF32, {5, 67});
  std::ranges::fill(input.elements<float>(), 2);
  Session session = ValueOf(Session::Start(ValueOf(Library::Open(build_.path))));
  EXPECT_EQ(ValueOf(session.Run(std::vector{input})).at(0).GetReal(4), 134);
}

TEST_F(DriverTest, RequireTunedWritesNothingUntilTheModelIsTuned) {
  const CompileOptions options = {.build = build_, .require_tuned = true};
  EXPECT_FALSE(ValueOf(CompileModel(model_, store_, options)).library.has_value());
  EXPECT_FALSE(std::filesystem::exists(build_.path));

  v1::Job last;
  const Observer observer = {.on_progress = [&](const v1::Job& job) { last = job; }};
  EXPECT_OK(TuneModel(ValueOf(PrepareModel(model_)), store_, {.trials = 2}, observer));
  EXPECT_EQ(last.state(), v1::Job::DONE);
  EXPECT_TRUE(ValueOf(CompileModel(model_, store_, options)).library.has_value());
}

TEST_F(DriverTest, TuningLocallyNeedsNoCredentials) {
  setenv("WHET_CA", (folder_ / "missing.pem").c_str(), 1);
  const Store store = {.db = store_.db, .sources = CredentialSourcesFromEnvironment()};
  EXPECT_OK(TuneModel(ValueOf(PrepareModel(model_)), store, {.trials = 1}));
  unsetenv("WHET_CA");
}

}  // namespace
}  // namespace whet

// A program that tunes locally is started again as its own measuring child.
int main(int argc, char** argv) {
  if (argc == 2 && argv[1] == whet::kMeasuringChildArgument) return whet::RunMeasuringChild();
  testing::InitGoogleMock(&argc, argv);
  return RUN_ALL_TESTS();
}
