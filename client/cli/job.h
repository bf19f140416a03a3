#pragma once

#include "client/cli/command.h"

namespace whet {

void AddJobCommand(Command whet);

}  // namespace whet
