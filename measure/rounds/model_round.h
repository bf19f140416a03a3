#pragma once

#include "absl/status/statusor.h"
#include "measure/rounds/round.h"
#include "proto/whet.pb.h"

namespace whet {

// Loads the models one after the other on made-up data, checks that they agree, and times them in
// alternation. The first that runs is the one that the others are compared with and timed beside.
// Model i uses progress slot i. Fails only where no model is at fault.
absl::StatusOr<v1::Results> MeasureModels(const Bench& bench, const v1::ModelRound& round);

}  // namespace whet
