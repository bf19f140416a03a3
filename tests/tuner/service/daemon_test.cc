#include "tuner/service/daemon.h"

#include <filesystem>
#include <thread>

#include "absl/time/clock.h"
#include "client/client.h"
#include "database/reader.h"
#include "proto/rpc.h"
#include "proto/whet.grpc.pb.h"
#include "tests/status_matchers.h"
#include "tests/temporary_folder.h"
#include "tests/tuner/fake_worker.h"
#include "tuner/jobs/parsed_job.h"
#include "tuner/service/access/call_quotas.h"

namespace whet {
namespace {

auto Call() { return CallWithin(absl::Minutes(1)); }

v1::LookupRequest SimilarToDense() { return ValueOf(ParseJob(MakeJob(kDense, 1))).request; }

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

  const v1::LookupRequest request = SimilarToDense();
  const v1::LookupResponse served =
      ValueOf(ValueOf(RecordClient::Connect(address))->Lookup(request));
  EXPECT_GT(served.records_size(), 0);
  daemon_.reset();
  EXPECT_EQ(ValueOf(ValueOf(RecordClient::OpenFile(path_))->Lookup(request)).DebugString(),
            served.DebugString());
}

TEST_F(DaemonTest, AStrandedJobAgesOnDiskWhileNobodyCalls) {
  daemon_.reset();
  daemon_ = ValueOf(Daemon::Start(
      {.database = path_, .address = "127.0.0.1:0", .stranded_expiry = absl::Seconds(10)}));
  v1::Job job;
  const auto jobs = v1::Jobs::NewStub(Dial(daemon_->address()));
  ASSERT_TRUE(jobs->SubmitJob(Call().get(), MakeJob(kDense, 1), &job).ok());
  DatabaseReader reader = ValueOf(DatabaseReader::Open(path_));
  for (int tries = 0; tries < 600 && job.stranded_ms() < 500; ++tries) {
    absl::SleepFor(absl::Milliseconds(100));
    job = ValueOf(reader.FindJob(job.id()));
  }
  EXPECT_GE(job.stranded_ms(), 500);
}

TEST_F(DaemonTest, ASecondDaemonOnTheSameFileOrPortIsRefused) {
  EXPECT_THAT(Daemon::Start({.database = path_, .address = "127.0.0.1:0"}),
              FailsWith(Cat("already served, at ", daemon_->address())));
  const std::string port = daemon_->address().substr(daemon_->address().rfind(':'));
  for (const char* host : {"127.0.0.1", "localhost"}) {
    EXPECT_THAT(Daemon::Start({.database = folder_ / "other.db", .address = Cat(host, port)}),
                FailsWith("cannot listen"));
    EXPECT_THAT(Daemon::Start({.database = folder_ / "other.db",
                               .address = "127.0.0.1:0",
                               .http_address = Cat(host, port)}),
                FailsWith("cannot listen"));
  }
  EXPECT_FALSE(std::filesystem::exists(folder_ / "other.db"));
}

TEST_F(DaemonTest, ASecondDaemonDoesNotTakeASocketAway) {
  const std::string address = Cat("unix:", folder_ / "socket");
  const auto first = ValueOf(Daemon::Start({.database = folder_ / "a.db", .address = address}));
  EXPECT_THAT(Daemon::Start({.database = folder_ / "b.db", .address = address}),
              FailsWith("cannot listen"));
  EXPECT_OK(ValueOf(RecordClient::Connect(address))->Lookup(SimilarToDense()));
}

TEST_F(DaemonTest, HundredsOfWorkersWaitAtOnceAndStatusStillAnswers) {
  constexpr int kWorkers = 300;
  const std::string address = daemon_->address();
  std::vector<std::jthread> workers;
  for (int i = 0; i < kWorkers; ++i) workers.emplace_back(WorkUntilRefused, address, Cat("w", i));
  const auto jobs = v1::Jobs::NewStub(Dial(address));
  v1::StatusResponse status;
  const absl::Time give_up = absl::Now() + absl::Minutes(1);
  while (status.workers_size() < kWorkers && absl::Now() < give_up) {
    absl::SleepFor(absl::Milliseconds(20));
    EXPECT_OK(FromGrpc(jobs->GetStatus(Call().get(), {}, &status), address));
  }
  EXPECT_EQ(status.workers_size(), kWorkers);
  daemon_.reset();
}

TEST_F(DaemonTest, WatchersHaveALimitThatLeavesRoomForWorkers) {
  const auto channel = Dial(daemon_->address());
  const auto jobs = v1::Jobs::NewStub(channel);
  v1::Job job;
  ASSERT_TRUE(jobs->SubmitJob(Call().get(), MakeJob(kDense, 1), &job).ok());
  v1::JobId id;
  id.set_id(job.id());
  std::vector<std::unique_ptr<grpc::ClientContext>> contexts;
  std::vector<std::unique_ptr<grpc::ClientReader<v1::Job>>> streams;
  for (int i = 0; i <= kMostWatches; ++i) {
    streams.push_back(jobs->WatchJob(contexts.emplace_back(Call()).get(), id));
    ASSERT_EQ(streams.back()->Read(&job), i < kMostWatches);
  }
  EXPECT_EQ(streams.back()->Finish().error_code(), grpc::StatusCode::RESOURCE_EXHAUSTED);
  v1::LeaseRequest request;
  *request.mutable_worker() = FakeWorker().description();
  v1::LeaseResponse response;
  EXPECT_TRUE(v1::Work::NewStub(channel)->TakeLease(Call().get(), request, &response).ok());
  EXPECT_TRUE(response.has_lease());
}

TEST_F(DaemonTest, DrainingWaitsForTheResultsOfALeaseAndGrantsNoOther) {
  const std::string address = daemon_->address();
  const auto jobs = v1::Jobs::NewStub(Dial(address));
  const auto work = v1::Work::NewStub(Dial(address));
  v1::Job job;
  ASSERT_TRUE(jobs->SubmitJob(Call().get(), MakeJob(kDense, 40), &job).ok());
  FakeWorker worker;
  v1::LeaseRequest request;
  *request.mutable_worker() = worker.description();
  v1::LeaseResponse response;
  ASSERT_TRUE(work->TakeLease(Call().get(), request, &response).ok());
  ASSERT_TRUE(response.has_lease());

  std::jthread stopper([&] {
    daemon_->Drain(absl::Minutes(1));
    daemon_.reset();
  });
  request.mutable_worker()->set_name("another");
  request.mutable_worker()->set_machine("aarch64");
  request.set_wait_ms(30'000);
  v1::LeaseResponse none;
  EXPECT_EQ(work->TakeLease(Call().get(), request, &none).error_code(),
            grpc::StatusCode::UNAVAILABLE);
  v1::ResultsResponse stored;
  EXPECT_TRUE(work->ReportResults(Call().get(), worker.Measure(response.lease()), &stored).ok());
  EXPECT_TRUE(stored.accepted());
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
