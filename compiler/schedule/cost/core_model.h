// How many cycles a stage would take if all its data were in the L1 cache, given the
// ports and latencies of the target's Core (hardware.h).
#pragma once

#include "compiler/schedule/cost/profile.h"
#include "compiler/schedule/schedule.h"
#include "compiler/schedule/target.h"

namespace whet {

struct CoreCost {
  double cycles = 0;
  // Of a full register tile.
  double registers = 0;
  double loads_per_operation = 0;
};

// For computing a box with sides `region`, once.
CoreCost EstimateCore(const StageProfile& stage, const StageSchedule& schedule,
                      const Target& target, const PerLoop& region);

// For the whole stage, if the core did nothing but accumulate the terms of its reduction.
double PeakCycles(const StageProfile& stage, const Target& target);

// Whether vectors along `loop` take every other element, which needs no gather.
bool ReadsAlternately(const Access& access, int loop);

// Cycles to copy one element of an operand that the schedule packs at run time.
double PackingCycles(const Access& access, const StageSchedule& schedule, const Target& target);

bool IsPacked(const StageProfile& stage, const Access& access, const StageSchedule& schedule);

// Steps of the last reduction loop, before any blocking.
double InnerSteps(const StageProfile& stage, const StageSchedule& schedule, const Target& target);

}  // namespace whet
