// Makes some of a graph's nodes into a model of their own.
#pragma once

#include <onnx/onnx_pb.h>

#include <span>
#include <string>
#include <vector>

#include "compiler/onnx/partition/boundary.h"
#include "compiler/onnx/partition/dataflow.h"
#include "compiler/onnx/partition/partition.h"

namespace whet::partition {

struct Cut {
  onnx::ModelProto model;
  // The values that the nodes need from outside and that `boundary` knows nothing of.
  std::vector<std::string> unknown;
  std::vector<SizeInput> size_inputs;
};

// The model's outputs are the values that are read outside `nodes`, where the nodes that no output
// depends on count as outside if `dead_nodes_stay`. Its inputs have the shapes in `boundary`, each
// extent a number, a name, or a formula of other inputs' dimensions.
//
// A list of sizes that comes from an earlier piece would make each of its elements a size that only
// a run knows. So the model puts it together again, from constants and from the shapes of its
// `size_inputs`. No other input's axis will do, since axes of one name may differ in a run.
//
// REQUIRES: each of `nodes` comes after those that it reads.
Cut CutOut(const Dataflow& flow, std::span<const int> nodes, bool dead_nodes_stay,
           Boundary& boundary);

}  // namespace whet::partition
