#pragma once

#include "client/cli/command.h"

namespace whet {

// serve, token, status and job.
void AddFleetCommands(Command whet);

}  // namespace whet
