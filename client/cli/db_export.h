#pragma once

#include "client/cli/command.h"

namespace whet {

void AddExportCommand(Command& db);

}  // namespace whet
