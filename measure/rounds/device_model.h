// What timing a whole model needs if some of its steps run on a GPU.
#pragma once

#include <cstdint>
#include <span>

#include "measure/rounds/model_loader.h"

namespace whet {

// A profile waits for the device after each step, which a real run does not. This takes the time of
// that waiting, in equal parts, from the steps that would only have been queued. `run_us` is the
// time of a run without a profile.
void RemoveWaits(const LoadedModel& model, double run_us, std::span<int64_t> step_ns);

}  // namespace whet
