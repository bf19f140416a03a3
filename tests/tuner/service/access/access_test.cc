#include <google/protobuf/descriptor.h>
#include <google/protobuf/message.h>

#include <filesystem>
#include <regex>
#include <set>

#include "absl/strings/match.h"
#include "proto/health.pb.h"
#include "proto/whet.grpc.pb.h"
#include "tests/tuner/fake_worker.h"
#include "tests/tuner/service/guarded_daemon.h"

namespace whet {
namespace {

using Callers = std::set<std::string>;

constexpr char kReflection[] = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo";
constexpr char kGetStatus[] = "/whet.v1.Jobs/GetStatus";
constexpr char kHealthCheck[] = "/grpc.health.v1.Health/Check";

// Written out again, apart from the daemon's own table.
std::map<std::string, Callers> WhoMayCall() {
  const Callers readers = {"read", "submit", "admin"};
  const Callers submitters = {"submit", "admin"};
  const Callers workers = {"worker", "admin"};
  const Callers admins = {"admin"};
  return {
      {kHealthCheck, {"nobody", "unknown", "revoked", "read", "submit", "worker", "admin"}},
      {"/grpc.health.v1.Health/Watch", readers},
      {kReflection, readers},
      {"/whet.v1.Records/Lookup", readers},
      {"/whet.v1.Schedules/Find", readers},
      {kGetStatus, readers},
      {"/whet.v1.Jobs/WatchJob", readers},
      {"/whet.v1.Jobs/SubmitJob", submitters},
      {"/whet.v1.Jobs/CancelJob", submitters},
      {"/whet.v1.Jobs/CancelJobs", submitters},
      {"/whet.v1.Jobs/WithdrawJob", submitters},
      {"/whet.v1.Work/TakeLease", workers},
      {"/whet.v1.Work/RenewLease", workers},
      {"/whet.v1.Work/ReportResults", workers},
      {"/whet.v1.Admin/Export", readers},
      {"/whet.v1.Admin/Dump", readers},
      {"/whet.v1.Admin/Import", admins},
      {"/whet.v1.Admin/Check", admins},
      {"/whet.v1.Admin/Prune", admins},
  };
}

// Asks the server itself, so that no method can be forgotten.
std::vector<std::string> RegisteredMethods(grpc::Channel& channel) {
  namespace protobuf = google::protobuf;
  const protobuf::DescriptorPool* pool = protobuf::DescriptorPool::generated_pool();
  const std::unique_ptr<protobuf::Message> answer(
      protobuf::MessageFactory::generated_factory()
          ->GetPrototype(
              pool->FindMessageTypeByName("grpc.reflection.v1alpha.ServerReflectionResponse"))
          ->New());
  const std::string list_services = "\x3a\x01*";  // Field 7.
  WHET_CHECK(answer->ParseFromString(ValueOf(CallRaw(channel, kReflection, list_services))));
  const std::string text = answer->DebugString();
  const std::regex name("name: \"(.*)\"");
  std::vector<std::string> methods;
  for (std::sregex_iterator found(text.begin(), text.end(), name), end; found != end; ++found) {
    const protobuf::ServiceDescriptor* service = pool->FindServiceByName(found->str(1));
    WHET_CHECK(service != nullptr, found->str(1));
    for (int i = 0; i < service->method_count(); ++i) {
      methods.push_back(Cat("/", service->full_name(), "/", service->method(i)->name()));
    }
  }
  return methods;
}

class AccessTest : public GuardedDaemonTest {
 protected:
  void ExpectEveryMethodGuarded() {
    std::map<std::string, std::string> callers = tokens_;
    callers["nobody"] = "";
    callers["unknown"] = ValueOf(AddToken(folder_ / "elsewhere", "admin", Role::kAdmin));
    callers["revoked"] = ValueOf(AddToken(options_.tokens, "revoked", Role::kAdmin));
    ASSERT_OK(RevokeToken(options_.tokens, "revoked"));
    const std::map<std::string, Callers> allowed = WhoMayCall();
    const std::vector<std::string> methods = RegisteredMethods(*As("admin"));
    std::vector<std::string> listed;
    for (const auto& [method, roles] : allowed) listed.push_back(method);
    ASSERT_THAT(methods, testing::UnorderedElementsAreArray(listed));
    for (const auto& [caller, token] : callers) {
      const auto channel = With(token);
      for (const std::string& method : methods) {
        SCOPED_TRACE(Cat(caller, " calls ", method));
        const absl::Status status = CallRaw(*channel, method).status();
        if (allowed.at(method).contains(caller)) {
          // The request is empty, so its handler may well find fault with it.
          EXPECT_TRUE(status.ok() || absl::IsInvalidArgument(status) || absl::IsNotFound(status) ||
                      (absl::IsFailedPrecondition(status) &&
                       !absl::StrContains(status.message(), "not a Whet daemon")))
              << status;
        } else {
          EXPECT_EQ(status.code(), tokens_.contains(caller) ? absl::StatusCode::kPermissionDenied
                                                            : absl::StatusCode::kUnauthenticated)
              << status;
          EXPECT_THAT(status.ToString(), testing::Not(testing::HasSubstr(kTokenPrefix)));
        }
      }
    }
  }

  int Health() const {
    grpc::health::v1::HealthCheckResponse response;
    WHET_CHECK(response.ParseFromString(ValueOf(CallRaw(*With(""), kHealthCheck))));
    return response.status();
  }

  void ExpectRefused(const std::string& cause) const {
    EXPECT_THAT(Daemon::Start(options_), FailsWith(cause));
    EXPECT_FALSE(std::filesystem::exists(options_.database));
  }
};

TEST_F(AccessTest, EachMethodRefusesAllButItsRolesOverTls) {
  Start();
  ExpectEveryMethodGuarded();
}

TEST_F(AccessTest, EachMethodRefusesAllButItsRolesInClearToo) {
  StartInClear();
  ExpectEveryMethodGuarded();
}

TEST_F(AccessTest, AMethodWithoutARoleIsRefusedEvenToAnAdmin) {
  Start();
  for (const char* method : {"/whet.v1.Jobs/Other", "whet.v1.Jobs/GetStatus", "/"}) {
    EXPECT_THAT(CallRaw(*As("admin"), method), FailsWith("not a Whet daemon of this version"));
  }
}

TEST_F(AccessTest, TokensComeAndGoOnAnOpenConnection) {
  Start();
  const auto channel = With(ValueOf(AddToken(options_.tokens, "late", Role::kRead)));
  EXPECT_OK(CallRaw(*channel, kGetStatus));
  ASSERT_OK(RevokeToken(options_.tokens, "late"));
  EXPECT_THAT(CallRaw(*channel, kGetStatus), FailsWith("revoked"));
  EXPECT_OK(CallRaw(*As("read"), kGetStatus));
}

TEST_F(AccessTest, RevokingATokenEndsItsWatch) {
  Start();
  const auto jobs = v1::Jobs::NewStub(As("submit"));
  v1::Job job;
  ASSERT_TRUE(jobs->SubmitJob(CallWithin(absl::Minutes(1)).get(), MakeJob(kDense, 1), &job).ok());
  v1::JobId id;
  id.set_id(job.id());
  const auto context = CallWithin(absl::Minutes(1));
  const auto stream = jobs->WatchJob(context.get(), id);
  ASSERT_TRUE(stream->Read(&job));
  ASSERT_OK(RevokeToken(options_.tokens, "submit"));
  while (stream->Read(&job)) {
  }
  EXPECT_EQ(stream->Finish().error_code(), grpc::StatusCode::UNAUTHENTICATED);
}

TEST_F(AccessTest, AnUnauthenticatedMessageIsNeverRead) {
  Start();
  // Had it been read, its size would be the complaint.
  const std::string huge(kMaxRequestBytes + 1, '\0');
  EXPECT_THAT(CallRaw(*As("submit"), "/whet.v1.Jobs/SubmitJob", huge), FailsWith("larger than"));
  EXPECT_THAT(CallRaw(*With(""), "/whet.v1.Jobs/SubmitJob", huge), FailsWith("needs a token"));
  EXPECT_OK(CallRaw(*With(""), kHealthCheck, huge));
}

TEST_F(AccessTest, AWorkersMessagesHaveLimitsOfTheirOwn) {
  Start();
  v1::LeaseRequest request;
  request.mutable_worker()->set_name(std::string(10'000, 'w'));
  EXPECT_THAT(CallRaw(*As("worker"), "/whet.v1.Work/TakeLease", request.SerializeAsString()),
              FailsWith("may have up to"));
  v1::Results results;
  results.set_error(std::string(5 << 20, 'e'));
  EXPECT_THAT(CallRaw(*As("worker"), "/whet.v1.Work/ReportResults", results.SerializeAsString()),
              FailsWith("may have up to"));
}

TEST_F(AccessTest, HealthFailsOnceTheDaemonDrains) {
  Start();
  EXPECT_EQ(Health(), grpc::health::v1::HealthCheckResponse::SERVING);
  daemon_->Drain(absl::ZeroDuration());
  EXPECT_EQ(Health(), grpc::health::v1::HealthCheckResponse::NOT_SERVING);
}

TEST_F(AccessTest, AClientThatCannotTrustTheDaemonIsToldWhatToDo) {
  Start();
  MakeCertificate(folder_, "other");
  const std::string address = daemon_->address();
  const std::string by_name = Cat("localhost", address.substr(address.rfind(':')));
  EXPECT_THAT(CallRaw(*Dial(address, {}), kGetStatus), FailsWith("if it uses TLS, give --ca"));
  EXPECT_THAT(CallRaw(*Dial(address, {.ca_pem = folder_.Read("other.pem")}), kGetStatus),
              FailsWith("the certificate that signed"));
  EXPECT_THAT(CallRaw(*Dial(by_name, {.ca_pem = folder_.Read("daemon.pem")}), kGetStatus),
              FailsWith("for another name"));
  daemon_.reset();
  StartInClear();
  EXPECT_THAT(
      CallRaw(*Dial(daemon_->address(), {.ca_pem = folder_.Read("daemon.pem")}), kGetStatus),
      FailsWith("it has no TLS"));
}

// Each is refused before anything is bound.
TEST_F(AccessTest, AnOpenAddressNeedsBothTlsAndTokens) {
  const DaemonOptions guarded = options_;
  for (const auto port : {&DaemonOptions::address, &DaemonOptions::http_address}) {
    options_ = guarded;
    options_.*port = "0.0.0.0:0";
    options_.tokens = "";
    ExpectRefused("give --tokens too");
    options_.tls_certificate = options_.tls_key = "";
    ExpectRefused("--insecure");
    options_.tokens = guarded.tokens;
    ExpectRefused("give --tls-cert and --tls-key too");
  }
}

TEST_F(AccessTest, BadFilesAreNamed) {
  MakeCertificate(folder_, "other");
  options_.tokens = folder_ / "missing";
  ExpectRefused("missing: No such file");
  options_.tls_key = folder_ / "other.key";
  ExpectRefused("other.key does not hold the key of");
  options_.tls_certificate = folder_ / "tokens";
  ExpectRefused("tokens holds no usable certificate");
  options_.tls_key = "";
  ExpectRefused("go together");
}

// Nothing here is dialled.
TEST(CredentialsTest, ATokenLeavesTheMachineInClearOnlyIfTheUserSaysSo) {
  EXPECT_TRUE(UsesTls("192.0.2.1:1", {.token = "t"}));
  EXPECT_TRUE(UsesTls("localhost.invalid:1", {.token = "t"}));
  EXPECT_TRUE(UsesTls("127.0.0.1:1", {.ca_pem = "c"}));
  EXPECT_FALSE(UsesTls("192.0.2.1:1", {.token = "t", .allow_clear_token = true}));
  EXPECT_FALSE(UsesTls("192.0.2.1:1", {}));
  EXPECT_FALSE(UsesTls("127.0.0.1:1", {.token = "t"}));
  EXPECT_FALSE(UsesTls("unix:/s", {.ca_pem = "c", .token = "t"}));
}

}  // namespace
}  // namespace whet
