// A job as people and scripts see it.
#pragma once

#include <string>

#include "client/cli/output.h"
#include "client/driver/observer.h"
#include "proto/whet.pb.h"

namespace whet {

// "queued", "running", "done", "failed" or "cancelled".
std::string StateName(const v1::Job& job);

// "412 trials, 25.1 ms -> 21.0 ms (1.20x), 1:15 left".
std::string ProgressLine(const v1::Job& job);

// "job 3 done after 2:00: 1811 trials (2 failed), 25.1 ms -> 20.2 ms (1.24x)".
std::string OutcomeLine(const v1::Job& job);

Json JobJson(const v1::Job& job);

// Prints on standard error. Progress is one line that is redrawn on a terminal, and a line now and
// then in a log. The redrawn line is erased when the job ends or the observer is destroyed.
Observer PrintingObserver();

}  // namespace whet
