// Says which part of a database the builds of some models can use.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/driver/driver.h"
#include "proto/admin.pb.h"

namespace whet {

struct Cut {
  v1::ExportRequest request;
  // For each model, the keys that any of its builds looks up.
  std::vector<std::vector<std::string>> keys;
};

// `options` apply to each of `models`. An empty target or list of backends, or 0 threads, stands
// for all of them.
absl::StatusOr<Cut> CutForModels(const std::vector<std::string>& models,
                                 const PlanOptions& options);

}  // namespace whet
