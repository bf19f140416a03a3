#pragma once

#include "client/cli/command.h"

namespace whet {

void AddStatusCommand(Command whet);

}  // namespace whet
