// The overlapping sets of stages that a planner may run as one workload.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "compiler/graph/edit.h"
#include "compiler/ir/index_bounds.h"
#include "compiler/ir/program.h"

namespace whet {

struct Fragment {
  enum class Kind : uint8_t {
    kGroup,      // From GroupStages. These alone cover the graph.
    kSplit,      // Part of a group: a contraction or pool alone, or what lies between.
    kGathering,  // A group that reads the pieces of concatenations in place of their results.
    kHead,       // A stage without the end of its epilogue, so that a library can compute it.
    kTail,       // That end.
  };

  Kind kind = Kind::kGroup;
  // Only the last is read from outside. Fragments that end in the same name compute the same
  // tensor.
  std::vector<Stage> stages;
  int position = 0;  // In the graph, of the stage that it ends in or is cut from.
  int group = 0;     // The position among the fragments of the kGroup that holds that stage.
};

// The groups come first, in an order in which they can run. A stage is cut where `takes` accepts
// the head but not the whole, once for each function in it.
std::vector<Fragment> FindFragments(const Program& graph, const SymbolRanges& ranges,
                                    const std::vector<std::function<bool(const Stage&)>>& takes,
                                    FreshNames& names);

}  // namespace whet
