#include "client/driver/job_client.h"

#include <utility>

#include "absl/time/clock.h"
#include "database/database.h"
#include "proto/rpc.h"
#include "proto/status.h"

namespace whet {
namespace {

constexpr absl::Duration kCallTimeout = absl::Seconds(15);
// The daemon cuts the graph into workloads before it answers.
constexpr absl::Duration kSubmitTimeout = absl::Minutes(2);
// Long enough for the daemon's machine to restart.
constexpr absl::Duration kLongestOutage = absl::Minutes(5);

v1::JobId JobIdOf(int64_t id) {
  v1::JobId request;
  request.set_id(id);
  return request;
}

}  // namespace

JobClient::JobClient(const Store& daemon, Observer observer)
    : address_(daemon.server),
      observer_(std::move(observer)),
      channel_(Dial(address_, daemon.credentials)),
      stub_(v1::Jobs::NewStub(channel_)) {
  AwaitConnection(*channel_, kStartingDaemonWait);
  reached_ = channel_->GetState(/*try_to_connect=*/false) == GRPC_CHANNEL_READY;
}

absl::Status JobClient::PauseBeforeRetry(const absl::Status& status, absl::Time last_contact,
                                         const std::stop_token& stop) const {
  if (!absl::IsUnavailable(status) && !absl::IsCancelled(status)) return status;
  if (stop.stop_requested()) return absl::CancelledError("interrupted");
  if (absl::Now() - last_contact > kLongestOutage) return status;
  // A daemon that is stopping is still connected.
  absl::SleepFor(absl::Milliseconds(100));
  AwaitConnection(*channel_, absl::Seconds(1));
  return absl::OkStatus();
}

absl::Status JobClient::Retry(const std::function<absl::Status()>& call,
                              const std::stop_token& stop) const {
  const absl::Time last_contact = reached_ ? absl::Now() : absl::InfinitePast();
  for (bool first = true;; first = false) {
    const absl::Status status = call();
    if (status.ok()) return absl::OkStatus();
    WHET_RETURN_IF_ERROR(PauseBeforeRetry(status, last_contact, stop));
    if (first) observer_.on_event(Cat(status.message(), "; trying again"));
  }
}

absl::StatusOr<v1::Job> JobClient::Submit(const v1::JobSpec& spec,
                                          const std::stop_token& stop) const {
  v1::JobSpec request = spec;
  v1::Job job;
  const auto submit = [&] {
    const grpc::Status status = stub_->SubmitJob(CallWithin(kSubmitTimeout).get(), request, &job);
    // If the request left, the daemon may have stored the job, and only its answer been lost.
    if (!status.error_message().starts_with("failed to connect")) request.set_unless_queued(true);
    return FromGrpc(status, address_);
  };
  WHET_RETURN_IF_ERROR(Retry(submit, stop));
  return job;
}

absl::StatusOr<v1::JobList> JobClient::Cancel(const v1::JobFilter& filter) const {
  v1::JobList jobs;
  WHET_RETURN_IF_ERROR(
      FromGrpc(stub_->CancelJobs(CallWithin(kCallTimeout).get(), filter, &jobs), address_));
  return jobs;
}

absl::StatusOr<v1::Job> JobClient::Withdraw(int64_t id) const {
  v1::JobId request = JobIdOf(id);
  request.set_after_finals(true);
  v1::Job job;
  WHET_RETURN_IF_ERROR(
      FromGrpc(stub_->WithdrawJob(CallWithin(kCallTimeout).get(), request, &job), address_));
  return job;
}

absl::StatusOr<v1::StatusResponse> JobClient::GetStatus() const {
  v1::StatusResponse status;
  WHET_RETURN_IF_ERROR(
      FromGrpc(stub_->GetStatus(CallWithin(kCallTimeout).get(), {}, &status), address_));
  return status;
}

absl::StatusOr<v1::Job> JobClient::Peek(int64_t id) const {
  const auto context = CallWithin(kCallTimeout);
  const auto stream = stub_->WatchJob(context.get(), JobIdOf(id));
  v1::Job job;
  const bool heard = stream->Read(&job);
  if (heard) context->TryCancel();
  const absl::Status status = FromGrpc(stream->Finish(), address_);
  if (!heard) WHET_RETURN_IF_ERROR(status);
  return job;
}

absl::StatusOr<v1::Job> JobClient::Watch(int64_t id, const std::stop_token& stop) const {
  absl::Time last_contact = reached_ ? absl::Now() : absl::InfinitePast();
  while (true) {
    // No deadline: keepalive notices a dead connection.
    grpc::ClientContext context;
    const std::stop_callback cancel(stop, [&context] { context.TryCancel(); });
    const auto stream = stub_->WatchJob(&context, JobIdOf(id));
    v1::Job job;
    bool heard = false;
    while (stream->Read(&job)) {
      heard = true;
      last_contact = absl::Now();
      observer_.on_progress(job);
    }
    const absl::Status status = FromGrpc(stream->Finish(), address_);
    if (status.ok() || (heard && HasEnded(job))) return job;
    WHET_RETURN_IF_ERROR(PauseBeforeRetry(status, last_contact, stop));
    if (heard) observer_.on_event(Cat("lost the server at ", address_, "; trying again"));
  }
}

}  // namespace whet
