#pragma once

#include "absl/time/time.h"
#include "client/cli/planning.h"

namespace whet {

// What `tune` must have left of its `budget` when the job ends: to stop, to plan, and perhaps to
// compile. At most half of it. `planned` is as LoadUnplanned gives it.
absl::Duration TimeToWrapUp(const PlannedModel& planned, absl::Duration budget, bool compiles);

}  // namespace whet
