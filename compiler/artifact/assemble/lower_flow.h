// Turns a model's flow into a flat list of steps: copies, sets of sizes, checks and jumps.
//
// A loop copies each slice in, and each carried or collected value out. Every tensor of its body so
// keeps one address, and its calls stay bound from turn to turn.
#pragma once

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "compiler/artifact/assemble/temporaries.h"
#include "compiler/graph/step_order.h"

namespace whet {

// Appends all of a run's calls to `routine`. `add_step` appends that of a step of the partition.
// The others get numbers of workloads from `first_workload` on.
absl::Status LowerFlow(const ModelSignature& signature, const StepOrder& order, int first_workload,
                       absl::FunctionRef<absl::Status(int)> add_step, Temporaries& temporaries,
                       Routine& routine);

}  // namespace whet
