#pragma once

#include <cstdint>
#include <vector>

#include "compiler/ir/program.h"

namespace whet {

enum class Grain : uint8_t {
  kCoarse,
  kFine,  // Each contraction and pool is alone, as libraries take them.
};

// Gathers the stages that are not constant into workloads. Stages share one where computing the
// first inside the cache tiles of the second may pay; whether it does is for the schedule to say.
//
// A concatenation of computed tensors is left alone, since it may need no workload at all.
//
// Each group lists positions in program.stages, rising. Only its last stage is an output or is read
// from outside. The groups are in an order in which they can run.
std::vector<std::vector<int>> GroupStages(const Program& program, Grain grain);

}  // namespace whet
