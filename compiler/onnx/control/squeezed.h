// A Squeeze without axes drops an axis in just those runs where its size is 1, but a program has
// fixed ranks. So the axis stays, and is followed through the nodes that compute the same values
// with or without it. A model's output then loses it when it is handed over. Before any other use,
// the run checks that the size is not 1.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "compiler/onnx/node.h"

namespace whet::importer {

// An axis that a tensor lacks, by the standard, in a run where its size is 1.
struct SqueezedAxis {
  int from_back = 0;  // 0 for the last axis.
  Extent extent;
  Condition present;
  const FileNode* squeeze = nullptr;

  bool operator==(const SqueezedAxis& other) const {
    return from_back == other.from_back && extent == other.extent;
  }
};
using SqueezedAxes = std::vector<SqueezedAxis>;  // Outermost first.

// Whether the node is such a Squeeze.
bool SqueezesAll(const FileNode& node, std::span<const std::optional<Tensor>> inputs);

// Those of the result of such a Squeeze.
SqueezedAxes AxesInDoubt(const Node& squeeze, const Tensor& result);

// Those of a node's outputs, given those of each of its inputs. Absent if the node would
// compute something else without them.
std::optional<SqueezedAxes> CarrySqueezedAxes(Node& node, std::span<const SqueezedAxes> inputs);

}  // namespace whet::importer
