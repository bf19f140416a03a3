// Validates a submitted job, which is not trusted, and finds the points that it asks to have tuned.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "compiler/graph/planning/alternatives.h"
#include "database/database.h"
#include "database/mixes.h"
#include "proto/whet.pb.h"

namespace whet {

struct ParsedJob {
  PointKey KeyOf(int point) const;
  // As v1::Job::identity.
  std::string Identity() const;
  // Makes the job tune these sizes, or the typical ones if none of them is in its ranges.
  absl::Status SetMix(const v1::Mix& mix);

  Target target;
  Scope scope;
  // If `only_times_rivals`, this has only workloads and points.
  Alternatives alternatives;
  bool only_times_rivals = false;  // The job has no graph, and only times imported records.
  int64_t weight_bytes = 0;        // The bytes of constants that one run of the model reads.
  // By the key of a workload inside a loop: those that one turn reads, which may stay in cache.
  std::map<std::string, int64_t> turn_weight_bytes;
  // Asks for the records that the job starts from, and those that may seed its searches.
  v1::LookupRequest request;
  // Where the mix that it tunes is stored. The tag is empty if it tunes none.
  MixOwner mix_owner;
  std::string mix_tag;
};

// A stored job may be of an earlier key version, and keeps it.
//
// Finding the alternatives takes a second or more for a large model. A caller in this process that
// has found those of `spec` passes them as `found`.
absl::StatusOr<ParsedJob> ParseJob(const v1::JobSpec& spec, const Alternatives* found = nullptr);

}  // namespace whet
