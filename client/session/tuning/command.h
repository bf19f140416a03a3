#pragma once

#include <string>
#include <vector>

#include "client/session/engine.h"
#include "client/session/tuning/seen_sizes.h"

namespace whet::session {

// Runs `whet tune --json FLAG` for the engine's model at these sizes, and returns what it prints.
// An interruption ends only the search, unless the observer is in the background.
std::string RunTune(const Engine& engine, const std::vector<SeenSize>& sizes,
                    const std::string& flag, const Observer& observer);

}  // namespace whet::session
