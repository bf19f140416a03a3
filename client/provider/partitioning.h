// Asks `whet` how it would divide a graph.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "client/provider/api.h"
#include "client/provider/piece.h"
#include "client/provider/serialize.h"
#include "client/provider/settings.h"

namespace whet::provider {

struct PiecePlan {
  std::vector<size_t> nodes;  // Places in Graph::GetNodes.
  std::vector<std::string> inputs;
  SizeInputs size_inputs;
  SerializedGraph source;
  std::vector<std::string> dimensions;  // The names of its free ones.
  std::vector<std::string> dims;        // For Options::dims, where the user gives none.
};

// It points into the graph's memory.
struct Partitioning {
  std::vector<PiecePlan> pieces;
  // The other nodes. The reason is empty for one that has been given to a provider.
  Exclusions left;
  // Some node could not be taken whatever the shapes were, so nor can a node that holds the graph.
  bool has_obstacle = false;
};

Partitioning Partition(Ort::ConstGraph graph, const Settings& settings,
                       const session::Observer& observer);

}  // namespace whet::provider
