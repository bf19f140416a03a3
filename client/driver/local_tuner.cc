#include "client/driver/local_tuner.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <utility>

#include "client/driver/text.h"
#include "compiler/backends/installed_device.h"
#include "compiler/schedule/device.h"
#include "measure/harness/cores.h"
#include "measure/worker.h"
#include "proto/status.h"

namespace whet {
namespace {

// The path of a socket must be short.
constexpr size_t kLongestFolder = 80;

absl::StatusOr<std::string> MakePrivateFolder() {
  const char* preferred = std::getenv("TMPDIR");
  for (const char* parent : {preferred == nullptr ? "/tmp" : preferred, "/tmp"}) {
    std::string folder = Cat(parent, "/whet-XXXXXX");
    // gRPC reads the address as a URI.
    const bool suits = folder.size() <= kLongestFolder && parent[0] == '/' &&
                       folder.find_first_of("%?# ") == std::string::npos;
    if (suits && mkdtemp(folder.data()) != nullptr) return folder;
  }
  return absl::FailedPreconditionError("cannot make a folder in $TMPDIR or /tmp");
}

}  // namespace

absl::Status CheckMeasurableHere(const Target& target, const Observer& observer) {
  constexpr char kWayOut[] = "; tune through a daemon (--server) that has a worker for it";
  const Target host = HostTarget();
  if (!CanRun(host, target) || (!target.cpu.empty() && target.cpu != host.cpu)) {
    return BadInput("this machine cannot time code for ", target.ToString(), kWayOut);
  }
  if (!target.gpu.empty()) {
    WHET_ASSIGN_OR_RETURN(const std::vector<std::string> gpus, InstalledGpus());
    if (target.gpu != kAnyGpu && target.gpu != gpus.front()) {
      return BadInput("this machine's GPU is ", gpus.front(), ", not ", target.gpu, kWayOut);
    }
  }
  const CoreSupply supply = SurveyCores(AllowedCores());
  const int64_t cpus = std::ssize(supply.cores) + std::ssize(supply.spares);
  if (const int64_t usable = std::min<int64_t>(cpus, supply.quota); usable < target.threads) {
    return BadInput("--threads ", target.threads, " needs as many cores, and this process may use ",
                    usable, usable < cpus ? " under its cgroup's CPU quota" : "", kWayOut);
  }
  if (std::ssize(supply.cores) < target.threads) {
    observer.on_note(Cat("this machine has ", Counted(std::ssize(supply.cores), "whole core"),
                         " of its fastest kind, so some of the ", target.threads,
                         " threads are timed on shared or slower ones, as they would run here"));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<LocalTuner>> LocalTuner::Start(const std::string& database,
                                                              std::function<void()> on_failure,
                                                              std::vector<std::string> libraries) {
  WHET_ASSIGN_OR_RETURN(std::string folder, MakePrivateFolder());
  std::unique_ptr<LocalTuner> local(new LocalTuner(std::move(folder)));
  WHET_ASSIGN_OR_RETURN(local->daemon_,
                        Daemon::Start({.database = database,
                                       .address = Cat("unix:", local->folder_, "/socket"),
                                       .is_private = true}));
  const WorkerOptions options = {
      .server = local->address(), .libraries = std::move(libraries), .embedded = true};
  local->worker_ = std::jthread([self = local.get(), options,
                                 on_failure = std::move(on_failure)](const std::stop_token& stop) {
    self->worker_status_ = RunWorker(options, stop);
    if (!self->worker_status_.ok()) on_failure();
  });
  return local;
}

absl::Status LocalTuner::StopWorker() {
  worker_ = std::jthread();
  return worker_status_;
}

LocalTuner::~LocalTuner() {
  StopWorker().IgnoreError();
  daemon_.reset();
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

}  // namespace whet
