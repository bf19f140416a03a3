#include "client/driver/job_client.h"

#include <future>

#include "proto/rpc.h"
#include "tests/status_matchers.h"
#include "tests/temporary_folder.h"

namespace whet {
namespace {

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
  EXPECT_EQ(ValueOf(JobClient({.server = listener.address}).Submit({})).id(), 1);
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
  const JobClient client({.server = address});
  listener.reset();
  // A first call may still be written to the connection that has just closed.
  EXPECT_FALSE(client.GetStatus().ok());
  auto job = std::async(std::launch::async, [&] { return client.Submit({}); });
  job.wait_for(std::chrono::milliseconds(200));
  listener = ValueOf(Listen(address, {&after}));
  EXPECT_EQ(ValueOf(job.get()).name(), "new");
}

TEST(JobClientTest, RetriesOnlyWhileADaemonThatWasThereIsOutOfReach) {
  v1::Jobs::Service daemon;
  const Listener listener = ValueOf(Listen("127.0.0.1:0", {&daemon}));
  int calls = 0;
  const auto call = [&] { return ++calls < 3 ? absl::UnavailableError("down") : BadInput("bad"); };
  EXPECT_THAT(JobClient({.server = listener.address}).Retry(call), FailsWith("bad"));

  calls = 0;
  const TemporaryFolder folder;
  EXPECT_THAT(JobClient({.server = Cat("unix:", folder / "nobody")}).Retry(call),
              FailsWith("down"));
}

}  // namespace
}  // namespace whet
