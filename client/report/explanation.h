// For each group of a plan: what was chosen, what lost, and by how much.
#pragma once

#include <vector>

#include "client/driver/driver.h"
#include "compiler/graph/planning/losers.h"

namespace whet {

struct ExplainedGroup {
  int option;
  int workload = -1;  // In the partition; -1 for a concatenation in place.
  std::vector<Loser> losers;
};

// One for each workload of the plan, whose first use stands for all, and one for each concatenation
// in place that had rivals.
std::vector<ExplainedGroup> ExplainGroups(const PlannedModel& planned);

// The best record of each other implementation and weight layout, cheapest first.
std::vector<const Record*> PassedOver(const PlannedModel& planned, const Record& winner);

}  // namespace whet
