#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>

#include "absl/strings/escaping.h"
#include "tests/tuner/service/guarded_daemon.h"
#include "tuner/service/metrics.h"

namespace whet {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

auto HasStatus(int status) { return testing::StartsWith(Cat("HTTP/1.1 ", status, " ")); }

class SiteTest : public GuardedDaemonTest {
 protected:
  SiteTest() { options_.http_address = "127.0.0.1:0"; }

  void StartOpen() {
    options_.tokens = "";
    StartInClear();
  }

  int Send(const std::string& bytes) const {
    const std::string address = daemon_->http_address();
    const sockaddr_in peer = {.sin_family = AF_INET,
                              .sin_port = htons(std::stoi(address.substr(address.find(':') + 1))),
                              .sin_addr = {htonl(INADDR_LOOPBACK)}};
    const int connection = socket(AF_INET, SOCK_STREAM, 0);
    WHET_CHECK(connect(connection, reinterpret_cast<const sockaddr*>(&peer), sizeof peer) == 0);
    send(connection, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    return connection;
  }

  std::string Exchange(const std::string& request) const {
    const int connection = Send(request);
    std::string reply;
    std::array<char, 4096> block;
    for (ssize_t count = 0; (count = read(connection, block.data(), block.size())) > 0;) {
      reply.append(block.data(), count);
    }
    close(connection);
    return reply;
  }

  std::string Get(const std::string& path, const std::string& header = "Accept: */*",
                  const std::string& host = "localhost") const {
    return Exchange(Cat("GET ", path, " HTTP/1.1\r\nHost: ", host, "\r\n", header, "\r\n\r\n"));
  }

  std::string Bearer(const std::string& role) const {
    return Cat("Authorization: Bearer ", tokens_.at(role));
  }
};

TEST_F(SiteTest, AllButHealthNeedsTheRoleRead) {
  StartInClear();
  const std::string login = absl::Base64Escape(Cat("me:", tokens_.at("read")));
  for (const char* path : {"/", "/metrics", "/api/status"}) {
    SCOPED_TRACE(path);
    EXPECT_THAT(Get(path), AllOf(HasStatus(401), HasSubstr("WWW-Authenticate: Basic")));
    EXPECT_THAT(Get(path, "Authorization: Bearer wrong"), HasStatus(401));
    EXPECT_THAT(Get(path, Bearer("worker")), HasStatus(403));
    for (const char* role : {"read", "submit", "admin"}) {
      EXPECT_THAT(Get(path, Bearer(role)), HasStatus(200));
    }
    EXPECT_THAT(Get(path, Cat("Authorization: Basic ", login)),
                AllOf(HasStatus(200), HasSubstr("Content-Security-Policy: default-src 'none'")));
  }
  EXPECT_THAT(Get("/healthz/../metrics"), HasStatus(401));
  EXPECT_THAT(Get("/healthz"), HasStatus(200));
  daemon_->Drain(absl::ZeroDuration());
  EXPECT_THAT(Get("/healthz"), HasStatus(503));
}

TEST_F(SiteTest, WithTlsNothingIsSaidInClear) {
  Start();
  EXPECT_THAT(Get("/healthz"), Not(HasSubstr("HTTP")));
}

TEST_F(SiteTest, WithoutTokensOnlyLoopbackNamesAreAnswered) {
  StartOpen();
  for (const char* host : {"localhost", "LocalHost:80", "127.0.0.1:7462", "[::1]", "[::1]:1"}) {
    EXPECT_THAT(Get("/metrics", "A: b", host), HasStatus(200)) << host;
  }
  for (const char* host : {"", "a.invalid", "localhost.invalid:1", "127.0.0.1.invalid", "unix:1"}) {
    EXPECT_THAT(Get("/metrics", "A: b", host), HasStatus(403)) << host;
  }
}

TEST_F(SiteTest, OddRequestsGetAnAnswerAndCostLittle) {
  StartOpen();
  EXPECT_THAT(Get("/../records.db"), HasStatus(404));
  EXPECT_THAT(Get(options_.database), HasStatus(404));
  EXPECT_THAT(Exchange("nonsense\r\n\r\n"), HasStatus(400));
  EXPECT_THAT(Exchange("POST / HTTP/1.1\r\nContent-Length: 9999999999\r\n\r\n"), HasStatus(405));
  EXPECT_THAT(Exchange(std::string(16 << 10, 'a')), HasStatus(431));
  std::string ranges = "Range: bytes=0-";
  while (ranges.size() < 8000) ranges += ",0-";
  EXPECT_EQ(Get("/healthz", ranges), Get("/healthz"));
}

TEST_F(SiteTest, ACallerWhoStopsHalfwayHoldsNobodyUp) {
  StartOpen();
  const int stalled = Send("GET / HT");
  EXPECT_THAT(Get("/healthz"), HasStatus(200));
  daemon_.reset();
  close(stalled);
}

TEST_F(SiteTest, MetricsCountCallsAndRefusalsUnderNamesOfOurOwn) {
  StartInClear();
  EXPECT_OK(CallRaw(*As("read"), "/whet.v1.Jobs/GetStatus"));
  EXPECT_FALSE(CallRaw(*With(""), "/whet.v1.Jobs/GetStatus").ok());
  EXPECT_FALSE(CallRaw(*With(""), "/made/up").ok());
  EXPECT_THAT(
      Get("/metrics", Bearer("read")),
      AllOf(HasSubstr(R"(whet_rpc_total{code="OK",method="whet.v1.Jobs/GetStatus"} 1)"),
            HasSubstr(R"({code="UNAUTHENTICATED",method="whet.v1.Jobs/GetStatus"} 1)"),
            HasSubstr(R"(whet_rpc_duration_seconds_count{method="whet.v1.Jobs/GetStatus"} 1)"),
            HasSubstr(R"(method="unknown"} 1)"), Not(HasSubstr("made/up"))));
}

TEST(MetricsTest, ShowTheStatus) {
  v1::StatusResponse status;
  status.set_paused("the disk is full");
  status.mutable_totals()->set_trials(7);
  status.mutable_totals()->set_lost_leases(3);
  status.add_workers()->set_job(1);
  status.add_workers()->set_set_aside("throttled");
  status.add_jobs()->set_state(v1::Job::RUNNING);
  status.add_jobs()->set_state(v1::Job::DONE);
  const std::string text = Metrics().Text(status);
  for (const char* line :
       {"whet_paused 1", "whet_trials_total 7", "whet_lost_leases_total 3",
        R"(whet_workers{state="busy"} 1)", R"(whet_workers{state="set_aside"} 1)",
        R"(whet_workers{state="idle"} 0)", R"(whet_jobs{state="running"} 1)",
        R"(whet_jobs{state="queued"} 0)"}) {
    EXPECT_THAT(text, HasSubstr(Cat("\n", line, "\n")));
  }
}

}  // namespace
}  // namespace whet
