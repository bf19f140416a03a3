#pragma once

#include "client/cli/command.h"

namespace whet {

void AddTuneCommand(Command whet);

}  // namespace whet
