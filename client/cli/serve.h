#pragma once

#include "client/cli/command.h"

namespace whet {

void AddServeCommand(Command whet);

}  // namespace whet
