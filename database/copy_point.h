// Copies one point's measurements to another: from another database, or from an ancestor.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "database/sqlite/sqlite.h"

namespace whet {

absl::StatusOr<bool> HasTrials(Sqlite& sqlite, int64_t point);

// Whether the schedule is confirmed at the point, was a rival there, or was found wrong there.
absl::StatusOr<bool> IsKnownAt(Sqlite& sqlite, int64_t point, const std::string& schedule);

// Gives `ours`, which has no trials, the scale and all the rounds of `theirs`, with whatever they
// confirmed or refuted. The copies belong to no lease and no job. `source` may be `into`.
absl::Status CopyPoint(Sqlite& source, int64_t theirs, Sqlite& into, int64_t ours);

// Returns the worker's id in `into`.
absl::StatusOr<int64_t> CopyWorker(Sqlite& source, int64_t theirs, Sqlite& into);

}  // namespace whet
