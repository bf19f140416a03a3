#pragma once

#include "client/cli/command.h"

namespace whet {

void AddRunCommand(Command whet);

}  // namespace whet
