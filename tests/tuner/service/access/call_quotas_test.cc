// What a busy reader may take from other callers.
#include "tuner/service/access/call_quotas.h"

#include <thread>

#include "database/database.h"
#include "proto/admin.grpc.pb.h"
#include "proto/health.grpc.pb.h"
#include "proto/whet.grpc.pb.h"
#include "tests/tuner/fake_worker.h"
#include "tests/tuner/service/guarded_daemon.h"
#include "tuner/service/access/gate.h"

namespace whet {
namespace {

using RoleQuotaTest = GuardedDaemonTest;

TEST_F(RoleQuotaTest, AReadTokenWithAllItsWatchesOpenLeavesOthersTheirs) {
  StartInClear();
  const auto reader = As("read");
  const auto health = grpc::health::v1::Health::NewStub(reader);
  std::vector<std::unique_ptr<grpc::ClientContext>> contexts;
  std::vector<std::unique_ptr<grpc::ClientReader<grpc::health::v1::HealthCheckResponse>>> streams;
  for (int i = 0; i <= kMostWatches; ++i) {
    streams.push_back(health->Watch(contexts.emplace_back(CallWithin(absl::Minutes(1))).get(), {}));
    grpc::health::v1::HealthCheckResponse response;
    ASSERT_EQ(streams.back()->Read(&response), i < kMostWatches);
  }
  EXPECT_THAT(FromGrpc(streams.back()->Finish(), ""), FailsWith("with the role read"));

  v1::Job job;
  ASSERT_TRUE(job.ParseFromString(ValueOf(
      CallRaw(*As("submit"), "/whet.v1.Jobs/SubmitJob", MakeJob(kDense, 1).SerializeAsString()))));
  v1::JobId id;
  id.set_id(job.id());
  const auto watch = [&](grpc::Channel& channel) {
    return CallRaw(channel, "/whet.v1.Jobs/WatchJob", id.SerializeAsString());
  };
  EXPECT_THAT(watch(*reader), FailsWith("with the role read"));
  EXPECT_OK(watch(*As("submit")));
  EXPECT_OK(watch(*As("admin")));
  EXPECT_OK(CallRaw(*reader, "/whet.v1.Jobs/GetStatus"));
}

TEST_F(RoleQuotaTest, AReadTokenWithAllItsDumpsStalledLeavesOthersTheirs) {
  // One line of the dump is far longer than a stream's window.
  ASSERT_OK(ValueOf(Database::Open(options_.database))
                ->sqlite()
                .Script("INSERT INTO workloads VALUES (1, 1, '', hex(zeroblob(1 << 20)), '');"
                        "INSERT INTO points (workload, target, sizes, generator_version) "
                        "VALUES (1, 't', '', 0); INSERT INTO rivals VALUES (1, 's', 0)"));
  StartInClear();
  grpc::ChannelArguments fixed_window;
  fixed_window.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  const auto reader = v1::Admin::NewStub(grpc::CreateCustomChannel(
      daemon_->address(), grpc::InsecureChannelCredentials(), fixed_window));
  std::vector<std::unique_ptr<grpc::ClientContext>> contexts;
  std::vector<std::unique_ptr<grpc::ClientReader<v1::Chunk>>> streams;
  for (int i = 0; i < 16; ++i) {
    grpc::ClientContext& context = *contexts.emplace_back(CallWithin(absl::Minutes(1)));
    context.AddMetadata("authorization", "Bearer " + tokens_.at("read"));
    streams.emplace_back(reader->Dump(&context, {}))->WaitForInitialMetadata();
  }
  EXPECT_THAT(CallRaw(*As("read"), "/whet.v1.Admin/Export"), FailsWith("too many"));
  EXPECT_OK(CallRaw(*As("admin"), "/whet.v1.Admin/Export"));
  EXPECT_OK(CallRaw(*As("submit"), "/whet.v1.Admin/Dump"));
}

// A reader's lookups do not end until they are let go.
class SlowRecords final : public v1::Records::Service {
 public:
  grpc::Status Lookup(grpc::ServerContext* context, const v1::LookupRequest* /*request*/,
                      v1::LookupResponse* /*response*/) override {
    if (TokenOfCall(*context) != "read" || context->IsCancelled()) return grpc::Status::OK;
    const absl::MutexLock lock(&mutex_);
    most_running_ = std::max(most_running_, ++running_);
    while (!let_go_) changed_.Wait(&mutex_);
    --running_;
    return grpc::Status::OK;
  }

  // Gives the most that have run at once until now.
  int LetGo() {
    const absl::MutexLock lock(&mutex_);
    let_go_ = true;
    changed_.SignalAll();
    return most_running_;
  }

 private:
  absl::Mutex mutex_;
  absl::CondVar changed_;
  int running_ ABSL_GUARDED_BY(mutex_) = 0;
  int most_running_ ABSL_GUARDED_BY(mutex_) = 0;
  bool let_go_ ABSL_GUARDED_BY(mutex_) = false;
};

TEST(CallQuotasTest, AFloodOfLookupsRunsAFewAtATimeAndHoldsUpNoOtherRole) {
  CallQuotas quotas;
  SlowRecords records;
  const auto adjust = [&](grpc::ServerBuilder& builder) {
    std::vector<std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface>> enforcers;
    enforcers.push_back(quotas.Enforcer(
        [](const grpc::ServerContextBase& call) { return ValueOf(ParseRole(TokenOfCall(call))); }));
    builder.experimental().SetInterceptorCreators(std::move(enforcers));
  };
  const Listener listener = ValueOf(Listen("127.0.0.1:0", {&records}, {.adjust = adjust}));
  const auto reader = v1::Records::NewStub(Dial(listener.address, {.token = "read"}));
  struct Pending {
    std::unique_ptr<grpc::ClientContext> context = CallWithin(absl::Minutes(1));
    v1::LookupResponse response;
    grpc::Status status;
  };
  std::vector<Pending> calls(kMostQueries + 1);
  grpc::CompletionQueue answers;
  for (Pending& call : calls) {
    reader->AsyncLookup(call.context.get(), {}, &answers)
        ->Finish(&call.response, &call.status, &call);
  }
  const auto next_answer = [&] {
    void* call = nullptr;
    bool ok = false;
    WHET_CHECK(answers.Next(&call, &ok));
    return static_cast<Pending*>(call)->status.error_code();
  };
  EXPECT_EQ(next_answer(), grpc::StatusCode::RESOURCE_EXHAUSTED);
  constexpr char kLookup[] = "/whet.v1.Records/Lookup";
  EXPECT_THAT(quotas.CheckQuota(kLookup, Role::kRead), FailsWith("1024 queries"));
  EXPECT_OK(quotas.CheckQuota("/whet.v1.Jobs/SubmitJob", Role::kSubmit));
  EXPECT_OK(CallRaw(*Dial(listener.address, {.token = "submit"}), kLookup));
  // The handler of the refused call may have begun before it saw that.
  EXPECT_LE(records.LetGo(), MostRunningQueries() + 1);
  for (int i = 0; i < kMostQueries; ++i) EXPECT_EQ(next_answer(), grpc::StatusCode::OK);
}

}  // namespace
}  // namespace whet
