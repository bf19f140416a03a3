// A product with very few rows uses each weight once, so it runs at the pace of whatever holds
// them. The order in which it reads them then matters, and these choose it. Schedules do not say.
#pragma once

#include "compiler/schedule/contraction.h"
#include "compiler/schedule/lowering/lower.h"

namespace whet {

// The position in the innermost reduction loop that its `step` takes. Where weights are used once
// and not prefetched, steps take the two halves of a panel in turn, since a core gets more from
// memory in two streams than in one: a fifth more on Zen 3.
Index InTwoStreams(const Contraction& contraction, const StageSchedule& schedule, const Var& step);

// Whether every other call should take the panels of the pass's weights last to first. They would
// not stay in L2 from one call to the next, as from step to step of a recurrent layer, but those
// that it read last do.
bool AlternatesPanels(const Pass& pass, const Target& target);

}  // namespace whet
