// An LSTM whose matrix products are not those of floats.
#pragma once

#include <functional>

#include "absl/status/statusor.h"
#include "compiler/onnx/node.h"

namespace whet::importer {

// Multiplies the last axis of `x` by one direction's matrix, of the weights at position `input`.
using GateProduct =
    std::function<absl::StatusOr<Tensor>(const Tensor& x, int input, int direction)>;

// `node` has the inputs and attributes of LSTM, but only the shapes of its two matrices are used.
absl::Status ImportLstmWithProducts(Node& node, GateProduct product);

}  // namespace whet::importer
