// Chooses the loops of a Guard's stages, and where they run, to suit the schedule of the others.
#pragma once

#include <vector>

#include "absl/status/status.h"
#include "compiler/schedule/implementations/implementation.h"
#include "compiler/schedule/schedule.h"

namespace whet {

// Fails if a guarded stage is inlined, and so has no elements to replace.
absl::Status CheckGuards(const Rewritten& rewritten, const std::vector<StageSchedule>& stages);

// `stages`, changed so that a stage is computed whole if a guard needs its result after its cache
// tile is gone. Requires placements that are possible.
std::vector<StageSchedule> KeepInputsOfGuards(const Rewritten& rewritten,
                                              std::vector<StageSchedule> stages);

// The guard with its reads of inlined stages replaced. `inlined` is what InlinePlaced gave.
Guard InlineIntoGuard(Guard guard, const std::vector<Stage>& inlined,
                      const std::vector<StageSchedule>& stages);

// Its cache tiles matter only for a last test that runs as a parallel loop of its own.
StageSchedule TestSchedule(const Stage& test, const Target& target);

// Its loops over the axes that Guard::fails uses come first.
StageSchedule FallbackSchedule(const Guard& guard, const Target& target);

// The position of a stage in the program. Requires that there is one of that name.
int PositionOf(const Program& program, const std::string& stage);

}  // namespace whet
