#include <future>

#include "client/cli/command.h"
#include "client/cli/job_client.h"
#include "client/cli/output.h"
#include "client/cli/progress.h"
#include "client/cli/store.h"
#include "proto/rpc.h"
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
          command.OnRun([&] { return result; });
        });
    errors_ = testing::internal::GetCapturedStderr();
    return status;
  }

  std::string model_;
  std::vector<std::string> dims_;
  int64_t threads_ = 0;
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

TEST(JobClientTest, ASubmissionWhoseAnswerIsLostIsRepeatedWithoutMakingASecondJob) {
  struct Forgetful : v1::Jobs::Service {
    grpc::Status SubmitJob(grpc::ServerContext* /*context*/, const v1::JobSpec* spec,
                           v1::Job* job) override {
      job->set_id(spec->unless_queued() ? jobs.load() : ++jobs);
      return calls++ == 0 ? grpc::Status(grpc::StatusCode::UNAVAILABLE, "") : grpc::Status::OK;
    }
    std::atomic<int> calls = 0;
    std::atomic<int> jobs = 0;
  } daemon;
  const Listener listener = ValueOf(Listen("127.0.0.1:0", {&daemon}));
  EXPECT_EQ(ValueOf(JobClient(listener.address).Submit({})).id(), 1);
  EXPECT_EQ(daemon.calls, 2);
}

TEST(JobClientTest, ASubmissionThatNeverLeftJoinsNoOtherJob) {
  struct WithATwin : v1::Jobs::Service {
    grpc::Status SubmitJob(grpc::ServerContext* /*context*/, const v1::JobSpec* spec,
                           v1::Job* job) override {
      job->set_name(spec->unless_queued() ? "twin" : "new");
      return grpc::Status::OK;
    }
  } before, after;
  const TemporaryFolder folder;
  const std::string address = Cat("unix:", folder / "socket");
  std::optional<Listener> listener = ValueOf(Listen(address, {&before}));
  const JobClient client(address);
  listener.reset();
  // A first call may still be written to the connection that has just closed.
  EXPECT_FALSE(client.GetStatus().ok());
  auto job = std::async(std::launch::async, [&] { return client.Submit({}); });
  job.wait_for(std::chrono::milliseconds(200));
  listener = ValueOf(Listen(address, {&after}));
  EXPECT_EQ(ValueOf(job.get()).name(), "new");
}

TEST(JobClientTest, InsistsOnlyWhileADaemonThatWasThereIsOutOfReach) {
  v1::Jobs::Service daemon;
  const Listener listener = ValueOf(Listen("127.0.0.1:0", {&daemon}));
  int calls = 0;
  const auto call = [&] { return ++calls < 3 ? absl::UnavailableError("down") : BadInput("bad"); };
  EXPECT_THAT(JobClient(listener.address).Insist(call), FailsWith("bad"));

  calls = 0;
  const TemporaryFolder folder;
  EXPECT_THAT(JobClient(Cat("unix:", folder / "nobody")).Insist(call), FailsWith("down"));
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
