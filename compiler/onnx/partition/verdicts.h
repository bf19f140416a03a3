// Which nodes must stay behind, and why.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "compiler/onnx/partition/dataflow.h"
#include "compiler/onnx/partition/partition.h"

namespace whet::partition {

class Verdicts {
 public:
  // Starts with the nodes whose operators or element types Whet lacks.
  explicit Verdicts(const Dataflow& flow);

  // The first reason for a node counts. Sequences and optionals cannot pass between Whet and the
  // runtime, so the nodes that are joined to this one by those stay as well.
  void Leave(int node, LeftNode::Cause cause, const std::string& reason);
  void Leave(int node, LeftNode::Cause cause, const absl::Status& status);
  // Leaves those among `nodes` that read one of `values`, whose types or ranks are not known.
  void LeaveReaders(std::span<const std::string> values, std::span<const int> nodes);
  // The ranks that the file declares for the node's results, and for what follows from those, hold
  // only in some runs.
  void DistrustRanks(int node) { ranks_vary_[node] = true; }

  // For each node, whether Whet may take it. First leaves those that read a value of unknown rank.
  std::vector<bool> Takeable();
  // For a node that is in no piece.
  LeftNode Describe(int node) const;

 private:
  struct Verdict {
    LeftNode::Cause cause;
    std::string reason;
  };

  void LeaveForLackOfRank(int node, const std::string& value);

  const Dataflow& flow_;
  std::vector<std::optional<Verdict>> verdicts_;
  std::vector<bool> ranks_vary_;
};

}  // namespace whet::partition
