// The list of workloads in a report. Each row opens to what was chosen, what lost, and the loops.
#pragma once

#include "client/cli/planning.h"
#include "client/cli/report_html.h"
#include "client/cli/report_times.h"

namespace whet::report {

Html WorkloadList(const PlannedModel& planned, const ModelTimes& times);

}  // namespace whet::report
