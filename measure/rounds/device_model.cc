#include "measure/rounds/device_model.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "compiler/schedule/device.h"

namespace whet {

void RemoveWaits(const LoadedModel& model, double run_us, std::span<int64_t> step_ns) {
  constexpr int64_t kLeastShare = 10;  // A step keeps at least a tenth of its time.
  std::vector<size_t> queued;
  for (size_t step = 0; step < step_ns.size(); ++step) {
    const std::string& schedule = model.source->steps[step].schedule;
    const std::string_view backend = std::string_view(schedule).substr(0, schedule.find(' '));
    if (IsDeviceBackend(backend) && !IsCopyBackend(backend)) queued.push_back(step);
  }
  const int64_t waits_ns =
      std::reduce(step_ns.begin(), step_ns.end()) - static_cast<int64_t>(run_us * 1e3);
  if (waits_ns <= 0) return;
  for (const size_t step : queued) {
    step_ns[step] =
        std::max(step_ns[step] - waits_ns / std::ssize(queued), step_ns[step] / kLeastShare);
  }
}

}  // namespace whet
