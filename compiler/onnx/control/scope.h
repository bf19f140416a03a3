// Imports the nodes of a graph, and through them its subgraphs.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "compiler/onnx/control/guesses.h"
#include "compiler/onnx/control/loop_builder.h"
#include "compiler/onnx/control/squeezed.h"
#include "compiler/onnx/control/value.h"
#include "compiler/onnx/node.h"

namespace whet::importer {

// What trying a subgraph has shown. A subgraph may have to be imported again, and with it all those
// inside it. These spare the inner ones their trials, which would take exponential time.
struct Findings {
  // Only one arm of an If can be compiled.
  struct Verdict {
    int arm = 0;
    bool guess = false;  // Either arm would do.
    std::string reason;
  };
  struct LoopPlan {
    VaryingAxes varying;
    bool conditional = false;  // It may end before its trip count.
    bool unrolled = false;
    bool peeled = false;           // The first turn is imported ahead of the loop.
    bool reads_sequences = false;  // The body does more with a carried sequence than append to it.
  };

  // By the node, and by what it reads.
  std::map<std::pair<const FileNode*, std::string>, Verdict> verdicts;
  std::map<const FileNode*, LoopPlan> loops;
  int64_t nodes_left = 0;  // How many more nodes of subgraphs may be imported.

  // The Ifs, Loops and Squeezes whose results were given one of several ranks, so that a run which
  // needs another fails.
  std::set<const FileNode*> assumed_ranks;
  // Those of them for which the inputs' shapes do not tell whether a run will fail.
  std::set<const FileNode*> ranks_checked_late;
  // If set, it is shown each node that has been imported, in subgraphs too.
  std::function<void(Node&)> on_imported;
};

// The values of one graph's names.
class Scope {
 public:
  // For the model's own graph. The arguments outlive it.
  Scope(const FileGraph& graph, Builder& builder, Findings& findings, Guesses& guesses);

  Findings& findings() const { return findings_; }
  Guesses& guesses() const { return guesses_; }

  // Says that the results of `node` have their ranks only in runs in which `slack` is 0 or more.
  void NoteAssumedRank(const FileNode& node, const Extent& slack);

  void Define(const std::string& name, Value value) { values_[name] = std::move(value); }
  // Looks in the graphs around this one too. The run checks that no squeezed axis is missing.
  absl::StatusOr<Value> Find(const std::string& name);
  absl::StatusOr<Value> FindUnchecked(const std::string& name);
  // For one of the model's outputs, which may keep its squeezed axes.
  absl::StatusOr<Tensor> FindOutput(const std::string& name);
  SqueezedAxes SqueezedAxesOf(const std::string& name) const;

  // REQUIRES: each comes after those that it reads. The status is NotFound for an operator that is
  // not supported, and may be those of value.h.
  absl::Status AddNodes(const std::vector<const FileNode*>& nodes);

  // Adds the subgraph of one of this graph's nodes to the innermost open block, and returns its
  // outputs.
  absl::StatusOr<Values> Import(const FileGraph& subgraph, const Values& inputs);

 private:
  void RequireSqueezedAxes(const std::string& name);
  absl::StatusOr<Values> Outputs(const FileNode& description);
  absl::StatusOr<Values> SqueezeAll(const FileNode& description, const Values& inputs);
  SqueezedAxes CarryOrRequireSqueezedAxes(const FileNode& description, const Values& inputs);
  absl::Status DefineInputs(const Values& inputs);

  const FileGraph& graph_;
  Builder& builder_;
  Findings& findings_;
  Guesses& guesses_;
  Scope* outer_ = nullptr;
  int depth_ = 0;
  absl::flat_hash_map<std::string, Value> values_;
  absl::flat_hash_map<std::string, SqueezedAxes> squeezed_;  // Of some of those.
};

// A node that has subgraphs, or takes or gives something other than tensors.
struct ControlNode {
  // Each fails if the input or attribute is missing or of another kind.
  absl::StatusOr<Tensor> TensorAt(int position) const;
  absl::StatusOr<Sequence> SequenceAt(int position) const;
  absl::StatusOr<const FileGraph*> Graph(const std::string& attribute) const;

  Node& node;  // Has only those inputs that are tensors.
  const Values& inputs;
  Scope& scope;
};

struct ControlOperator {
  std::string_view name;
  int most_inputs;
  std::vector<std::string_view> attributes;
  absl::StatusOr<Values> (*import)(const ControlNode&);
};

// Null if the node is an ordinary one.
const ControlOperator* FindControlOperator(const FileNode& node);

// The parts of the table, each in the file of that name.
std::vector<ControlOperator> BranchOperators();
std::vector<ControlOperator> LoopOperators();
std::vector<ControlOperator> ScanOperators();
std::vector<ControlOperator> SequenceOperators();

}  // namespace whet::importer
