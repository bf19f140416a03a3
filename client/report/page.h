#pragma once

#include <optional>
#include <string>

#include "client/driver/driver.h"
#include "client/report/peak.h"

namespace whet {

// One HTML document in UTF-8, which has no script and loads nothing. `tune_command` is shown if a
// workload is not tuned.
std::string ReportPage(const std::string& model_name, const PlannedModel& planned,
                       const std::optional<Peak>& peak, const std::string& tune_command);

}  // namespace whet
