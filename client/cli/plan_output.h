// A plan as people and scripts see it.
#pragma once

#include "client/cli/output.h"
#include "client/driver/driver.h"

namespace whet {

// An object with "target" and "workloads", to which a command adds fields of its own.
Json PlanJson(const PlannedModel& planned);

// The object of the only target, or else one that has them all as "targets".
Json JoinTargets(Json each);

// One row for each workload and size, and the model's total.
void PrintPlanTable(const PlannedModel& planned);

// For `lookup --explain`, in explain.cc. An array: for each group, what was chosen and what lost.
Json ExplanationJson(const PlannedModel& planned);

// The same for people, with each schedule as loops, and the plans that were timed as wholes.
void PrintPlanExplanation(const PlannedModel& planned);

}  // namespace whet
