#pragma once

#include <vector>

#include "compiler/schedule/space/subspace.h"

namespace whet {

// Space::Features: the analytic model's parts, and the choices of the two costliest stages.
std::vector<float> ScheduleFeatures(const Subspace& subspace, const Schedule& schedule);

}  // namespace whet
