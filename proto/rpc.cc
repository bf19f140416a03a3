#include "proto/rpc.h"

#include <arpa/inet.h>
#include <grpc/support/log.h>
#include <grpcpp/support/client_interceptor.h>

#include <cstdlib>
#include <mutex>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "proto/status.h"

namespace whet {
namespace {

constexpr int kKeepaliveMs = 20'000;

// gRPC prints failures that it also returns, and we report those in our own words.
void SilenceGrpc() {
  static std::once_flag once;
  std::call_once(once, [] {
    if (std::getenv("GRPC_VERBOSITY") == nullptr) gpr_set_log_function([](gpr_log_func_args*) {});
  });
}

std::string HostOf(const std::string& address) { return address.substr(0, address.rfind(':')); }

// Adds the token to every call. gRPC's own call credentials refuse a channel without TLS, even one
// to loopback.
class TokenSender final : public grpc::experimental::ClientInterceptorFactoryInterface {
 public:
  explicit TokenSender(const std::string& token) : header_(Cat("Bearer ", token)) {}

  grpc::experimental::Interceptor* CreateClientInterceptor(
      grpc::experimental::ClientRpcInfo* /*call*/) override {
    return new Call(header_);
  }

 private:
  class Call final : public grpc::experimental::Interceptor {
   public:
    explicit Call(const std::string& header) : header_(header) {}

    void Intercept(grpc::experimental::InterceptorBatchMethods* batch) override {
      if (batch->QueryInterceptionHookPoint(
              grpc::experimental::InterceptionHookPoints::PRE_SEND_INITIAL_METADATA)) {
        batch->GetSendInitialMetadata()->emplace("authorization", header_);
      }
      batch->Proceed();
    }

   private:
    const std::string& header_;
  };

  std::string header_;
};

// gRPC tells the causes apart only in its text. Those that waiting will not cure are
// Unauthenticated.
absl::Status Unreachable(const std::string& address, const std::string& detail) {
  const auto says = [&](const char* words) { return absl::StrContains(detail, words); };
  const std::string untrusted = Cat("cannot trust the server at ", address, ": ");
  if (says("not in peer certificate")) {
    return absl::UnauthenticatedError(
        Cat(untrusted, "its certificate is for another name; give --server one that it lists"));
  }
  if (says("CERTIFICATE_VERIFY_FAILED") || says("certificate verify failed")) {
    return absl::UnauthenticatedError(
        Cat(untrusted, "give --ca the certificate that signed its own; neither may have expired"));
  }
  if (says("WRONG_VERSION_NUMBER") || says("wrong version number")) {
    return absl::UnauthenticatedError(
        Cat(untrusted, "it has no TLS; on a network that you trust, give --ca none"));
  }
  std::string cause = "is `whet serve` running there?";
  if (says("failed to connect") && (says("Socket closed") || says("reset by peer"))) {
    cause = "it hung up; if it uses TLS, give --ca FILE and --token-file FILE";
  }
  if (says("DNS resolution failed")) cause = "the name is not known";
  if (detail.starts_with("the daemon")) cause = detail;
  return absl::UnavailableError(Cat("cannot reach the server at ", address, ": ", cause));
}

}  // namespace

bool IsSocketPath(const std::string& address) { return address.starts_with("unix:"); }

std::string HostToBind(const std::string& address) {
  return HostOf(address) == "localhost" ? "127.0.0.1" : HostOf(address);
}

bool UsesTls(const std::string& address, const Credentials& credentials) {
  if (IsSocketPath(address)) return false;
  return !credentials.ca_pem.empty() ||
         (!credentials.token.empty() && !IsLoopback(address) && !credentials.allow_clear_token);
}

std::shared_ptr<grpc::Channel> Dial(const std::string& address, const Credentials& credentials) {
  SilenceGrpc();
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  arguments.SetMaxSendMessageSize(kMaxMessageBytes);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMs);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kKeepaliveMs);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 2000);
  // A daemon in a container may come back at another address.
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 2000);
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  std::vector<std::unique_ptr<grpc::experimental::ClientInterceptorFactoryInterface>> senders;
  if (!credentials.token.empty()) {
    senders.push_back(std::make_unique<TokenSender>(credentials.token));
  }
  return grpc::experimental::CreateCustomChannelWithInterceptors(
      address,
      UsesTls(address, credentials) ? grpc::SslCredentials({.pem_root_certs = credentials.ca_pem})
                                    : grpc::InsecureChannelCredentials(),
      arguments, std::move(senders));
}

void AwaitConnection(grpc::Channel& channel, absl::Duration limit) {
  channel.WaitForConnected(absl::ToChronoTime(absl::Now() + limit));
}

std::unique_ptr<grpc::ClientContext> CallWithin(absl::Duration timeout) {
  auto context = std::make_unique<grpc::ClientContext>();
  context->set_deadline(absl::ToChronoTime(absl::Now() + timeout));
  return context;
}

absl::StatusOr<Listener> Listen(const std::string& address,
                                const std::vector<grpc::Service*>& services,
                                const ListenOptions& options) {
  SilenceGrpc();
  // A debugging aid that Debian's Abseil has on. It puts one global lock around all of gRPC's.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  WHET_RETURN_IF_ERROR(CheckAddress(address));
  const std::string bound = IsSocketPath(address)
                                ? address
                                : Cat(HostToBind(address), address.substr(address.rfind(':')));
  grpc::ServerBuilder builder;
  int port = 0;
  builder.AddListeningPort(
      bound, options.credentials ? options.credentials : grpc::InsecureServerCredentials(), &port);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
  builder.SetMaxSendMessageSize(kMaxMessageBytes);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMs);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kKeepaliveMs);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
                             kKeepaliveMs / 2);
  for (grpc::Service* service : services) builder.RegisterService(service);
  if (options.adjust) options.adjust(builder);
  std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (server == nullptr || port == 0) {
    return absl::UnavailableError(
        Cat("cannot listen on ", address, ": it is in use, or is not an address of this machine"));
  }
  return Listener{std::move(server), IsSocketPath(bound) ? bound : Cat(HostOf(bound), ":", port)};
}

absl::Status CheckAddress(const std::string& address) {
  if (IsSocketPath(address) && address != "unix:") return absl::OkStatus();
  const size_t colon = address.rfind(':');
  int port = 0;
  if (colon == std::string::npos || colon == 0 ||
      !absl::SimpleAtoi(address.substr(colon + 1), &port) || port < 0 || port > 65535 ||
      address.find_first_of("/ ") != std::string::npos) {
    return BadInput("'", address, "' is not an address: write HOST:PORT, as in 127.0.0.1:7461");
  }
  return absl::OkStatus();
}

bool IsLoopback(const std::string& address) {
  const std::string host = HostOf(address);
  if (IsSocketPath(address) || host == "localhost" || host == "[::1]") return true;
  in_addr parsed{};
  return inet_pton(AF_INET, host.c_str(), &parsed) == 1 && ntohl(parsed.s_addr) >> 24 == 127;
}

grpc::Status ToGrpc(const absl::Status& status) {
  if (status.ok()) return grpc::Status::OK;
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
}

absl::Status FromGrpc(const grpc::Status& status, const std::string& address) {
  // A connection that breaks in the middle of a call may be reported so, as Unknown.
  if (status.error_message() == "Stream removed") return Unreachable(address, "");
  switch (status.error_code()) {
    case grpc::StatusCode::OK:
      return absl::OkStatus();
    case grpc::StatusCode::UNAVAILABLE:
      return Unreachable(address, status.error_message());
    case grpc::StatusCode::DEADLINE_EXCEEDED:
      return absl::DeadlineExceededError(Cat("the server at ", address, " did not answer in time"));
    case grpc::StatusCode::UNIMPLEMENTED:
      return absl::FailedPreconditionError(
          Cat("the server at ", address, " is not a Whet daemon of this version"));
    default:
      return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
  }
}

}  // namespace whet
