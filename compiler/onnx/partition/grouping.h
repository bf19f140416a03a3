// Groups the nodes that Whet may take.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "compiler/onnx/partition/dataflow.h"

namespace whet::partition {

// Nodes that Whet and the runtime take turns to run. Each comes after those that it reads.
struct Phase {
  std::vector<int> left;  // The runtime's, which come first.
  std::vector<int> taken;
};

// As few phases as there can be, for the nodes in `flow.order()`, except that one which would read
// very many of the runtime's results is split.
//
// A node runs as early as it can, except for those that are of use only beside their readers: what
// follows from constants and shapes, which is worked out when compiling, and DequantizeLinear,
// without which a product would run in floats. If only the runtime reads a constant or a
// DequantizeLinear, it is the runtime's too.
std::vector<Phase> GroupIntoPhases(const Dataflow& flow, const std::vector<bool>& takeable);

// Judges whether a piece gains more than the call and the copies at its ends cost.
class Worth {
 public:
  explicit Worth(const Dataflow& flow);

  // A rough measure of the work in `nodes`.
  int64_t Of(std::span<const int> nodes) const;
  // `nodes` in their order, without the connected parts that are too small to pay.
  std::vector<int> PartsThatPay(std::span<const int> nodes) const;

 private:
  const Dataflow& flow_;
  std::vector<int64_t> weights_;
};

}  // namespace whet::partition
