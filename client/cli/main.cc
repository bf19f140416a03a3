#include "client/cli/command.h"
#include "client/cli/compile.h"
#include "client/cli/db.h"
#include "client/cli/fleet.h"
#include "client/cli/interrupt.h"
#include "client/cli/lookup.h"
#include "client/cli/pack.h"
#include "client/cli/report.h"
#include "client/cli/run.h"
#include "client/cli/tune.h"
#include "client/cli/worker.h"
#include "measure/worker.h"

int main(int argc, char** argv) {
  if (argc == 2 && argv[1] == whet::kMeasuringChildArgument) return whet::RunMeasuringChild();
  whet::LetSignalsEndProcessOne();
  return whet::RunCommandLine(argc, argv, [](whet::Command whet) {
    whet::AddTuneCommand(whet);
    whet::AddLookupCommand(whet);
    whet::AddCompileCommand(whet);
    whet::AddPackCommand(whet);
    whet::AddRunCommand(whet);
    whet::AddReportCommand(whet);
    whet::AddFleetCommands(whet);
    whet::AddWorkerCommand(whet);
    whet::AddDbCommand(whet);
  });
}
