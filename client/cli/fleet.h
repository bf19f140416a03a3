#pragma once

#include "client/cli/command.h"

namespace whet {

// serve, worker, status and job.
void AddFleetCommands(Command whet);

}  // namespace whet
