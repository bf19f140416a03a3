#pragma once

#include "absl/time/time.h"
#include "client/driver/driver.h"

namespace whet {

// What `tune` must have left of its `budget` when the job ends: to stop, to plan, and perhaps to
// compile. At most half of it.
absl::Duration TimeToWrapUp(const PreparedModel& prepared, absl::Duration budget, bool compiles);

}  // namespace whet
