// The most arithmetic that this machine can do, found by doing nothing else.
#pragma once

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

// With the target's instructions and threads. Requires a target that this machine can run, and
// takes a fifth of a second.
Peak MeasurePeak(const Target& target);

}  // namespace whet
