#include "client/cli/worker.h"

namespace whet {

void AddWorkerCommand(Command /*whet*/) {}

}  // namespace whet
