#pragma once

#include "absl/status/status.h"
#include "compiler/artifact/executable.h"

namespace whet {

// Fills the executable's `run` with the plan's kernels and the steps of its flow, and places every
// constant that they read in its packing.
absl::Status AssembleRun(const Partition& partition, const Plan& plan,
                         const ExecutableOptions& options, Executable& executable);

}  // namespace whet
