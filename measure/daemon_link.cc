#include "measure/daemon_link.h"

#include <algorithm>
#include <future>
#include <utility>

#include "absl/time/clock.h"
#include "proto/log.h"
#include "proto/rpc.h"
#include "proto/status.h"

namespace whet {
namespace {

// What the daemon may take on top of any wait: it searches and stores before it answers.
constexpr absl::Duration kAnswerLimit = absl::Seconds(60);
constexpr absl::Duration kRenewLimit = absl::Seconds(2);
constexpr absl::Duration kGoodbyeLimit = absl::Seconds(1);
constexpr absl::Duration kConnectWait = absl::Milliseconds(250);
constexpr absl::Duration kRetryPause = absl::Milliseconds(50);
constexpr absl::Duration kTroublePause = absl::Seconds(1);
constexpr int kHurriedTries = 3;

// gRPC reports some broken connections as Unknown.
bool IsOutage(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsDeadlineExceeded(status) ||
         absl::IsCancelled(status) || absl::IsUnknown(status);
}

bool IsRefusal(const absl::Status& status) {
  return absl::IsUnauthenticated(status) || absl::IsPermissionDenied(status) ||
         absl::IsFailedPrecondition(status) || absl::IsInvalidArgument(status);
}

}  // namespace

bool Pause(absl::Duration duration, const std::stop_token& stop) {
  std::promise<void> stopped;
  const std::stop_callback wake(stop, [&stopped] { stopped.set_value(); });
  stopped.get_future().wait_for(absl::ToChronoNanoseconds(duration));
  return !stop.stop_requested();
}

DaemonLink::DaemonLink(std::string server, const Credentials& credentials,
                       absl::Duration first_contact)
    : server_(std::move(server)),
      channel_(Dial(server_, credentials)),
      stub_(v1::Work::NewStub(channel_)),
      first_contact_by_(absl::Now() + first_contact) {}

template <typename Method, typename Request, typename Response>
absl::Status DaemonLink::Call(Method method, const Request& request, Response& response,
                              absl::Duration limit, const std::stop_token& stop) {
  const std::unique_ptr<grpc::ClientContext> context = CallWithin(limit);
  const std::stop_callback cancel(stop, [&] { context->TryCancel(); });
  return FromGrpc((*stub_.*method)(context.get(), request, &response), server_);
}

void DaemonLink::NoteAnswer() {
  if (!std::exchange(contacted_, true)) LogInfo("connected", {{"server", server_}});
  if (std::exchange(lost_, false)) LogInfo("the daemon is back", {{"server", server_}});
}

void DaemonLink::AwaitDaemon(const absl::Status& failure, const std::stop_token& stop) {
  if (stop.stop_requested()) return;
  if (contacted_ && !std::exchange(lost_, true)) {
    LogWarning("lost the daemon; waiting for it", {{"error", Cat(failure.message())}});
  }
  AwaitConnection(*channel_, kConnectWait);
  Pause(kRetryPause, stop);
}

absl::StatusOr<v1::LeaseResponse> DaemonLink::TakeLease(const v1::LeaseRequest& request,
                                                        const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    if (!contacted_) AwaitConnection(*channel_, kConnectWait);
    // A daemon that has taken the connection may be busy; one that has not is not there.
    const bool connected =
        contacted_ || channel_->GetState(/*try_to_connect=*/false) == GRPC_CHANNEL_READY;
    const absl::Duration limit = connected
                                     ? absl::Milliseconds(request.wait_ms()) + kAnswerLimit
                                     : std::max(first_contact_by_ - absl::Now(), kConnectWait);
    v1::LeaseResponse response;
    const absl::Status status = Call(&v1::Work::Stub::TakeLease, request, response, limit, stop);
    if (IsRefusal(status)) return Annotate(status, Cat("cannot work for ", server_));
    if (IsOutage(status)) {
      if (!contacted_ && absl::Now() > first_contact_by_) {
        return absl::UnavailableError(status.message());
      }
      AwaitDaemon(status, stop);
      continue;
    }
    NoteAnswer();
    if (status.ok()) return response;
    LogWarning("the daemon gives no work", {{"error", Cat(status.message())}});
    Pause(kTroublePause, stop);
  }
  return absl::CancelledError("stopped");
}

bool DaemonLink::Renew(uint64_t lease, const std::stop_token& stop) {
  v1::RenewRequest request;
  request.set_lease(lease);
  v1::RenewResponse response;
  return !Call(&v1::Work::Stub::RenewLease, request, response, kRenewLimit, stop).ok() ||
         response.wanted();
}

absl::StatusOr<bool> DaemonLink::Report(const v1::Results& results, const std::stop_token& hurry,
                                        const std::stop_token& stop) {
  for (int hurried_tries = 0;;) {
    v1::ResultsResponse response;
    absl::Status status =
        Call(&v1::Work::Stub::ReportResults, results, response, kAnswerLimit, stop);
    if (status.ok()) {
      NoteAnswer();
      return response.accepted();
    }
    if (!IsOutage(status) || stop.stop_requested() ||
        (hurry.stop_requested() && ++hurried_tries == kHurriedTries)) {
      return status;
    }
    AwaitDaemon(status, stop);
  }
}

void DaemonLink::SayGoodbye(const v1::Worker& worker) {
  if (!contacted_) return;
  v1::LeaseRequest request;
  *request.mutable_worker() = worker;
  request.set_wait_ms(-1);
  v1::LeaseResponse response;
  Call(&v1::Work::Stub::TakeLease, request, response, kGoodbyeLimit, {}).IgnoreError();
}

}  // namespace whet
