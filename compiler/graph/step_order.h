// Puts a partition's steps among the actions of a model's flow.
#pragma once

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "compiler/graph/partition.h"
#include "compiler/ir/flow.h"

namespace whet {

// Positions in Partition::steps, rising within each list. The keys point into the flow.
struct StepOrder {
  absl::flat_hash_map<const Action*, std::vector<int>> before;
  absl::flat_hash_map<const Block*, std::vector<int>> at_end;
};

// Each step goes into the innermost block that holds all its uses, just before the first of them.
// `outputs` are the tensors that the model returns. With no actions, the order is the partition's.
StepOrder OrderSteps(const Partition& partition, const Block& flow,
                     const std::vector<std::string>& outputs);

}  // namespace whet
