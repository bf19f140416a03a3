// Keeps the readers of one role from using up what other callers need.
//
// Every call in progress holds one of the daemon's threads, and a query holds a core too. So each
// role has its own allowance of queries and of watches, and only a few of its queries run at a time
// while the rest wait. Submitting, cancelling and the workers' calls never wait here.
#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/server_interceptor.h>

#include <array>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <string_view>

#include "absl/status/status.h"
#include "tuner/service/access/roles.h"

namespace whet {

// For each role.
inline constexpr int kMostQueries = 1024;
inline constexpr int kMostWatches = 256;
// Three roles may read.
inline constexpr int kMostSharedCalls = 3 * (kMostQueries + kMostWatches);

// Half of the machine's cores, and at least two.
int MostRunningQueries();

// Safe to call from several threads.
class CallShares {
 public:
  // Fails with ResourceExhausted if such a call would be one too many. Never waits.
  absl::Status CheckRoom(std::string_view method, Role role);

  // For a server that this outlives. Counts the calls in progress, and makes queries take turns. It
  // also cancels any that came in one burst and so passed CheckRoom together.
  using RoleOfCall = std::function<Role(const grpc::ServerContextBase&)>;
  std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface> Enforcer(
      RoleOfCall role_of);

 private:
  class Factory;
  class Call;
  struct Share {
    int in_progress = 0;
    int running = 0;  // Of queries.
    std::condition_variable turn;
  };

  Share& ShareOf(CallKind kind, Role role);

  std::mutex mutex_;
  // By role.
  std::array<Share, kRoleCount> queries_;
  std::array<Share, kRoleCount> watches_;
};

}  // namespace whet
