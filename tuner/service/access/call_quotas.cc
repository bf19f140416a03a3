#include "tuner/service/access/call_quotas.h"

#include <grpc/grpc.h>

#include <algorithm>
#include <string>
#include <thread>
#include <utility>

#include "proto/status.h"

namespace whet {
namespace {

using Hook = grpc::experimental::InterceptionHookPoints;

absl::Status QuotaExceeded(CallKind kind, Role role) {
  return absl::ResourceExhaustedError(
      Cat("the daemon has ",
          kind == CallKind::kQuery ? Cat(kMostQueries, " queries") : Cat(kMostWatches, " watches"),
          " in progress already for callers with the role ", RoleName(role)));
}

int LimitFor(CallKind kind) { return kind == CallKind::kQuery ? kMostQueries : kMostWatches; }

}  // namespace

int MostRunningQueries() {
  static const int kMost = std::max(2, static_cast<int>(std::thread::hardware_concurrency()) / 2);
  return kMost;
}

// On a synchronous server, its hooks run on the thread of the call's handler.
class CallQuotas::Call final : public grpc::experimental::Interceptor {
 public:
  Call(CallQuotas& quotas, const RoleOfCall& role_of, CallKind kind,
       grpc::ServerContextBase& context)
      : quotas_(quotas), role_of_(role_of), kind_(kind), context_(context) {}
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() override {
    if (quota_ == nullptr) return;
    StopRunning();
    const absl::MutexLock lock(&quota_->mutex);
    --quota_->in_progress;
  }

  void Intercept(grpc::experimental::InterceptorBatchMethods* batch) override {
    if (batch->QueryInterceptionHookPoint(Hook::POST_RECV_INITIAL_METADATA)) Enter();
    // A caller that is slow to take its answer holds a thread, but no core.
    if (batch->QueryInterceptionHookPoint(Hook::PRE_SEND_STATUS)) StopRunning();
    batch->Proceed();
  }

 private:
  void Enter() {
    const Role role = role_of_(context_);
    Quota& quota = quotas_.QuotaOf(kind_, role);
    absl::ReleasableMutexLock lock(&quota.mutex);
    if (quota.in_progress >= LimitFor(kind_)) {
      lock.Release();
      grpc_call_cancel_with_status(context_.c_call(), GRPC_STATUS_RESOURCE_EXHAUSTED,
                                   std::string(QuotaExceeded(kind_, role).message()).c_str(),
                                   nullptr);
      return;
    }
    quota_ = &quota;
    ++quota.in_progress;
    if (kind_ != CallKind::kQuery) return;
    while (quota.running >= MostRunningQueries()) quota.may_run.Wait(&quota.mutex);
    ++quota.running;
    is_running_ = true;
  }

  void StopRunning() {
    if (!std::exchange(is_running_, false)) return;
    const absl::MutexLock lock(&quota_->mutex);
    --quota_->running;
    quota_->may_run.Signal();
  }

  CallQuotas& quotas_;
  const RoleOfCall& role_of_;
  const CallKind kind_;
  grpc::ServerContextBase& context_;
  Quota* quota_ = nullptr;  // The one that counts this call, if any does.
  bool is_running_ = false;
};

class CallQuotas::Factory final : public grpc::experimental::ServerInterceptorFactoryInterface {
 public:
  Factory(CallQuotas& quotas, RoleOfCall role_of) : quotas_(quotas), role_of_(std::move(role_of)) {}

  grpc::experimental::Interceptor* CreateServerInterceptor(
      grpc::experimental::ServerRpcInfo* call) override {
    const CallKind kind = KindOfMethod(call->method() == nullptr ? "" : call->method());
    if (kind == CallKind::kOther) return nullptr;
    return new Call(quotas_, role_of_, kind, *call->server_context());
  }

 private:
  CallQuotas& quotas_;
  const RoleOfCall role_of_;
};

CallQuotas::Quota& CallQuotas::QuotaOf(CallKind kind, Role role) {
  return (kind == CallKind::kQuery ? queries_ : watches_)[static_cast<size_t>(role)];
}

absl::Status CallQuotas::CheckQuota(std::string_view method, Role role) {
  const CallKind kind = KindOfMethod(method);
  if (kind == CallKind::kOther) return absl::OkStatus();
  Quota& quota = QuotaOf(kind, role);
  const absl::MutexLock lock(&quota.mutex);
  return quota.in_progress < LimitFor(kind) ? absl::OkStatus() : QuotaExceeded(kind, role);
}

std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface> CallQuotas::Enforcer(
    RoleOfCall role_of) {
  return std::make_unique<Factory>(*this, std::move(role_of));
}

}  // namespace whet
