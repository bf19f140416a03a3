// A model's inputs and outputs as ONNX Runtime shows them.
#pragma once

#include "client/session/cache/cache.h"
#include "compiler/runtime/interface.h"

namespace whet::session {

// `declared` is as in HeldModel::declarations. ONNX Runtime adds to the outputs what it can infer,
// and this takes the same from a library of the model.
Json WithInferredOutputs(Json declared, const whet_descriptor& library);

}  // namespace whet::session
