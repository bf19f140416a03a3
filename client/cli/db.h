#pragma once

#include "client/cli/command.h"

namespace whet {

void AddDbCommand(Command whet);

}  // namespace whet
