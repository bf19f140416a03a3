// The list of workloads in a report. Each row opens to what was chosen, what lost, and the loops.
#pragma once

#include "client/driver/driver.h"
#include "client/report/html.h"
#include "client/report/times.h"

namespace whet::report {

Html WorkloadList(const PlannedModel& planned, const ModelTimes& times);

}  // namespace whet::report
