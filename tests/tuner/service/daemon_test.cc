#include "tuner/service/daemon.h"

#include <thread>

#include "client/client.h"
#include "proto/rpc.h"
#include "proto/whet.grpc.pb.h"
#include "tests/status_matchers.h"
#include "tests/temporary_folder.h"
#include "tests/tuner/fake_worker.h"
#include "tuner/outline.h"

namespace whet {
namespace {

auto Call() { return CallWithin(absl::Minutes(1)); }

void WorkUntilRefused(const std::string& address, const std::string& name) {
  FakeWorker worker(name);
  const auto stub = v1::Work::NewStub(Dial(address));
  v1::LeaseRequest request;
  *request.mutable_worker() = worker.description();
  request.set_wait_ms(30'000);
  v1::LeaseResponse response;
  while (stub->TakeLease(Call().get(), request, &response).ok()) {
    v1::ResultsResponse ignored;
    if (!response.has_lease()) continue;
    stub->ReportResults(Call().get(), worker.Measure(response.lease()), &ignored);
  }
}

class DaemonTest : public testing::Test {
 protected:
  TemporaryFolder folder_;
  std::string path_ = folder_ / "records.db";
  std::unique_ptr<Daemon> daemon_ =
      ValueOf(Daemon::Start({.database = path_, .address = "127.0.0.1:0"}));
};

TEST_F(DaemonTest, TwoWorkersTuneAJobAndTheFileAnswersAsTheDaemonDoes) {
  const std::string address = daemon_->address();
  const std::jthread first(WorkUntilRefused, address, "first");
  const std::jthread second(WorkUntilRefused, address, "second");
  const auto jobs = v1::Jobs::NewStub(Dial(address));
  const v1::JobSpec spec = MakeJob(kDense, 40);
  v1::Job job;
  EXPECT_OK(FromGrpc(jobs->SubmitJob(Call().get(), spec, &job), address));
  v1::JobId id;
  id.set_id(job.id());
  const auto context = Call();
  const auto stream = jobs->WatchJob(context.get(), id);
  while (stream->Read(&job)) {
  }
  EXPECT_OK(FromGrpc(stream->Finish(), address));
  EXPECT_EQ(job.state(), v1::Job::DONE);
  EXPECT_EQ(job.trials(), 40);

  const v1::LookupRequest request = ValueOf(OutlineJob(spec)).SimilarRecords();
  const v1::LookupResponse served =
      ValueOf(ValueOf(RecordClient::Connect(address))->Lookup(request));
  EXPECT_GT(served.records_size(), 0);
  daemon_.reset();
  EXPECT_EQ(ValueOf(ValueOf(RecordClient::OpenFile(path_))->Lookup(request)).DebugString(),
            served.DebugString());
}

TEST_F(DaemonTest, ASecondDaemonOnTheSameFileOrPortIsRefused) {
  EXPECT_THAT(Daemon::Start({.database = path_, .address = "127.0.0.1:0"}),
              FailsWith(Cat("already served, at ", daemon_->address())));
  const std::string port = daemon_->address().substr(daemon_->address().rfind(':'));
  for (const char* host : {"127.0.0.1", "localhost"}) {
    EXPECT_THAT(Daemon::Start({.database = folder_ / "other.db", .address = Cat(host, port)}),
                FailsWith("cannot listen"));
  }
}

TEST_F(DaemonTest, AnUnreachableServerIsNamed) {
  const std::string address = Cat("unix:", folder_ / "nobody");
  EXPECT_THAT(ValueOf(RecordClient::Connect(address))->Lookup({}),
              FailsWith(Cat("cannot reach the server at ", address)));
}

// Nothing here is dialled.
TEST(AddressTest, OnlyLoopbackCountsAsLoopback) {
  for (const char* address : {"127.0.0.1:1", "127.9.9.9:0", "localhost:1", "[::1]:1", "unix:/s"}) {
    EXPECT_OK(CheckAddress(address));
    EXPECT_TRUE(IsLoopback(address)) << address;
  }
  for (const char* address : {"0.0.0.0:1", "[::]:1", "192.0.2.1:1", "127.0.0.1.invalid:1"}) {
    EXPECT_FALSE(IsLoopback(address)) << address;
  }
  for (const char* address :
       {"", "7461", ":7461", "host", "host:port", "host:70000", "http://a:1"}) {
    EXPECT_THAT(CheckAddress(address), FailsWith("HOST:PORT")) << address;
  }
}

}  // namespace
}  // namespace whet
