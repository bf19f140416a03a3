#pragma once

#include "absl/status/status.h"
#include "compiler/schedule/contraction.h"
#include "compiler/schedule/schedule.h"

namespace whet {

// Whether correct code of a bounded size can be generated for a stage that is not inlined. Says
// nothing about speed.
absl::Status CheckStage(const Contraction& contraction, const StageSchedule& schedule);

// Copies of the reduction's term that `window` asks for; 0 if it cannot be unrolled.
int64_t WindowSize(const Contraction& contraction, int window);

}  // namespace whet
