// `whet run --bench` and `--profile`. Each repeats the session's last run, which must have been
// made, adds its fields to `report`, and prints them for a person if `print`.
#pragma once

#include "absl/status/status.h"
#include "client/cli/output.h"
#include "compiler/artifact/library.h"

namespace whet {

// The median, the fastest and the 99th percentile. `threads` is only reported.
absl::Status ReportLatency(Session& session, int threads, bool print, Json& report);

// The mean time of each step and each workload inside the run, beside what the records predict and
// the nodes that it computes. Steps are in their order, and workloads have the slowest first.
absl::Status ReportProfile(Session& session, const whet_descriptor& descriptor, bool print,
                           Json& report);

}  // namespace whet
