// The values worth trying for each choice in one stage's schedule.
#pragma once

#include <cstdint>
#include <vector>

#include "compiler/schedule/cost/profile.h"
#include "compiler/schedule/schedule.h"
#include "compiler/schedule/target.h"

namespace whet {

class StageChoices {
 public:
  // `pinned` is as in StageRules. Keeps the first two by reference.
  StageChoices(const StageProfile& profile, const Target& target, const std::vector<int>& pinned);

  // The best register tile, in one cache tile, with the loops in their written order.
  const StageSchedule& Initial() const { return register_tiles_.front(); }

  // With its outermost loops cut so that every thread has a cache tile, as far as they reach.
  StageSchedule SharedAmongThreads(StageSchedule schedule) const;

  // The choices are numbered from 0, which is the register tile. Placement is not among them, as it
  // involves other stages.
  int count() const;
  // `schedule` with one choice made otherwise, the nearest or most promising ways first. They are
  // not canonical, and a few may be illegal.
  std::vector<StageSchedule> Alternatives(const StageSchedule& schedule, int choice) const;

  // Gives one form to schedules that compile to the same code, as far as that is easy to see.
  // Requires vectors of the right lengths.
  void Canonicalize(StageSchedule& schedule) const;

  // Carries over what makes sense here from a schedule of any other stage.
  StageSchedule Adapt(const StageSchedule& foreign, StageSchedule fallback) const;

 private:
  void AddRegisterTiles(StageSchedule schedule, const std::vector<int>& pinned);
  int64_t RegisterTilesAlong(const StageSchedule& schedule, int axis) const;
  StageSchedule WithRegisterTile(StageSchedule schedule, const StageSchedule& tile) const;
  std::vector<int> CacheTileSizes(const StageSchedule& schedule, int axis) const;
  std::vector<int> BlockSizes(const StageSchedule& schedule) const;

  const StageProfile& profile_;
  const Target& target_;
  std::vector<StageSchedule> register_tiles_;  // The best first.
};

}  // namespace whet
