// A point whose target has a GPU. Its few schedules are all timed, beside each other, so nothing is
// searched there and no code for the CPU is run.
#include <algorithm>

#include "compiler/schedule/device.h"
#include "tuner/jobs/point.h"

namespace whet {

std::optional<Batch> Point::CompareOnDevice(
    std::span<const Schedule> schedules,
    const google::protobuf::Map<std::string, std::string>& libraries) {
  if (is_confirming() || !fault_.empty()) return std::nullopt;
  Batch batch{.confirm = true};
  std::vector<Schedule> offered(schedules.begin(), schedules.end());
  offered.insert(offered.end(), rivals_.begin(), rivals_.end());
  for (const Schedule& schedule : offered) {
    const auto version = libraries.find(LibraryOf(schedule.backend));
    if (version != libraries.end() && NeedsConfirming(schedule, version->second) &&
        std::ranges::count(batch.candidates, schedule) == 0) {
      batch.candidates.push_back(schedule);
    }
  }
  if (batch.candidates.empty()) return std::nullopt;

  // The others are skipped if the incumbent fails.
  const auto record = std::ranges::find_if(confirmed_, [&](const KnownSchedule* known) {
    return libraries.count(LibraryOf(known->schedule.backend)) > 0 &&
           !HasFailedForGood(known->schedule);
  });
  const auto failures = [&](const Schedule& schedule) {
    const auto known = known_.find(schedule.ToString());
    return known == known_.end() ? 0 : known->second.failures;
  };
  batch.incumbent = record != confirmed_.end() ? (*record)->schedule
                                               : std::ranges::min(batch.candidates, {}, failures);
  std::erase(batch.candidates, batch.incumbent);
  batch.new_trials = tried_.contains(FingerprintOf(batch.incumbent.ToString())) ? 0 : 1;
  trials_under_way_ += batch.new_trials;
  siblings_->confirming = true;
  return batch;
}

}  // namespace whet
