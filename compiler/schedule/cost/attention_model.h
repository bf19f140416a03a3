// The cost of a stage that is a whole attention, and the tilings that are worth trying for it.
#pragma once

#include <vector>

#include "compiler/schedule/cost/cost_model.h"
#include "compiler/schedule/cost/profile.h"

namespace whet {

// All require StageProfile::attention.
StageCost EstimateAttention(const StageProfile& profile, const StageSchedule& schedule,
                            const Target& target);
// As PeakCycles, for both products.
double AttentionPeakCycles(const StageProfile& profile, const Target& target);
// The best first.
std::vector<StageSchedule> AttentionSchedules(const StageProfile& profile, const Target& target);

}  // namespace whet
