// Recognises a model in a plan that was stored under an earlier key version.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <utility>

#include "compiler/graph/planning/graph_plan.h"

namespace whet {

struct EarlierPlan {
  std::string key;
  // Its records have today's keys. Its cover has the positions that the options had then.
  StoredPlan plan;
};

// The position of the plan that is for this model, and its cover among today's options.
//
// A plan is for the model if some cover with as many steps uses just the plan's workloads, and has
// an exact match for each among the plan's records. The best evidence wins: the same hash, then the
// same positions, then a cover that had to be found again. Of equals, the first.
std::optional<std::pair<int, Cover>> RecognizePlan(const Alternatives& alternatives,
                                                   const Target& target,
                                                   std::span<const EarlierPlan> plans);

}  // namespace whet
