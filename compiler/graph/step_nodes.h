#pragma once

#include <string>
#include <vector>

#include "compiler/graph/partition.h"
#include "compiler/ir/model.h"

namespace whet {

// For each step, the names of the model's nodes that it computes, a line each. Those with a
// reduction do most of the work, and come first. Passes keep no record of what they fuse, so these
// are the nodes between the step's result and the results of other steps.
std::vector<std::string> NodesOfSteps(const Model& model, const Partition& partition);

}  // namespace whet
