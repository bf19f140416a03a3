// Conform and BroadcastTo for an input of a node, which they then stand in for.
#pragma once

#include <utility>

#include "compiler/onnx/conditions.h"

namespace whet::importer {

inline absl::Status ConformInput(Node& node, int position, const Shape& shape) {
  WHET_ASSIGN_OR_RETURN(Tensor tensor, Conform(node, node.input(position), shape));
  node.ReplaceInput(position, std::move(tensor));
  return absl::OkStatus();
}

inline absl::Status BroadcastInput(Node& node, int position, const Shape& shape) {
  WHET_ASSIGN_OR_RETURN(Tensor tensor, BroadcastTo(node, node.input(position), shape));
  node.ReplaceInput(position, std::move(tensor));
  return absl::OkStatus();
}

}  // namespace whet::importer
