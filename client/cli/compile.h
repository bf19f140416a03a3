#pragma once

#include <string>

#include "absl/status/status.h"
#include "client/cli/command.h"
#include "client/cli/planning.h"

namespace whet {

void AddCompileCommand(Command whet);

// Whether a library could be written to `path`, so that a command can fail before its long work.
absl::Status CheckOutputPath(const std::string& path);

// Does what `whet compile -o path` does with a plan, and prints nothing. `flags` are those that the
// model was loaded with; a library with runtime weights keeps them for `whet pack`.
absl::Status WriteCompiled(const PlannedModel& planned, const std::string& path,
                           const ModelFlags& flags = {});

}  // namespace whet
