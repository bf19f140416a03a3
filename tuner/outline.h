// From a job as it arrives, which may hold anything, to the points that it asks to have tuned.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "compiler/graph/alternatives.h"
#include "database/database.h"
#include "proto/whet.pb.h"

namespace whet {

struct JobOutline {
  PointKey KeyOf(int point) const;

  Target target;
  Scope scope;
  // Of a job of contests, only the workloads and points.
  Alternatives alternatives;
  bool is_contest = false;
  int64_t weight_bytes = 0;  // That one run of the model reads.
  // Asks for the records that the job starts from, and those that may seed its searches.
  v1::LookupRequest request;
};

absl::StatusOr<JobOutline> OutlineJob(const v1::JobSpec& spec);

}  // namespace whet
