#include "client/cli/db.h"

namespace whet {

void AddDbCommand(Command /*whet*/) {}

}  // namespace whet
