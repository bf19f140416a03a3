// The settings of every channel and server. gRPC's own defaults let two daemons share a port, send
// loopback traffic through http_proxy, stop messages at 4 MiB, and wait for ever.
#pragma once

#include <grpcpp/grpcpp.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "proto/credentials.h"

namespace whet {

inline constexpr int kMaxMessageBytes = 256 << 20;

// `address` is HOST:PORT or unix:PATH. Connects on first use, and again after a failure.
std::shared_ptr<grpc::Channel> Dial(const std::string& address,
                                    const Credentials& credentials = {});

// Whether Dial would use TLS.
bool UsesTls(const std::string& address, const Credentials& credentials);

// Returns once `channel` is connected, or after `limit`. A channel makes its attempts only while
// something waits on it, so pause with this between calls that fail, not with a sleep.
void AwaitConnection(grpc::Channel& channel, absl::Duration limit);

// Long enough for a daemon that was started along with its client.
inline constexpr absl::Duration kStartingDaemonWait = absl::Seconds(1);

// The context for one call, which fails with DeadlineExceeded after `timeout`.
std::unique_ptr<grpc::ClientContext> CallWithin(absl::Duration timeout);

struct Listener {
  std::unique_ptr<grpc::Server> server;
  std::string address;  // With the port that was chosen, if port 0 was asked for.
};
struct ListenOptions {
  std::shared_ptr<grpc::ServerCredentials> credentials;  // If null, anyone may call, in clear.
  std::function<void(grpc::ServerBuilder&)> adjust;      // May override any setting.
};
// Starts serving. `services` must outlive the result.
absl::StatusOr<Listener> Listen(const std::string& address,
                                const std::vector<grpc::Service*>& services,
                                const ListenOptions& options = {});

// Fails unless `address` is HOST:PORT or unix:PATH.
absl::Status CheckAddress(const std::string& address);
bool IsSocketPath(const std::string& address);
// Of HOST:PORT. "localhost" is given as 127.0.0.1: of a name with two addresses a server might bind
// one, and a second daemon the other.
std::string HostToBind(const std::string& address);
// Whether only this machine can reach `address`. Of host names, only "localhost" counts.
bool IsLoopback(const std::string& address);

grpc::Status ToGrpc(const absl::Status& status);
// Where the fault is the connection's, the message says so and names `address`.
absl::Status FromGrpc(const grpc::Status& status, const std::string& address);

}  // namespace whet
