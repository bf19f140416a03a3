#include "measure/worker.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "absl/time/clock.h"
#include "compiler/schedule/schedule.h"
#include "compiler/schedule/target.h"
#include "measure/supervisor.h"
#include "proto/rpc.h"
#include "proto/status.h"
#include "proto/whet.grpc.pb.h"

namespace whet {
namespace {

constexpr absl::Duration kLeaseWait = absl::Seconds(20);
// What the daemon may take on top of any wait: it searches and stores before it answers.
constexpr absl::Duration kAnswerLimit = absl::Seconds(60);
constexpr absl::Duration kRenewLimit = absl::Seconds(2);
constexpr absl::Duration kConnectWait = absl::Milliseconds(250);
constexpr absl::Duration kRetryPause = absl::Milliseconds(50);

void Report(const std::string& line) { std::fprintf(stderr, "whet worker: %s\n", line.c_str()); }

// False if the pause was cut short.
bool Pause(absl::Duration duration, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, absl::ToChronoNanoseconds(duration),
                                         [] { return false; });
  return !stop.stop_requested();
}

v1::Worker DescribeWorker() {
  static std::atomic<int> earlier_workers = 0;
  std::array<char, 256> host = {};
  gethostname(host.data(), host.size() - 1);
  const int number = earlier_workers++;
  v1::Worker worker;
  worker.set_name(Cat(host.data(), ":", getpid(), number > 0 ? Cat("/", number) : ""));
  worker.set_machine(HostTarget(static_cast<int>(AllowedCores().size())).ToString());
  worker.set_generator_version(kGeneratorVersion);
  worker.set_whet_version(WHET_VERSION);
  return worker;
}

class WorkLoop {
 public:
  WorkLoop(const WorkerOptions& options, std::stop_token stop)
      : options_(options),
        stop_(std::move(stop)),
        channel_(Dial(options.server)),
        stub_(v1::Work::NewStub(channel_)),
        first_contact_by_(absl::Now() + options.first_contact) {}

  // Fails with Cancelled when told to stop.
  absl::Status Run() {
    v1::LeaseRequest request;  // The first does not wait, so that its answer is the first contact.
    *request.mutable_worker() = DescribeWorker();
    while (true) {
      v1::LeaseResponse response;
      WHET_RETURN_IF_ERROR(Insist(&v1::Work::Stub::TakeLease, request, response));
      request.set_wait_ms(absl::ToInt64Milliseconds(kLeaseWait));
      if (!response.has_lease()) continue;
      const absl::StatusOr<v1::Results> results = Measure(response.lease());
      if (absl::IsCancelled(results.status())) continue;
      WHET_RETURN_IF_ERROR(results.status());
      v1::ResultsResponse stored;
      const absl::Status status = Insist(&v1::Work::Stub::ReportResults, *results, stored);
      if (!status.ok() && !stop_.stop_requested()) {
        Report(Cat("the daemon did not take a result: ", status.message()));
      }
    }
  }

 private:
  template <typename Method, typename Request, typename Response>
  absl::Status Call(Method method, const Request& request, Response& response,
                    absl::Duration limit) {
    const std::unique_ptr<grpc::ClientContext> context = CallWithin(limit);
    const std::stop_callback cancel(stop_, [&] { context->TryCancel(); });
    return FromGrpc((*stub_.*method)(context.get(), request, &response), options_.server);
  }

  // Repeats a call until the daemon answers it, one way or the other.
  template <typename Method, typename Request, typename Response>
  absl::Status Insist(Method method, const Request& request, Response& response) {
    for (bool lost = false; !stop_.stop_requested(); lost = true) {
      absl::Status status = Call(method, request, response,
                                 contacted_ ? kLeaseWait + kAnswerLimit : options_.first_contact);
      if (!absl::IsUnavailable(status) && !absl::IsDeadlineExceeded(status) &&
          !absl::IsCancelled(status)) {
        if (lost && contacted_) Report(Cat("the daemon at ", options_.server, " is back"));
        contacted_ = true;
        return status;
      }
      if (!stop_.stop_requested()) AwaitConnection(*channel_, kConnectWait);
      if (!Pause(kRetryPause, stop_)) break;
      if (!contacted_ && absl::Now() > first_contact_by_) {
        return absl::UnavailableError(status.message());
      }
      if (!lost && contacted_)
        Report(Cat("lost the daemon at ", options_.server, "; waiting for it"));
    }
    return absl::CancelledError("stopped");
  }

  absl::StatusOr<v1::Results> Measure(const v1::Lease& lease) {
    const absl::Duration interval = absl::Milliseconds(lease.expiry_ms()) / 3;
    absl::Time renew_at = absl::Now() + interval;
    return supervisor_.Measure(lease, [&] {
      if (stop_.stop_requested()) return false;
      if (absl::Now() < renew_at) return true;
      v1::RenewRequest request;
      request.set_lease(lease.id());
      v1::RenewResponse response;
      const absl::Status status = Call(&v1::Work::Stub::RenewLease, request, response, kRenewLimit);
      renew_at = absl::Now() + interval;
      // A daemon that is out of reach now may well be back in time for the results.
      return !status.ok() || response.wanted();
    });
  }

  const WorkerOptions& options_;
  std::stop_token stop_;
  std::shared_ptr<grpc::Channel> channel_;
  std::unique_ptr<v1::Work::Stub> stub_;
  absl::Time first_contact_by_;
  bool contacted_ = false;
  Supervisor supervisor_;
};

}  // namespace

int RunMeasuringChild() { return ServeAsChild(BuildSchedule); }

absl::Status RunWorker(const WorkerOptions& options, const std::stop_token& stop) {
  WHET_RETURN_IF_ERROR(CheckAddress(options.server));
  absl::Status status;
  // On a thread of its own, so that the caller keeps its cores.
  std::jthread([&] {
    if (!options.cores.empty()) status = UseCores(options.cores);
    if (status.ok()) status = WorkLoop(options, stop).Run();
  }).join();
  return stop.stop_requested() ? absl::OkStatus() : status;
}

}  // namespace whet
