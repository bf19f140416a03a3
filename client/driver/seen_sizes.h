// The sizes that a host program has run a model at, in the terms that jobs and records have.
#pragma once

#include <istream>
#include <string>

#include "absl/status/statusor.h"
#include "client/driver/model_flags.h"
#include "compiler/ir/model.h"
#include "proto/whet.pb.h"

namespace whet {

// As LookupRequest::model_key. It covers the graph and any typical sizes that the flags name, but
// neither weights nor ranges. Empty if the model has no free dimension.
std::string ModelKey(const Model& model, const ModelFlags& flags);

// Reads a list such as
//
//   [{"shapes": [[8, 37], [8, 37]], "seconds": 1.5, "run_seconds": 0.0125}]
//
// with a shape for each input. The result has a point for each distinct size, with its seconds as
// its share. Fails if a shape is missing, or is one that the model does not allow.
absl::StatusOr<v1::Mix> ReadSeenSizes(std::istream& text, const Model& model);

}  // namespace whet
