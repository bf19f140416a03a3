#pragma once

#include <vector>

#include "compiler/ir/program.h"

namespace whet {

// Gathers the stages that are not constant into workloads. Stages share one where computing the
// first inside the cache tiles of the second may pay; whether it does is for the schedule to say.
//
// Each group lists positions in program.stages, rising. Only its last stage is an output or is read
// from outside. The groups are in an order in which they can run.
std::vector<std::vector<int>> GroupStages(const Program& program);

}  // namespace whet
