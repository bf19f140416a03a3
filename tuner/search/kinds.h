// What a search knows of a schedule before it has timed anything.
#pragma once

#include <vector>

#include "compiler/schedule/space/space.h"

namespace whet {

// A few schedules that fuse the stages differently from `schedule`, the best by the estimate first.
// Mutation seldom finds them, since moving a stage pays only together with other cache tiles.
std::vector<Schedule> OtherFusions(const Space& space, const Schedule& schedule);

// Each stage's share of the time that a better schedule could save. A product near the peak has
// little, however long it takes, so trials that vary it would teach little.
std::vector<double> SlackShares(const Space& space, const Schedule& schedule);

}  // namespace whet
