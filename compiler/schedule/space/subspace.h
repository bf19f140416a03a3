// The schedules of a workload under one implementation. Space says what the calls mean.
#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "compiler/schedule/cost/cost_model.h"
#include "compiler/schedule/implementations/implementation.h"
#include "compiler/schedule/placement.h"
#include "compiler/schedule/space/choices.h"

namespace whet {

class Subspace {
 public:
  Subspace(const Implementation& implementation, Rewritten rewritten, Sizes sizes, Target target);

  // One choice of one stage. A number below 0 stands for its placement.
  struct Choice {
    int stage;
    int number;
  };

  const Implementation& implementation() const { return implementation_; }
  const Target& target() const { return target_; }

  absl::Status Check(const Schedule& schedule) const;
  std::vector<StageCost> Costs(const Schedule& schedule) const;
  double Cycles(const Schedule& schedule) const;
  const std::vector<StageProfile>& Profiles(const Schedule& schedule) const;
  std::string WeightLayout(const Schedule& schedule) const;

  // Coordinate descent on Cycles.
  enum class Layout : uint8_t { kFree, kKept };
  Schedule Descend(Schedule schedule, Layout layout) const;
  const Schedule& Default() const;
  double DefaultCycles() const;
  // What the arithmetic alone takes. Far quicker to find than the default.
  double LeastCycles() const;
  // Of the constants that the implementation makes from the workload's.
  int64_t DerivedBytes() const;
  std::optional<Schedule> Adapt(const Schedule& foreign) const;

  std::vector<Choice> Choices(const Schedule& schedule) const;
  // Up to `most` legal, canonical and distinct schedules that differ from `schedule` in `choice`,
  // the nearest first.
  std::vector<Schedule> Alternatives(const Schedule& schedule, Choice choice, size_t most) const;

 private:
  // The stages after some set of them was inlined.
  struct View {
    std::vector<StageProfile> profiles;
    // Made when first needed, since that takes much longer than checking a schedule.
    mutable std::once_flag choices_made;
    mutable std::vector<StageChoices> choices;
  };

  const View& ViewOf(const Schedule& schedule) const;
  const std::vector<StageChoices>& ChoicesOf(const Schedule& schedule) const;
  // Makes `schedule` canonical, and says whether it is legal.
  bool Canonicalize(Schedule& schedule) const;
  std::vector<StageSchedule> Placements(const Schedule& schedule, int stage) const;
  Schedule Start(const std::vector<StageSchedule>& placements, bool weights_outermost) const;
  // For several stages that share cache tiles too large for L2: the same with tiles that fit.
  std::optional<Schedule> WithTilesInL2(Schedule schedule) const;

  const Implementation& implementation_;
  const Rewritten rewritten_;
  const StageGraph graph_;
  const Sizes sizes_;
  const Target target_;
  mutable absl::Mutex mutex_;
  // By which stages are inlined. Entries are never removed, so references to them stay valid.
  mutable std::map<std::vector<bool>, View> views_ ABSL_GUARDED_BY(mutex_);
  mutable std::once_flag default_made_;
  mutable Schedule default_;
  mutable double default_cycles_ = 0;
};

}  // namespace whet
