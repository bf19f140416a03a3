// Validates what a worker sends, which is not trusted.
#pragma once

#include "absl/status/statusor.h"
#include "proto/whet.pb.h"
#include "tuner/capabilities.h"

namespace whet {

// Fails if the worker has another code generator, or text that cannot be stored and shown.
absl::StatusOr<Capabilities> CapabilitiesOf(const v1::Worker& worker);

// Checks only counts and texts. An invalid time is found later, and drops only its own trial.
absl::Status CheckResults(const v1::Results& results);

}  // namespace whet
