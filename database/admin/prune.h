#pragma once

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "database/admin/editor.h"
#include "proto/admin.pb.h"

namespace whet {

// Drops the rounds from before `cutoff` that nothing depends on, and shrinks the file. A round
// stays if it confirmed a schedule, found one wrong, refuted a library call, timed a stored plan,
// or belongs to a job that has not ended. So no lookup's answer changes, but a search may try a
// dropped schedule again.
absl::StatusOr<v1::PruneResponse> PruneDatabase(absl::Time cutoff, const Editor& editor);

}  // namespace whet
