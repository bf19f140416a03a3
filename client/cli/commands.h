// Each of these adds one command, and is defined in the file of that command's name.
#pragma once

#include "client/cli/command.h"

namespace whet {

void AddInspectCommand(Command whet);
void AddTuneCommand(Command whet);
void AddLookupCommand(Command whet);
void AddCompileCommand(Command whet);
void AddPackCommand(Command whet);
void AddRunCommand(Command whet);
void AddReportCommand(Command whet);
void AddServeCommand(Command whet);
void AddTokenCommand(Command whet);
void AddStatusCommand(Command whet);
void AddJobCommand(Command whet);
void AddWorkerCommand(Command whet);
void AddDbCommand(Command whet);
void AddExportCommand(Command db);
// These are for client/session to call, and are not listed by --help.
void AddBuildCommands(Command whet);
void AddPartitionCommand(Command whet);

}  // namespace whet
