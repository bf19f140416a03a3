#pragma once

#include <span>

#include "client/cli/flags.h"

namespace whet {

enum class MissDetail : uint8_t { kOneLine, kList };

// Does nothing if every workload is tuned. Otherwise says what is missing and which `tune` command
// would fill it: as a MissingRecords failure that lists every miss under --require-tuned, and else
// on standard error. `planned` has one for each target.
absl::Status ReportMisses(const PlanFlags& flags, std::span<const PlannedModel> planned,
                          MissDetail detail = MissDetail::kOneLine);
inline absl::Status ReportMisses(const PlanFlags& flags, const PlannedModel& planned) {
  return ReportMisses(flags, {&planned, 1});
}

}  // namespace whet
