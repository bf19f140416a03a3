#include "measure/worker.h"

#include <memory>

#include "client/cli/commands.h"
#include "client/cli/flags.h"
#include "client/cli/interrupt.h"
#include "compiler/backends/backends.h"
#include "compiler/schedule/device.h"
#include "proto/log.h"
#include "proto/status.h"

namespace whet {
namespace {

// Less than the 10 seconds that `docker stop` allows.
constexpr absl::Duration kWorkerDrainLimit = absl::Seconds(8);

struct WorkerFlags {
  StoreFlags store;
  std::string cores;
  bool gpu = false;
};

absl::Status Work(const WorkerFlags& flags) {
  WHET_ASSIGN_OR_RETURN(const Store daemon, ChooseServer(flags.store));
  WorkerOptions options = {
      .server = daemon.server, .credentials = daemon.credentials, .drain = kWorkerDrainLimit};
  if (!flags.cores.empty()) {
    WHET_ASSIGN_OR_RETURN(options.cores, ParseCores(flags.cores));
  }
  for (const std::string_view backend : LibraryBackends()) options.libraries.emplace_back(backend);
  if (flags.gpu) {
    options.libraries.insert(options.libraries.end(),
                             {kCudaBackend, kCublasBackend, kCudnnBackend});
  }
  StartLog();
  const Interrupt interrupt;
  WHET_RETURN_IF_ERROR(RunWorker(options, interrupt.token()));
  LogInfo("stopped");
  return absl::OkStatus();
}

}  // namespace

void AddWorkerCommand(Command whet) {
  Command command = whet.Add(
      "worker", "Compile, check and time schedules for a daemon",
      {"whet worker --server 127.0.0.1:7461", "whet worker --server 127.0.0.1:7461 --cores 4-7"});
  const auto flags = std::make_shared<WorkerFlags>();
  command.Option("--server", "HOST:PORT", flags->store.server,
                 "The daemon (default: $WHET_SERVER)");
  command.Option(
      "--cores", "LIST", flags->cores,
      "The CPUs to keep for this worker, as in 0,2-5 (default: a share of the free ones)");
  command.Flag("--gpu", flags->gpu, "Also measure on this machine's NVIDIA GPUs");
  AddCredentialFlags(command, flags->store);
  command.OnRun([flags] { return Work(*flags); });
}

}  // namespace whet
