#include "client/cli/commands.h"
#include "client/cli/interrupt.h"
#include "measure/worker.h"

int main(int argc, char** argv) {
  if (argc == 2 && argv[1] == whet::kMeasuringChildArgument) return whet::RunMeasuringChild();
  whet::LetSignalsEndProcessOne();
  return whet::RunCommandLine(argc, argv, [](whet::Command whet) {
    whet::AddInspectCommand(whet);
    whet::AddTuneCommand(whet);
    whet::AddLookupCommand(whet);
    whet::AddCompileCommand(whet);
    whet::AddPackCommand(whet);
    whet::AddRunCommand(whet);
    whet::AddReportCommand(whet);
    whet::AddServeCommand(whet);
    whet::AddTokenCommand(whet);
    whet::AddStatusCommand(whet);
    whet::AddJobCommand(whet);
    whet::AddWorkerCommand(whet);
    whet::AddDbCommand(whet);
    whet::AddBuildCommands(whet);
    whet::AddPartitionCommand(whet);
  });
}
