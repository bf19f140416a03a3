// What `tune_misses` does, on a thread that no run waits for.
//
// It looks at the sizes after a second, and then less and less often. Where they have changed it
// asks the daemon to tune them, and once that job has ended it switches the session to the result.
// Meanwhile it compiles nothing, since the records change with every trial.
#pragma once

#include <string>

#include "client/session/engine.h"
#include "client/session/tuning/seen_sizes.h"

namespace whet::session {

// Counts from 1, and is higher in the child of a fork, where none of these threads exists.
int ProcessGeneration();

// Both arguments must last until StopTuningMisses has returned. The thread also stops at the exit
// of the process.
void StartTuningMisses(Engine& engine, SeenSizes& seen);
// These do nothing for an engine that has no thread in this process.
void StopTuningMisses(const Engine& engine);
std::string StatusOfMisses(const Engine& engine);

}  // namespace whet::session
