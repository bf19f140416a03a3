#include "measure/worker.h"

#include <unistd.h>

#include <deque>
#include <filesystem>
#include <set>
#include <thread>

#include "absl/synchronization/mutex.h"
#include "compiler/backends/backends.h"
#include "measure/core_claims.h"
#include "proto/rpc.h"
#include "proto/whet.grpc.pb.h"
#include "tests/measure/faulty_child.h"
#include "tests/status_matchers.h"

namespace whet {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::MatchesRegex;
using ::testing::UnorderedElementsAreArray;

// Gives the answers that it is told to, in order, and after those no work.
class ScriptedDaemon : public v1::Work::Service {
 public:
  void Offer(const v1::Lease& lease) {
    v1::LeaseResponse response;
    *response.mutable_lease() = lease;
    Answer(response);
  }
  void Answer(const absl::StatusOr<v1::LeaseResponse>& answer) {
    const absl::MutexLock lock(&mutex_);
    answers_.push_back(answer);
  }
  void FailOneReport() { fail_report_ = true; }

  std::vector<v1::LeaseRequest> requests() {
    const absl::MutexLock lock(&mutex_);
    return requests_;
  }
  std::vector<v1::Results> reports() {
    const absl::MutexLock lock(&mutex_);
    return reports_;
  }
  std::string authorization() {
    const absl::MutexLock lock(&mutex_);
    return authorization_;
  }
  int renewals() const { return renewals_; }

  grpc::Status TakeLease(grpc::ServerContext* context, const v1::LeaseRequest* request,
                         v1::LeaseResponse* response) override {
    const absl::MutexLock lock(&mutex_);
    requests_.push_back(*request);
    for (const auto& [name, value] : context->client_metadata()) {
      if (name == "authorization") authorization_.assign(value.data(), value.size());
    }
    if (answers_.empty()) return grpc::Status::OK;
    const absl::StatusOr<v1::LeaseResponse> answer = answers_.front();
    answers_.pop_front();
    if (answer.ok()) *response = *answer;
    return ToGrpc(answer.status());
  }

  grpc::Status RenewLease(grpc::ServerContext* /*context*/, const v1::RenewRequest* /*request*/,
                          v1::RenewResponse* response) override {
    ++renewals_;
    response->set_wanted(true);
    return grpc::Status::OK;
  }

  grpc::Status ReportResults(grpc::ServerContext* /*context*/, const v1::Results* results,
                             v1::ResultsResponse* /*response*/) override {
    if (fail_report_.exchange(false)) return {grpc::StatusCode::UNAVAILABLE, "not now"};
    const absl::MutexLock lock(&mutex_);
    reports_.push_back(*results);
    return grpc::Status::OK;
  }

 private:
  absl::Mutex mutex_;
  std::deque<absl::StatusOr<v1::LeaseResponse>> answers_ ABSL_GUARDED_BY(mutex_);
  std::vector<v1::LeaseRequest> requests_ ABSL_GUARDED_BY(mutex_);
  std::vector<v1::Results> reports_ ABSL_GUARDED_BY(mutex_);
  std::string authorization_ ABSL_GUARDED_BY(mutex_);
  std::atomic<bool> fail_report_ = false;
  std::atomic<int> renewals_ = 0;
};

void WaitUntil(const std::function<bool()>& condition) {
  while (!condition()) usleep(2000);
}

class WorkerTest : public ::testing::Test {
 protected:
  void Start() {
    worker =
        std::jthread([this](const std::stop_token& stop) { EXPECT_OK(RunWorker(options, stop)); });
  }

  v1::Results FirstReport() {
    WaitUntil([&] { return !daemon.reports().empty(); });
    return daemon.reports().front();
  }

  // Starts the worker on a lease that lasts until the returned file is removed.
  std::string StartOnALongLease() {
    std::string path = NewScratchPath();
    daemon.Offer(LeaseOf({"makes and outlasts " + path}));
    Start();
    WaitUntil([&] { return std::filesystem::exists(path); });
    return path;
  }

  ScriptedDaemon daemon;
  Listener listener = ValueOf(Listen(Cat("unix:", NewScratchPath()), {&daemon}));
  WorkerOptions options = {
      .server = listener.address, .embedded = true, .first_contact = absl::Minutes(1)};
  std::jthread worker;
};

TEST_F(WorkerTest, ReportsThroughAnOutageAndWorksForTheNextDaemon) {
  daemon.FailOneReport();
  daemon.Offer(LeaseOf({"default"}));
  Start();
  EXPECT_THAT(Outcomes(FirstReport()), ElementsAre(v1::Measurement::OK, v1::Measurement::OK));

  listener.server->Shutdown();
  listener.server.reset();
  ScriptedDaemon second;
  second.Offer(LeaseOf({}));
  const Listener again = ValueOf(Listen(options.server, {&second}));
  WaitUntil([&] { return !second.reports().empty(); });
  EXPECT_THAT(Outcomes(second.reports().front()), ElementsAre(v1::Measurement::OK));
  worker = {};
}

TEST_F(WorkerTest, SendsItsTokenToTheDaemonAndNotToItsChild) {
  options.credentials.token = "whet_secret";
  daemon.Offer(LeaseOf({"looks for the token"}));
  Start();
  EXPECT_EQ(FirstReport().candidates(0).message(), "no token");
  EXPECT_EQ(daemon.authorization(), "Bearer whet_secret");
}

TEST_F(WorkerTest, SaysWhichLibrariesItHas) {
  std::vector<std::pair<std::string, std::string>> installed;
  for (const std::string_view backend : LibraryBackends()) {
    const absl::StatusOr<std::string> version = InstalledLibrary(backend);
    if (!version.ok()) continue;
    options.libraries.emplace_back(backend);
    installed.emplace_back(backend, *version);
  }
  Start();
  WaitUntil([&] { return !daemon.requests().empty(); });
  const v1::Worker described = daemon.requests().front().worker();
  const std::vector<std::pair<std::string, std::string>> said(described.libraries().begin(),
                                                              described.libraries().end());
  EXPECT_THAT(said, UnorderedElementsAreArray(installed));
}

TEST_F(WorkerTest, TheOnlyWorkerSaysWhatToInstallRatherThanLeaveItsJobWaiting) {
  setenv("WHET_DNNL_LIBRARY", NewScratchPath().c_str(), 1);
  options.libraries = {"dnnl"};
  const absl::Status status = RunWorker(options, {});
  unsetenv("WHET_DNNL_LIBRARY");
  EXPECT_THAT(status, FailsWith("cannot use the backend dnnl"));
  EXPECT_THAT(status, FailsWith("libdnnl"));
}

TEST_F(WorkerTest, AsksForNoWorkIfItsSelfTestFails) {
  setenv(kBrokenCompilerVariable, "1", 1);
  const absl::Status status = RunWorker(options, {});
  unsetenv(kBrokenCompilerVariable);
  EXPECT_THAT(status, FailsWith("self-test has failed: BUILD_ERROR: the compiler is broken"));
  EXPECT_THAT(daemon.requests(), IsEmpty());
}

TEST_F(WorkerTest, LeavesRatherThanBlameSchedulesOnceItsMachineIsBroken) {
  const std::string first = NewScratchPath();
  daemon.Offer(LeaseOf({"makes and outlasts " + first}));
  daemon.Offer(LeaseOf({"killed once " + NewScratchFile()}));
  absl::Status status;
  worker = std::jthread([&](const std::stop_token& stop) { status = RunWorker(options, stop); });
  WaitUntil([&] { return std::filesystem::exists(first); });
  setenv(kBrokenCompilerVariable, "1", 1);  // For the child that replaces the killed one.
  std::filesystem::remove(first);
  WaitUntil([&] { return daemon.reports().size() > 1 || daemon.requests().back().wait_ms() < 0; });
  const size_t reports = daemon.reports().size();
  if (reports > 1) worker.request_stop();
  worker.join();
  unsetenv(kBrokenCompilerVariable);
  EXPECT_EQ(reports, 1);
  EXPECT_THAT(status, FailsWith("self-test has failed: BUILD_ERROR: the compiler is broken"));
}

TEST_F(WorkerTest, ReportsAnIncumbentThatFailsOnASoundMachine) {
  v1::Lease lease = LeaseOf({});
  lease.set_incumbent("aborts the compiler");
  daemon.Offer(lease);
  Start();
  EXPECT_THAT(Outcomes(FirstReport()), ElementsAre(v1::Measurement::BUILD_ERROR));
}

TEST_F(WorkerTest, HasANameOfItsOwnWhereHostAndProcessIdAreAlike) {
  std::set<std::string> names;
  for (int i = 0; i < 2; ++i) {
    daemon.Answer(absl::UnauthenticatedError("no such token"));
    EXPECT_THAT(RunWorker(options, {}), FailsWith("no such token"));
    names.insert(daemon.requests().back().worker().name());
  }
  const auto tagged = MatchesRegex(Cat(".*:", getpid(), "/[0-9a-f]{6}"));
  EXPECT_THAT(names, ElementsAre(tagged, tagged));
}

TEST_F(WorkerTest, CalibratesAgainWhileItIsSetAside) {
  v1::LeaseResponse aside;
  aside.set_set_aside("throttled");
  daemon.Answer(aside);
  daemon.Offer(LeaseOf({}));
  Start();
  FirstReport();
  EXPECT_GT(daemon.requests()[0].calibration_us(), 0);
  EXPECT_GT(daemon.requests()[1].calibration_us(), 0);
}

TEST_F(WorkerTest, OutlastsTheDaemonsTroubleButNotItsRefusal) {
  for (const absl::Status& refusal : {absl::UnauthenticatedError("no such token"),
                                      absl::FailedPreconditionError("another version")}) {
    daemon.Answer(absl::ResourceExhaustedError("too many workers"));
    daemon.Answer(refusal);
    EXPECT_THAT(RunWorker(options, {}), FailsWith(Cat(refusal.message())));
  }
}

TEST_F(WorkerTest, DrainsAndSaysGoodbye) {
  options.drain = absl::Minutes(10);
  const std::string lease = StartOnALongLease();
  worker.request_stop();
  std::filesystem::remove(lease);
  worker.join();
  ASSERT_EQ(daemon.reports().size(), 1);
  EXPECT_THAT(Outcomes(daemon.reports()[0]), ElementsAre(v1::Measurement::OK, v1::Measurement::OK));
  EXPECT_LT(daemon.requests().back().wait_ms(), 0);
}

TEST_F(WorkerTest, DropsABatchThatOutlastsTheDrain) {
  options.drain = absl::Milliseconds(10);
  StartOnALongLease();
  worker = {};
  EXPECT_THAT(daemon.reports(), IsEmpty());
  EXPECT_LT(daemon.requests().back().wait_ms(), 0);
}

TEST_F(WorkerTest, WaitsItsTurnForCoresThatAnotherOwnsAndKeepsItsLease) {
  const auto owner =
      ValueOf(CoreClaims::Join({.name = "owner", .cores = AllowedCores(), .own = true}));
  owner->Queue(AllowedCores());
  v1::Lease lease = LeaseOf({});
  lease.set_expiry_ms(1);
  daemon.Offer(lease);
  Start();
  WaitUntil([&] {
    owner->Heartbeat();
    return daemon.renewals() >= 3;
  });
  EXPECT_THAT(daemon.reports(), IsEmpty());
  owner->Release();
  EXPECT_THAT(Outcomes(FirstReport()), ElementsAre(v1::Measurement::OK));
}

TEST_F(WorkerTest, SaysWhenItsCoresAreTakenOrDoNotExist) {
  const auto owner =
      ValueOf(CoreClaims::Join({.name = "a:1", .cores = AllowedCores(), .own = true}));
  EXPECT_THAT(RunWorker({.server = options.server}, {}), FailsWith("taken by the worker a:1"));
  options.cores = {AllowedCores().back() + 1};
  EXPECT_THAT(RunWorker(options, {}), FailsWith("is not available"));
}

TEST_F(WorkerTest, SaysWhenThereIsNoDaemon) {
  options.server = Cat("unix:", NewScratchPath());
  options.first_contact = absl::Milliseconds(100);
  EXPECT_THAT(RunWorker(options, {}), FailsWith(options.server));
}

}  // namespace
}  // namespace whet
