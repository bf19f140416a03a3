#pragma once

#include <vector>

#include "compiler/schedule/cost/profile.h"
#include "compiler/schedule/schedule.h"

namespace whet {

// Where a cache tile takes the whole of an axis whose length is a symbol, gives it a length that
// takes all of it at the profiles' sizes. Nothing changes there. At larger sizes the tile repeats,
// so that it stays in cache, its scratch memory stays bounded, and there are more tiles to share.
//
// An axis stays whole if each of its tiles would compute a stage again whose work grows with the
// sizes, such as the sum of a softmax over that axis.
//
// `hosts` is what StageGraph::Hosts gives.
void BoundSymbolicTiles(const std::vector<StageProfile>& profiles, const std::vector<int>& hosts,
                        std::vector<StageSchedule>& stages);

}  // namespace whet
