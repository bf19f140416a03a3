#include "proto/rpc.h"

#include <arpa/inet.h>
#include <grpc/support/log.h>

#include <cstdlib>
#include <mutex>

#include "absl/strings/numbers.h"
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

bool IsSocketPath(const std::string& address) { return address.starts_with("unix:"); }

std::string HostOf(const std::string& address) { return address.substr(0, address.rfind(':')); }

}  // namespace

std::shared_ptr<grpc::Channel> Dial(const std::string& address) {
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
  return grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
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
                                const std::vector<grpc::Service*>& services) {
  SilenceGrpc();
  WHET_RETURN_IF_ERROR(CheckAddress(address));
  // Given a name with two addresses, gRPC is content to bind one, and a second daemon takes the
  // other.
  const std::string bound = HostOf(address) == "localhost"
                                ? Cat("127.0.0.1", address.substr(address.rfind(':')))
                                : address;
  grpc::ServerBuilder builder;
  int port = 0;
  builder.AddListeningPort(bound, grpc::InsecureServerCredentials(), &port);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
  builder.SetMaxSendMessageSize(kMaxMessageBytes);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMs);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kKeepaliveMs);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
                             kKeepaliveMs / 2);
  for (grpc::Service* service : services) builder.RegisterService(service);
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
  switch (status.error_code()) {
    case grpc::StatusCode::OK:
      return absl::OkStatus();
    case grpc::StatusCode::UNAVAILABLE:
      return absl::UnavailableError(
          Cat("cannot reach the server at ", address, ": is `whet serve` running there?"));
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
