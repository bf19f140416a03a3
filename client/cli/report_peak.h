// The most arithmetic that this machine can do, found by doing nothing else.
#pragma once

#include <optional>
#include <string>

#include "compiler/schedule/target.h"

namespace whet {

struct Peak {
  struct Rate {
    double operations_per_us = 0;  // A multiply and an add count as two.
    std::string instruction;       // What was timed.
  };
  Rate floats;  // f32.
  Rate bytes;   // Products of 8-bit integers, summed exactly.
  // Fewer than the target's if this process may not use so many. The rates are scaled up then.
  int threads_timed = 1;
};

// Takes a fifth of a second, on all of the target's threads. Nothing unless the target is this
// machine's own.
std::optional<Peak> MeasurePeak(const Target& target);

}  // namespace whet
