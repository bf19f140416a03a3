#pragma once

#include <string>
#include <vector>

#include "client/cli/command.h"
#include "client/cli/load_model.h"

namespace whet {

void AddPackCommand(Command whet);

// `flags` as a library keeps them, so that `whet pack` reads a new export as the first was read.
std::vector<std::string> KeptFlags(const ModelFlags& flags);

}  // namespace whet
