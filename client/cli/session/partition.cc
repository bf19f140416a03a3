#include "client/cli/commands.h"

namespace whet {

void AddPartitionCommand(Command /*whet*/) {}

}  // namespace whet
