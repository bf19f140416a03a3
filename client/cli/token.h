#pragma once

#include "client/cli/command.h"

namespace whet {

void AddTokenCommand(Command whet);

}  // namespace whet
