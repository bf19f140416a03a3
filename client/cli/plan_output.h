// A plan as people and scripts see it.
#pragma once

#include "client/cli/output.h"
#include "client/cli/planning.h"

namespace whet {

// An object with "target" and "workloads", to which a command adds fields of its own.
Json PlanJson(const PlannedModel& planned);

// One row for each workload and size, and the model's total.
void PrintPlanTable(const PlannedModel& planned);

}  // namespace whet
