#include "client/cli/commands.h"

namespace whet {

void AddBuildCommands(Command /*whet*/) {}

}  // namespace whet
