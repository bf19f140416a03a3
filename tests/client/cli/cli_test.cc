#include "client/cli/command.h"
#include "client/cli/flags.h"
#include "client/cli/output.h"
#include "client/cli/progress.h"
#include "tests/status_matchers.h"
#include "tests/temporary_folder.h"

namespace whet {
namespace {

class CommandLineTest : public testing::Test {
 protected:
  int Run(std::vector<std::string> words, const absl::Status& result = absl::OkStatus()) {
    words.insert(words.begin(), "whet");
    std::vector<char*> argv;
    argv.reserve(words.size());
    for (std::string& word : words) argv.push_back(word.data());
    testing::internal::CaptureStderr();
    const int status =
        RunCommandLine(static_cast<int>(argv.size()), argv.data(), [&](Command whet) {
          Command command = whet.Add("try", "", {});
          command.Argument("MODEL", model_, "");
          command.RepeatedOption("--dim", "", dims_, "");
          command.IntegerOption("--threads", threads_, 1, 8, "");
          AddStoreFlags(command, store_);
          command.OnRun([&] { return result; });
        });
    errors_ = testing::internal::GetCapturedStderr();
    return status;
  }

  std::string model_;
  std::vector<std::string> dims_;
  int64_t threads_ = 0;
  StoreFlags store_;
  std::string errors_;
};

TEST_F(CommandLineTest, ARepeatedOptionTakesOneValueEachTimeCommasAndAll) {
  EXPECT_EQ(Run({"try", "--dim", "a=1..9@2,3", "m.onnx", "--dim", "b=2", "--threads", "08"}), 0);
  EXPECT_EQ(model_, "m.onnx");
  EXPECT_THAT(dims_, testing::ElementsAre("a=1..9@2,3", "b=2"));
  EXPECT_EQ(threads_, 8);
}

TEST_F(CommandLineTest, BadUsageExitsWithTwo) {
  EXPECT_EQ(Run({}), 2);
  EXPECT_EQ(Run({"fly"}), 2);
  EXPECT_EQ(Run({"try"}), 2);
  EXPECT_EQ(Run({"try", "m", "--colour"}), 2);
  EXPECT_EQ(Run({"try", "m", "--threads", "0"}), 2);
  EXPECT_EQ(errors_,
            "whet: --threads takes a whole number from 1 to 8, not '0'\nSee `whet try --help`.\n");
}

TEST_F(CommandLineTest, TheKindOfFailureSetsTheExitStatus) {
  EXPECT_EQ(Run({"try", "m"}, absl::UnavailableError("down")), 1);
  EXPECT_EQ(errors_, "whet: down\n");
  EXPECT_EQ(Run({"try", "m"}, BadInput("bad")), 2);
  EXPECT_EQ(Run({"try", "m"}, MissingRecords("missing")), 3);
}

TEST_F(CommandLineTest, CredentialFlagsOverrideTheVariablesWithoutChangingThem) {
  const TemporaryFolder folder;
  setenv("WHET_CA", (folder / "missing.pem").c_str(), 1);
  setenv("WHET_TOKEN", "whet_variable", 1);
  store_ = {.server = Cat("unix:", folder / "socket")};
  EXPECT_THAT(ChooseStore(store_), FailsWith("missing.pem"));
  Run({"try", "m", "--ca", ""});
  EXPECT_EQ(ValueOf(ChooseStore(store_)).credentials.token, "whet_variable");
  Run({"try", "m", "--ca", "none", "--token-file", folder.Write("token", "whet_flag\n")});
  EXPECT_EQ(ValueOf(ChooseStore(store_)).credentials.token, "whet_flag");
  EXPECT_TRUE(ValueOf(ChooseStore(store_)).credentials.allow_clear_token);
  EXPECT_EQ(Environment("WHET_CA"), folder / "missing.pem");
  unsetenv("WHET_CA");
  unsetenv("WHET_TOKEN");
}

TEST(StoreTest, FlagsComeBeforeTheEnvironmentAndEmptyMeansUnset) {
  setenv("XDG_DATA_HOME", "/data", 1);
  setenv("WHET_DB", "", 1);
  setenv("WHET_SERVER", "", 1);
  EXPECT_EQ(ValueOf(ChooseStore({})).db, "/data/whet/records.db");
  setenv("WHET_SERVER", "localhost:1", 1);
  EXPECT_EQ(ValueOf(ChooseStore({})).server, "localhost:1");
  EXPECT_EQ(ValueOf(ChooseStore({.db = "a.db"})).server, "");
  setenv("WHET_DB", "b.db", 1);
  EXPECT_THAT(ChooseStore({}), FailsWith("both set"));
  EXPECT_EQ(ValueOf(ChooseStore({.server = "localhost:2"})).server, "localhost:2");
  unsetenv("WHET_SERVER");
  EXPECT_EQ(ValueOf(ChooseStore({})).db, "b.db");
  EXPECT_THAT(ChooseStore({.db = "a.db", .server = "localhost:2"}), FailsWith("not both"));
  unsetenv("WHET_DB");
}

TEST(ProgressTest, TimeLeftFollowsTheNearerLimit) {
  v1::Job job;
  job.set_state(v1::Job::RUNNING);
  job.set_time_limit_ms(120'000);
  job.set_elapsed_ms(30'000);
  job.set_trials(50);
  job.set_points(3);
  job.set_points_with_record(2);
  EXPECT_EQ(ProgressLine(job), "50 trials, 2 of 3 measured, 1:30 left");
  job.set_points_with_record(3);
  job.set_default_us(1500);
  job.set_best_us(750);
  job.set_trial_limit(100);
  EXPECT_EQ(ProgressLine(job), "50 trials, 1.50 ms -> 750 us (2.00x), 0:30 left");
}

TEST(OutputTest, QuotesOnlyWhatAShellWouldMisread) {
  EXPECT_EQ(ShellQuote("seq=1..512@16,128"), "seq=1..512@16,128");
  EXPECT_EQ(ShellQuote("n=2*m"), "'n=2*m'");
  EXPECT_EQ(ShellQuote("it's"), "'it'\\''s'");
}

}  // namespace
}  // namespace whet
