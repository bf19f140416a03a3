// Quotas on calls that only read, so that one role cannot use up what other callers need.
//
// Every call in progress holds one of the daemon's threads, and a query holds a core too. So each
// role has its own quota of queries and of watches, and only a few of its queries run at a time
// while the rest wait. Submitting, cancelling and the workers' calls never wait here.
#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/server_interceptor.h>

#include <array>
#include <functional>
#include <memory>
#include <string_view>

#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "tuner/service/access/roles.h"

namespace whet {

// For each role.
inline constexpr int kMostQueries = 1024;
inline constexpr int kMostWatches = 256;
// Three roles may read.
inline constexpr int kMostCallsWithQuota = 3 * (kMostQueries + kMostWatches);

// Half of the machine's cores, and at least two.
int MostRunningQueries();

// Safe to call from several threads.
class CallQuotas {
 public:
  // Fails with ResourceExhausted if such a call would exceed its quota. Never waits.
  absl::Status CheckQuota(std::string_view method, Role role);

  // Returns an interceptor for a server that this outlives. It counts calls in progress, makes
  // queries wait to run, and cancels calls over the quota that passed CheckQuota in one burst.
  using RoleOfCall = std::function<Role(const grpc::ServerContextBase&)>;
  std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface> Enforcer(
      RoleOfCall role_of);

 private:
  class Factory;
  class Call;
  struct Quota {
    absl::Mutex mutex;  // No other mutex is taken under it.
    int in_progress ABSL_GUARDED_BY(mutex) = 0;
    int running ABSL_GUARDED_BY(mutex) = 0;  // Only queries count here.
    absl::CondVar may_run;
  };

  Quota& QuotaOf(CallKind kind, Role role);

  // By role.
  std::array<Quota, kRoleCount> queries_;
  std::array<Quota, kRoleCount> watches_;
};

}  // namespace whet
