#pragma once

#include "client/cli/flags.h"

namespace whet {

// Does nothing if every workload is tuned. Otherwise says what is missing and which `tune` command
// would fill it: as a MissingRecords failure under --require-tuned, and else on standard error.
absl::Status ReportMisses(const PlanFlags& flags, const PlannedModel& planned);

}  // namespace whet
