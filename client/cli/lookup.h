#pragma once

#include "client/cli/command.h"

namespace whet {

void AddLookupCommand(Command whet);

}  // namespace whet
