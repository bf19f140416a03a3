// A schedule as the loops that it becomes, for people to read.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "compiler/ir/program.h"
#include "compiler/schedule/schedule.h"
#include "compiler/schedule/target.h"

namespace whet {

// Prints what Lower makes of the schedule, which is what the code generator is given:
//
//   parallel for tile1 in 0..6:         # cache tiles of 64 along i1; 2 threads
//     for i1 in (64 * tile1)..(64 * tile1 + 64) step 64:
//       for i0 in 0..128 step 6:        # remainder: 2
//         register tile i0:6, i1:64     # 24 vectors of 16 lanes along i1
//           acc = 0
//           for k0 in 0..768:           # unrolled 2 times
//             acc += x0[i0, k0] * w0_packed[i1 / 64, k0, i1 % 64]
//           y0[i0, i1] = acc
//
// As in a weight layout, i counts a stage's axes and k those of its reduction. A range stops before
// its end. The text is ASCII, and each line ends in a newline. A library's schedule is one line.
//
// Requires a verified workload; fails on a schedule that does not suit it.
absl::StatusOr<std::string> LoopNestText(const Program& workload, const Schedule& schedule,
                                         const Target& target);

// A workload's run-time inputs and its outputs, as in "f32[64, 13, 13] -> f32[13, 13, 256]". This
// tells apart workloads that differ only in their layouts, and so have one label.
std::string SignatureText(const Program& workload);

}  // namespace whet
