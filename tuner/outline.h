// From a job as it arrives, which may hold anything, to the points that it asks to have tuned.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/graph/partition.h"
#include "compiler/graph/plan.h"
#include "database/database.h"
#include "proto/whet.pb.h"

namespace whet {

struct JobOutline {
  Target target;
  std::vector<Workload> workloads;
  std::vector<TuningPoint> points;
  int64_t weight_bytes = 0;  // That one run of the model reads.

  std::vector<PointKey> Keys() const;
  // Asks for the records that may seed the search.
  v1::LookupRequest SimilarRecords() const;
};

absl::StatusOr<JobOutline> OutlineJob(const v1::JobSpec& spec);

}  // namespace whet
