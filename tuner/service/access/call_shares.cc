#include "tuner/service/access/call_shares.h"

#include <grpc/grpc.h>

#include <algorithm>
#include <string>
#include <thread>
#include <utility>

#include "proto/status.h"

namespace whet {
namespace {

using Hook = grpc::experimental::InterceptionHookPoints;

absl::Status NoRoom(CallKind kind, Role role) {
  return absl::ResourceExhaustedError(
      Cat("the daemon has ",
          kind == CallKind::kQuery ? Cat(kMostQueries, " queries") : Cat(kMostWatches, " watches"),
          " in progress already for callers with the role ", RoleName(role)));
}

int AllowanceFor(CallKind kind) { return kind == CallKind::kQuery ? kMostQueries : kMostWatches; }

}  // namespace

int MostRunningQueries() {
  static const int kMost = std::max(2, static_cast<int>(std::thread::hardware_concurrency()) / 2);
  return kMost;
}

// On a synchronous server, its hooks run on the thread of the call's handler.
class CallShares::Call final : public grpc::experimental::Interceptor {
 public:
  Call(CallShares& shares, const RoleOfCall& role_of, CallKind kind,
       grpc::ServerContextBase& context)
      : shares_(shares), role_of_(role_of), kind_(kind), context_(context) {}
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() override {
    EndTurn();
    const std::scoped_lock lock(shares_.mutex_);
    if (share_ != nullptr) --share_->in_progress;
  }

  void Intercept(grpc::experimental::InterceptorBatchMethods* batch) override {
    if (batch->QueryInterceptionHookPoint(Hook::POST_RECV_INITIAL_METADATA)) Enter();
    // A caller that is slow to take its answer holds a thread, but no core.
    if (batch->QueryInterceptionHookPoint(Hook::PRE_SEND_STATUS)) EndTurn();
    batch->Proceed();
  }

 private:
  void Enter() {
    const Role role = role_of_(context_);
    std::unique_lock lock(shares_.mutex_);
    Share& share = shares_.ShareOf(kind_, role);
    if (share.in_progress >= AllowanceFor(kind_)) {
      lock.unlock();
      grpc_call_cancel_with_status(context_.c_call(), GRPC_STATUS_RESOURCE_EXHAUSTED,
                                   std::string(NoRoom(kind_, role).message()).c_str(), nullptr);
      return;
    }
    share_ = &share;
    ++share.in_progress;
    if (kind_ != CallKind::kQuery) return;
    share.turn.wait(lock, [&] { return share.running < MostRunningQueries(); });
    ++share.running;
    has_turn_ = true;
  }

  void EndTurn() {
    if (!std::exchange(has_turn_, false)) return;
    const std::scoped_lock lock(shares_.mutex_);
    --share_->running;
    share_->turn.notify_one();
  }

  CallShares& shares_;
  const RoleOfCall& role_of_;
  const CallKind kind_;
  grpc::ServerContextBase& context_;
  Share* share_ = nullptr;  // That it is counted in.
  bool has_turn_ = false;
};

class CallShares::Factory final : public grpc::experimental::ServerInterceptorFactoryInterface {
 public:
  Factory(CallShares& shares, RoleOfCall role_of) : shares_(shares), role_of_(std::move(role_of)) {}

  grpc::experimental::Interceptor* CreateServerInterceptor(
      grpc::experimental::ServerRpcInfo* call) override {
    const CallKind kind = KindOfMethod(call->method() == nullptr ? "" : call->method());
    if (kind == CallKind::kOther) return nullptr;
    return new Call(shares_, role_of_, kind, *call->server_context());
  }

 private:
  CallShares& shares_;
  const RoleOfCall role_of_;
};

CallShares::Share& CallShares::ShareOf(CallKind kind, Role role) {
  return (kind == CallKind::kQuery ? queries_ : watches_)[static_cast<size_t>(role)];
}

absl::Status CallShares::CheckRoom(std::string_view method, Role role) {
  const CallKind kind = KindOfMethod(method);
  if (kind == CallKind::kOther) return absl::OkStatus();
  const std::scoped_lock lock(mutex_);
  return ShareOf(kind, role).in_progress < AllowanceFor(kind) ? absl::OkStatus()
                                                              : NoRoom(kind, role);
}

std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface> CallShares::Enforcer(
    RoleOfCall role_of) {
  return std::make_unique<Factory>(*this, std::move(role_of));
}

}  // namespace whet
