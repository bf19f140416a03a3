// Writes a graph of the runtime as an ONNX model, which is how `whet` gets to see it.
#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "client/provider/api.h"
#include "client/provider/settings.h"
#include "client/session/source.h"

namespace whet::provider {

// Why nodes may not be taken, by their place in Graph::GetNodes.
using Exclusions = std::map<size_t, std::string>;

struct SerializedGraph {
  std::string model;  // A ModelProto.
  // Its external data, one file for each large constant. It points into the runtime's memory, and
  // is valid for as long as the graph.
  std::vector<session::MemoryFile> data;

  // It points into this object.
  session::Source AsSource() const {
    return session::MemoryModel{{"model.onnx", {std::as_bytes(std::span(model))}}, data};
  }
};

// The model has all of the graph's nodes, in their order. Those that are `excluded` are written as
// an operator that Whet lacks, and any that cannot be written is added to them. Its inputs are the
// values that only a run knows: also captured ones, and initializers that a run may override.
// The runtime checks no shapes at the edge of a body, so there only their ranks are written.
//
// Equal graphs give equal bytes, which the cache relies on.
SerializedGraph Serialize(Ort::ConstGraph graph, const Settings& settings, Exclusions& excluded);

}  // namespace whet::provider
