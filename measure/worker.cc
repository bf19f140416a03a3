#include "measure/worker.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <random>
#include <thread>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "compiler/backends/installed_device.h"
#include "compiler/runtime/pool.h"
#include "compiler/schedule/device.h"
#include "compiler/schedule/schedule.h"
#include "compiler/schedule/target.h"
#include "measure/core_claims.h"
#include "measure/daemon_link.h"
#include "measure/harness/stopwatch.h"
#include "measure/self_test.h"
#include "measure/supervisor.h"
#include "proto/log.h"
#include "proto/median.h"
#include "proto/rpc.h"
#include "proto/status.h"

namespace whet {
namespace {

// Short enough for an idle worker to keep its share of the cores.
constexpr absl::Duration kLeaseWait = absl::Seconds(2);
constexpr absl::Duration kIdlePause = absl::Milliseconds(10);
constexpr absl::Duration kSetAsidePause = absl::Seconds(1);
// After this long without work the child's memory is given back.
constexpr absl::Duration kLongestIdleChild = absl::Minutes(5);
constexpr absl::Duration kTurnPoll = absl::Milliseconds(2);
// After waiting this long for its cores, the worker measures even if another is using them.
constexpr absl::Duration kLongestTurnWait = absl::Minutes(1);
constexpr int kCalibrations = 5;

// The daemon takes one name for one worker, and containers may have both host name and process id
// in common.
std::string NewWorkerName() {
  std::array<char, 256> host = {};
  gethostname(host.data(), host.size() - 1);
  return absl::StrFormat("%s:%d/%06x", host.data(), getpid(), std::random_device()() & 0xffffff);
}

double MedianCalibrationUs() {
  std::vector<double> times_us(kCalibrations);
  std::ranges::generate(times_us, CalibrationUs);
  return Median(std::move(times_us));
}

int64_t CountMeasured(const v1::Results& results) {
  const auto measured = [](const v1::Measurement& m) {
    return m.outcome() != v1::Measurement::SKIPPED;
  };
  return (measured(results.incumbent()) ? 1 : 0) +
         std::ranges::count_if(results.candidates(), measured);
}

// Whether the round failed as it would on a machine that can measure nothing.
bool FailedFromTheStart(const v1::Results& results) {
  const v1::Measurement::Outcome outcome = results.incumbent().outcome();
  return !results.error().empty() ||
         (outcome != v1::Measurement::OK && outcome != v1::Measurement::SKIPPED);
}

class WorkLoop {
 public:
  // `stop` means "take no more work", and `abandon` "drop the work in hand".
  WorkLoop(const WorkerOptions& options, std::stop_token stop, std::stop_token abandon)
      : options_(options),
        stop_(std::move(stop)),
        abandon_(std::move(abandon)),
        supply_(SurveyCores(options.cores.empty() ? AllowedCores() : options.cores)) {}

  absl::Status Run() {
    WHET_RETURN_IF_ERROR(Prepare());
    DaemonLink link(options_.server, options_.credentials, options_.first_contact);
    absl::Status status;
    while (status.ok()) status = TakeOneLease(link);
    link.SayGoodbye(request_.worker());
    return absl::IsCancelled(status) ? absl::OkStatus() : status;
  }

 private:
  bool owns_cores() const { return !options_.cores.empty(); }

  absl::Status Prepare() {
    WHET_RETURN_IF_ERROR(CheckAllowed(options_.cores));
    v1::Worker& worker = *request_.mutable_worker();
    worker.set_name(NewWorkerName());
    worker.set_generator_version(kGeneratorVersion);
    worker.set_whet_version(WHET_VERSION);
    WHET_ASSIGN_OR_RETURN(claims_,
                          CoreClaims::Join({.name = worker.name(),
                                            .cores = owns_cores() ? options_.cores : supply_.cores,
                                            .own = owns_cores(),
                                            .core_of = supply_.core_of}));
    if (!options_.embedded) WHET_RETURN_IF_ERROR(claims_->Unowned().status());

    MoveTo(CoresFor(1));
    WHET_RETURN_IF_ERROR(TestSelf(supervisor_, [this] { return !stop_.stop_requested(); }));
    LogInfo("self-test passed",
            {{"worker", worker.name()}, {"cores", absl::StrJoin(supply_.cores, ",")}});
    return FindLibraries(worker);
  }

  absl::Status FindLibraries(v1::Worker& worker) {
    if (std::ranges::any_of(options_.libraries, IsDeviceBackend)) {
      WHET_ASSIGN_OR_RETURN(const std::vector<std::string> gpus, InstalledGpus());
      worker.mutable_gpus()->Add(gpus.begin(), gpus.end());
      LogInfo("GPUs found", {{"gpus", absl::StrJoin(gpus, ",")}});
    }
    // In a child of their own, since a library stays loaded, and so do its threads. A GPU's take
    // seconds to load, so their child is kept.
    Supervisor supervisor;
    supervisor.UseCores(in_use_);
    for (const std::string& backend : options_.libraries) {
      const absl::StatusOr<std::string> version =
          IsDeviceBackend(backend) ? TestLibrary(supervisor_, backend, worker.gpus(0))
                                   : TestLibrary(supervisor, backend);
      if (version.ok()) {
        (*worker.mutable_libraries())[backend] = *version;
        LogInfo("library found", {{"backend", backend}, {"version", *version}});
      } else if (options_.embedded || backend == kCudaBackend) {
        return version.status();
      } else {
        LogInfo("no library", {{"backend", backend}, {"reason", Cat(version.status().message())}});
      }
    }
    return absl::OkStatus();
  }

  void MoveTo(const std::vector<int>& cores) {
    if (std::exchange(in_use_, cores) == cores) return;
    supervisor_.UseCores(cores);
    if (!options_.embedded) ConfineProcess(getpid(), cores);
  }

  // The most threads that a lease may have.
  int Capacity() const {
    size_t cores = supply_.cores.size();
    if (options_.embedded) {
      cores += supply_.spares.size();
    } else if (!owns_cores()) {
      const absl::StatusOr<std::vector<int>> unowned = claims_->Unowned();
      cores = unowned.ok() ? unowned->size() : 1;
    }
    return std::min(static_cast<int>(cores), supply_.quota);
  }

  // Spare CPUs come in only where the user has asked this very machine for more threads than it has
  // equal cores, as the compiled model will then have to run on them too.
  std::vector<int> CoresFor(int threads) const {
    std::vector<int> cores = owns_cores() ? supply_.cores : claims_->Share(threads);
    for (const int spare : supply_.spares) {
      if (options_.embedded && std::ssize(cores) < threads) cores.push_back(spare);
    }
    return cores;
  }

  absl::Status TakeOneLease(DaemonLink& link) {
    machine_.threads = Capacity();
    request_.mutable_worker()->set_machine(machine_.ToString());
    request_.set_calibration_us(MedianCalibrationUs());
    claims_->Heartbeat();
    WHET_ASSIGN_OR_RETURN(v1::LeaseResponse response, link.TakeLease(request_, stop_));
    // The first request does not wait, so that its answer is the first contact.
    request_.set_wait_ms(absl::ToInt64Milliseconds(kLeaseWait));
    LogSetAside(response.set_aside());
    if (!response.has_lease()) {
      if (absl::Now() - last_worked_ > kLongestIdleChild) supervisor_.EndChild();
      MoveTo(CoresFor(1));
      Pause(set_aside_ ? kSetAsidePause : kIdlePause, stop_);
      return absl::OkStatus();
    }

    const absl::StatusOr<v1::Results> results = Measure(link, *response.mutable_lease());
    last_worked_ = absl::Now();
    if (results.ok()) Report(link, *results);
    return absl::IsCancelled(results.status()) ? absl::OkStatus() : results.status();
  }

  void LogSetAside(const std::string& reason) {
    if (set_aside_ == !reason.empty()) return;
    set_aside_ = !reason.empty();
    if (set_aside_) {
      LogWarning("set aside", {{"reason", reason}});
    } else {
      LogInfo("taken back");
    }
  }

  // Fails with Cancelled if the lease is dropped, and otherwise if this machine is out of order.
  absl::StatusOr<v1::Results> Measure(DaemonLink& link, v1::Lease& lease) {
    const absl::Time start = absl::Now();
    const absl::Duration interval = std::clamp(absl::Milliseconds(lease.expiry_ms()) / 3,
                                               absl::Milliseconds(100), absl::Minutes(1));
    absl::Time renew_at = start + interval;
    const auto wanted = [&] {
      claims_->Heartbeat();
      if (abandon_.stop_requested()) return false;
      if (absl::Now() < renew_at) return true;
      renew_at = absl::Now() + interval;
      return link.Renew(lease.id(), abandon_);
    };

    // The child says what is wrong with a target.
    const absl::StatusOr<Target> target = ParseTarget(lease.target());
    const std::vector<int> cores = CoresFor(target.ok() ? target->threads : 1);
    claims_->Queue(cores);
    const absl::Cleanup release = [this] { claims_->Release(); };
    while (!claims_->HasTurn() && absl::Now() < start + kLongestTurnWait) {
      if (!Pause(kTurnPoll, stop_) || !wanted()) return absl::CancelledError("dropped");
    }
    MoveTo(cores);
    if (lease.time_limit_ms() > 0) {
      const int64_t waited_ms = absl::ToInt64Milliseconds(absl::Now() - start);
      lease.set_time_limit_ms(std::max<int64_t>(lease.time_limit_ms() - waited_ms, 1));
    }
    WHET_ASSIGN_OR_RETURN(v1::Results results, supervisor_.Measure(lease, wanted));
    // A broken worker comes back for work sooner than any other, and would fail every job.
    if (FailedFromTheStart(results)) {
      supervisor_.EndChild();
      WHET_RETURN_IF_ERROR(TestSelf(supervisor_, wanted));
      if (target.ok() && !target->gpu.empty() && !request_.worker().gpus().empty()) {
        WHET_RETURN_IF_ERROR(TestLibrary(supervisor_, kCudaBackend, target->gpu).status());
      }
    }
    return results;
  }

  void Report(DaemonLink& link, const v1::Results& results) {
    const LogField lease = {"lease", static_cast<int64_t>(results.lease())};
    if (!results.error().empty()) LogWarning("cannot measure", {lease, {"error", results.error()}});
    const absl::StatusOr<bool> accepted = link.Report(results, stop_, abandon_);
    if (accepted.ok()) {
      LogInfo(
          "reported",
          {lease, {"accepted", int64_t{*accepted ? 1 : 0}}, {"measured", CountMeasured(results)}});
    } else {
      LogWarning("results dropped", {lease, {"error", Cat(accepted.status().message())}});
    }
  }

  const WorkerOptions& options_;
  const std::stop_token stop_;
  const std::stop_token abandon_;
  const CoreSupply supply_;  // Of all the CPUs that it may use.
  std::vector<int> in_use_;
  Target machine_ = HostTarget();
  std::unique_ptr<CoreClaims> claims_;
  Supervisor supervisor_;
  v1::LeaseRequest request_;
  bool set_aside_ = false;
  absl::Time last_worked_ = absl::Now();
};

}  // namespace

int RunMeasuringChild() {
  WhetAllowAffinityCalls();  // The worker has made such calls under any filter that is inherited.
  return ServeAsChild(BuildSchedule);
}

absl::Status RunWorker(const WorkerOptions& options, const std::stop_token& stop) {
  WHET_RETURN_IF_ERROR(CheckAddress(options.server));
  std::stop_source abandon;
  std::jthread drain_timer;
  const std::stop_callback drain(stop, [&] {
    LogInfo("draining");
    drain_timer = std::jthread([&](const std::stop_token& done) {
      if (Pause(options.drain, done)) abandon.request_stop();
    });
  });
  const absl::Status status = WorkLoop(options, stop, abandon.get_token()).Run();
  return stop.stop_requested() ? absl::OkStatus() : status;
}

}  // namespace whet
