#include "client/cli/fleet.h"

#include "client/cli/interrupt.h"
#include "client/cli/job.h"
#include "client/cli/serve.h"
#include "client/cli/status.h"
#include "client/cli/store.h"
#include "client/cli/token.h"
#include "measure/worker.h"
#include "proto/status.h"

namespace whet {
namespace {

struct WorkerFlags {
  std::string server;
  std::string cores;
};

absl::Status Work(const WorkerFlags& flags) {
  WorkerOptions options;
  WHET_ASSIGN_OR_RETURN(options.server, ChooseServer(flags.server));
  if (!flags.cores.empty()) {
    WHET_ASSIGN_OR_RETURN(options.cores, ParseCores(flags.cores));
  }
  const Interrupt interrupt;
  return RunWorker(options, interrupt.token());
}

void AddWorker(Command command) {
  const auto flags = std::make_shared<WorkerFlags>();
  command.Option("--server", "HOST:PORT", flags->server, "The daemon (default: $WHET_SERVER)");
  command.Option("--cores", "LIST", flags->cores, "The CPUs to use, as in 0,2-5 (default: all)");
  AddCredentialFlags(command);
  command.OnRun([flags] { return Work(*flags); });
}

}  // namespace

void AddFleetCommands(Command whet) {
  AddServeCommand(whet);
  AddTokenCommand(whet);
  AddWorker(whet.Add(
      "worker", "Compile, check and time schedules for a daemon",
      {"whet worker --server 127.0.0.1:7461", "whet worker --server 127.0.0.1:7461 --cores 4-7"}));
  AddStatusCommand(whet);
  AddJobCommand(whet);
}

}  // namespace whet
