// The analytic cost of a schedule: the core's cycles, plus waiting for caches and for other
// threads.
//
// Traffic into a cache comes from footprints. Walking outwards through the loops, data is reused
// across the turns of a loop if all that one turn touches fits. Constants start in main memory and
// activations in the shared cache, as they do inside a large model.
#pragma once

#include <vector>

#include "compiler/schedule/cost/core_model.h"
#include "compiler/schedule/cost/profile.h"

namespace whet {

// Cycles are those of the busiest thread.
struct StageCost {
  CoreCost core;
  double l1_cycles = 0;    // Filling L1 from L2.
  double l2_cycles = 0;    // Filling L2 from the shared cache.
  double cold_cycles = 0;  // Fetching constants for the first time.
  double prefetched = 0;   // The share of that which is hidden behind work.
  double panel_tiles = 0;  // Register tiles that use one panel of weights in a row.
  double tile_bytes = 0;   // All that the stage touches in one cache tile.
  double cache_tiles = 0;  // Of its host.
  double imbalance = 1;    // The busiest thread's work over the mean.
  double cycles = 0;       // In all.
};

// `hosts` is what StageGraph::Hosts gives. The result has one entry per stage.
std::vector<StageCost> EstimateStages(const std::vector<StageProfile>& profiles,
                                      const std::vector<StageSchedule>& stages,
                                      const std::vector<int>& hosts, const Target& target);

}  // namespace whet
