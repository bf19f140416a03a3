#pragma once

#include "client/cli/command.h"

namespace whet {

void AddReportCommand(Command whet);

}  // namespace whet
