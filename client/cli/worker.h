#pragma once

#include "client/cli/command.h"

namespace whet {

void AddWorkerCommand(Command whet);

}  // namespace whet
