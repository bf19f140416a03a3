// These tests start real children: this program again, with a builder that makes faulty kernels for
// schedules such as "wrong".
#include "measure/worker.h"

#include <unistd.h>

#include <future>
#include <thread>

#include "absl/strings/str_replace.h"
#include "compiler/ir/text.h"
#include "measure/supervisor.h"
#include "proto/rpc.h"
#include "proto/whet.grpc.pb.h"
#include "tests/status_matchers.h"

namespace whet {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::SizeIs;
using Result = v1::Measurement;

constexpr char kLayer[] = R"(
  input X: f32[M, 67]
  const W: f32[19, 67]
  output Y[m, n]: f32[M, 19] = sum(k < 67, X[m, k] * W[n, k]))";

// Compiles something other than the workload, which takes the same arguments.
absl::StatusOr<BuiltKernel> BuildAltered(
    const Target& target,
    std::initializer_list<std::pair<absl::string_view, absl::string_view>> changes) {
  const Program program = ValueOf(ParseProgram(absl::StrReplaceAll(kLayer, changes)));
  const Space space(program, {{"M", 7}}, target);
  return BuildSchedule(program, space, target, space.Default().ToString());
}

absl::StatusOr<BuiltKernel> BuildWithFaults(const Program& workload, const Space& space,
                                            const Target& target, std::string_view schedule) {
  if (schedule == "default")
    return BuildSchedule(workload, space, target, space.Default().ToString());
  if (schedule == "skips a term") return BuildAltered(target, {{"k < 67", "k < 66"}});
  if (schedule == "skips a row") return BuildAltered(target, {{"[M, 19]", "[M - 1, 19]"}});
  if (schedule == "overruns") return BuildAltered(target, {{"[M, ", "[M + 1, "}});
  if (schedule == "slow") {
    return BuildAltered(target, {{"sum(k < 67, X[m, k] * W[n, k])",
                                  "sum(k < 67 * 256, X[m, k % 67] * W[n, k % 67]) / 256"}});
  }
  if (schedule == "hangs") {
    return BuildAltered(target,
                        {{"k < 67, X[m, k]", "j < 2000000000, k < 67, X[m, (j + k) % 67]"}});
  }
  WHET_CHECK(schedule != "aborts the compiler", "as planned");
  return BuildSchedule(workload, space, target, schedule);
}

v1::Lease LeaseOf(const std::vector<std::string>& candidates, int threads = 1) {
  v1::Lease lease;
  lease.set_id(42);
  lease.set_workload(kLayer);
  (*lease.mutable_sizes())["M"] = 7;
  lease.set_target(HostTarget(threads).ToString());
  lease.set_incumbent("default");
  lease.mutable_candidates()->Add(candidates.begin(), candidates.end());
  lease.set_expiry_ms(30000);
  return lease;
}

std::vector<Result::Outcome> Outcomes(const v1::Results& results) {
  std::vector<Result::Outcome> outcomes = {results.incumbent().outcome()};
  for (const Result& candidate : results.candidates()) outcomes.push_back(candidate.outcome());
  return outcomes;
}

class SupervisorTest : public ::testing::Test {
 protected:
  v1::Results Measure(const v1::Lease& lease) {
    return ValueOf(supervisor.Measure(lease, [] { return true; }));
  }

  Supervisor supervisor;
};

TEST_F(SupervisorTest, TimesRightKernelsBesideTheIncumbent) {
  const int threads = std::min<int>(2, AllowedCores().size());
  const Space space(ValueOf(ParseProgram(kLayer)), {{"M", 7}}, HostTarget(threads));
  Random random(1);
  for (const int64_t model_bytes : {0, 4 << 20, 2000 << 20}) {
    v1::Lease lease = LeaseOf({}, threads);
    for (int i = 0; i < 3; ++i) lease.add_candidates(space.Sample(random).ToString());
    lease.set_model_weight_bytes(model_bytes);
    lease.set_confirm(true);
    const v1::Results results = Measure(lease);
    ASSERT_EQ(Outcomes(results), std::vector(4, Result::OK)) << results.DebugString();
    EXPECT_EQ(results.lease(), 42);
    EXPECT_GT(results.calibration_us(), 0);
    for (const Result& candidate : results.candidates()) {
      EXPECT_TRUE(candidate.fully_checked());
      EXPECT_GE(candidate.samples_us_size(), 5);
      EXPECT_THAT(candidate.incumbent_samples_us(), SizeIs(candidate.samples_us_size()));
    }
  }
  EXPECT_EQ(supervisor.children_started(), 1);
}

TEST_F(SupervisorTest, AFastButWrongKernelGetsNoTime) {
  const v1::Results results = Measure(LeaseOf({"skips a term", "skips a row", "nonsense"}));
  ASSERT_THAT(Outcomes(results), ElementsAre(Result::OK, Result::WRONG_RESULT, Result::WRONG_RESULT,
                                             Result::BUILD_ERROR));
  // The incumbent has left right values in that row, which the poison must have covered.
  EXPECT_THAT(results.candidates(1).message(), HasSubstr("Y[6, 0] is -nan"));
  for (const Result& candidate : results.candidates())
    EXPECT_THAT(candidate.samples_us(), IsEmpty());
  EXPECT_EQ(supervisor.children_started(), 1);
}

TEST_F(SupervisorTest, EachDeathIsBlamedOnItsCandidateAndTheRestAreMeasured) {
  const v1::Results results =
      Measure(LeaseOf({"default", "hangs", "overruns", "slow", "aborts the compiler", "default"}));
  ASSERT_THAT(Outcomes(results), ElementsAre(Result::OK, Result::OK, Result::TIMEOUT, Result::CRASH,
                                             Result::OK, Result::BUILD_ERROR, Result::OK));
  EXPECT_THAT(results.candidates(2).message(), HasSubstr("Segmentation fault"));
  EXPECT_THAT(results.candidates(4).message(), HasSubstr("as planned"));
}

TEST_F(SupervisorTest, AFailedIncumbentSkipsTheCandidates) {
  v1::Lease lease = LeaseOf({"default"});
  lease.set_incumbent("overruns");
  EXPECT_THAT(Outcomes(Measure(lease)), ElementsAre(Result::CRASH, Result::SKIPPED));
  lease.set_incumbent("skips a term");
  EXPECT_THAT(Outcomes(Measure(lease)), ElementsAre(Result::WRONG_RESULT, Result::SKIPPED));
}

TEST_F(SupervisorTest, RefusesLeasesThatItCannotTrust) {
  const auto error_after = [&](const std::function<void(v1::Lease&)>& spoil) {
    v1::Lease lease = LeaseOf({"default"});
    spoil(lease);
    return Measure(lease).error();
  };
  const auto with_workload = [&](const char* from, const char* to) {
    return error_after(
        [&](v1::Lease& lease) { lease.set_workload(absl::StrReplaceAll(kLayer, {{from, to}})); });
  };
  EXPECT_THAT(with_workload("output", "?"), HasSubstr("cannot measure"));
  EXPECT_THAT(with_workload("k < 67", "k < 68"), HasSubstr("cannot measure"));
  EXPECT_THAT(error_after([](v1::Lease& lease) { lease.clear_sizes(); }), HasSubstr("sizes"));
  EXPECT_THAT(error_after([](v1::Lease& lease) { (*lease.mutable_sizes())["M"] = -1; }),
              HasSubstr("M=-1"));
  EXPECT_THAT(error_after([](v1::Lease& lease) { (*lease.mutable_sizes())["M"] = INT32_MAX; }),
              HasSubstr("cannot measure"));
  EXPECT_THAT(error_after([](v1::Lease& lease) {
                const bool is_arm = HostTarget().architecture == Architecture::kArm;
                lease.set_target(is_arm ? "x86-64-v3" : "aarch64");
              }),
              HasSubstr("cannot run"));
  EXPECT_THAT(Measure(LeaseOf({}, AllowedCores().size() + 1)).error(), HasSubstr("cannot run"));
  EXPECT_THAT(Measure(LeaseOf(std::vector<std::string>(5000))).error(), HasSubstr("at most"));
  EXPECT_EQ(supervisor.children_started(), 1);
}

TEST_F(SupervisorTest, StartsOnNoCandidateWhenTimeIsUp) {
  v1::Lease lease = LeaseOf(std::vector<std::string>(1000, "slow"));
  lease.set_time_limit_ms(1);
  const v1::Results results = Measure(lease);
  EXPECT_EQ(results.incumbent().outcome(), Result::OK);
  EXPECT_EQ(Outcomes(results).back(), Result::SKIPPED);
}

TEST_F(SupervisorTest, GivesUpALeaseThatIsNoLongerWanted) {
  EXPECT_TRUE(
      absl::IsCancelled(supervisor.Measure(LeaseOf({"hangs"}), [] { return false; }).status()));
  EXPECT_THAT(Outcomes(Measure(LeaseOf({}))), ElementsAre(Result::OK));
}

TEST(Supervisor, ReplacesAChildThatHasGrown) {
  Supervisor supervisor(/*memory_limit_bytes=*/1);
  for (int i = 0; i < 2; ++i) EXPECT_OK(supervisor.Measure(LeaseOf({}), [] { return true; }));
  EXPECT_EQ(supervisor.children_started(), 2);
}

// Hands out one lease, and turns away the first report of it.
class OneLeaseDaemon : public v1::Work::Service {
 public:
  grpc::Status TakeLease(grpc::ServerContext* /*context*/, const v1::LeaseRequest* /*request*/,
                         v1::LeaseResponse* response) override {
    if (leases_++ == 0) {
      *response->mutable_lease() = LeaseOf({"default"});
    } else {
      usleep(10000);
    }
    return grpc::Status::OK;
  }

  grpc::Status ReportResults(grpc::ServerContext* /*context*/, const v1::Results* results,
                             v1::ResultsResponse* /*response*/) override {
    if (reports_++ == 0) return {grpc::StatusCode::UNAVAILABLE, "not now"};
    reported_.set_value(*results);
    return grpc::Status::OK;
  }

  v1::Results AwaitResults() { return reported_.get_future().get(); }

 private:
  std::atomic<int> leases_ = 0;
  std::atomic<int> reports_ = 0;
  std::promise<v1::Results> reported_;
};

TEST(Worker, ReportsThroughAnOutageAndWorksForTheNextDaemon) {
  auto first = std::make_unique<OneLeaseDaemon>();
  Listener listener = ValueOf(Listen("127.0.0.1:0", {first.get()}));
  const WorkerOptions options = {.server = listener.address, .cores = {AllowedCores().front()}};
  std::jthread worker([&](const std::stop_token& stop) { EXPECT_OK(RunWorker(options, stop)); });
  EXPECT_THAT(Outcomes(first->AwaitResults()), ElementsAre(Result::OK, Result::OK));

  listener.server->Shutdown();
  listener.server.reset();
  OneLeaseDaemon second;
  const Listener again = ValueOf(Listen(options.server, {&second}));
  EXPECT_THAT(Outcomes(second.AwaitResults()), ElementsAre(Result::OK, Result::OK));
  worker = {};
}

TEST(Worker, SaysWhenThereIsNoDaemonOrNoSuchCore) {
  const std::string address = Cat("unix:", ::testing::TempDir(), "whet-no-daemon-", getpid());
  EXPECT_THAT(RunWorker({.server = address, .first_contact = absl::Milliseconds(100)}, {}),
              FailsWith(address));
  EXPECT_THAT(RunWorker({.server = address, .cores = {AllowedCores().back() + 1}}, {}),
              FailsWith("is not available"));
}

}  // namespace
}  // namespace whet

int main(int argc, char** argv) {
  if (argc == 2 && argv[1] == whet::kMeasuringChildArgument) {
    return whet::ServeAsChild(whet::BuildWithFaults);
  }
  ::testing::InitGoogleMock(&argc, argv);
  return RUN_ALL_TESTS();
}
