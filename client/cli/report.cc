#include "client/cli/report.h"

namespace whet {

void AddReportCommand(Command /*whet*/) {}

}  // namespace whet
