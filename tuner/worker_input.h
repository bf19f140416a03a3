// Checks what a worker sends, which may hold anything.
#pragma once

#include "absl/status/statusor.h"
#include "proto/whet.pb.h"
#include "tuner/capabilities.h"

namespace whet {

// Fails if the description is not fit to be stored and shown, or is of another code generator.
absl::StatusOr<Capabilities> CapabilitiesOf(const v1::Worker& worker);

// Bounds the counts and the texts. A time that makes no sense costs only its own trial, later.
absl::Status CheckResults(const v1::Results& results);

}  // namespace whet
