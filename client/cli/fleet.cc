#include "client/cli/fleet.h"

#include "client/cli/job.h"
#include "client/cli/serve.h"
#include "client/cli/status.h"
#include "client/cli/token.h"

namespace whet {

void AddFleetCommands(Command whet) {
  AddServeCommand(whet);
  AddTokenCommand(whet);
  AddStatusCommand(whet);
  AddJobCommand(whet);
}

}  // namespace whet
