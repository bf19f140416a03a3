#include "compiler/onnx/operators/opaque/constants.h"

#include <algorithm>
#include <set>
#include <string>

#include "compiler/ir/reference/evaluate.h"

namespace whet::importer {
namespace {

constexpr size_t kMostConstantTensors = 512;
constexpr int64_t kMostShapeOperations = 1 << 14;
constexpr int64_t kMostPrepackOperations = 1 << 28;
constexpr double kMostEvaluatedOperations = 1 << 24;

struct ConstantGraph {
  Program program;
  Arrays values;
  std::set<std::string> seen;
};

// Adds `tensor` after all that it is made from, unless that is too much or not constant.
bool AddToConstantGraph(const Builder& builder, const Tensor& tensor, ConstantGraph& graph) {
  if (!graph.seen.insert(tensor.name).second) return true;
  const Facts& facts = builder.facts(tensor);
  if (!facts.constant || graph.seen.size() > kMostConstantTensors) return false;
  if (facts.array) {
    graph.program.operands.push_back({tensor, true});
    graph.values.emplace(tensor.name, *facts.array);
    return true;
  }
  const Stage* stage = builder.Producer(tensor);
  if (stage == nullptr) return false;
  for (const Expr& read : Reads(stage->body)) {
    if (!AddToConstantGraph(builder, read->tensor, graph)) return false;
  }
  graph.program.stages.push_back(*stage);
  return true;
}

std::optional<ConstantGraph> ConstantGraphOf(const Builder& builder, const Tensor& tensor) {
  ConstantGraph graph;
  if (!AddToConstantGraph(builder, tensor, graph) || !Symbols(graph.program).empty()) {
    return std::nullopt;
  }
  return graph;
}

}  // namespace

bool IsPrepackable(const Builder& builder, const Tensor& tensor) {
  return ConstantGraphOf(builder, tensor).has_value();
}

bool IsBetterDoneAhead(const Builder& builder, const std::vector<Tensor>& tensors,
                       const Extent& operations) {
  const int64_t count = operations.AsConstant().value_or(Index::kLimit);
  return count <= kMostPrepackOperations && std::ranges::all_of(tensors, [&](const Tensor& tensor) {
           return count <= kMostShapeOperations ? builder.facts(tensor).constant
                                                : IsPrepackable(builder, tensor);
         });
}

std::optional<Array> ValueWhenCompiling(const Builder& builder, const Tensor& tensor) {
  if (const std::optional<Array>& array = builder.facts(tensor).array) return array;
  std::optional<ConstantGraph> graph = ConstantGraphOf(builder, tensor);
  if (!graph) return std::nullopt;
  graph->program.outputs = {tensor.name};
  double operations = CountOperations(graph->program, {});
  for (const Stage& stage : graph->program.stages) {
    operations += static_cast<double>(ElementCount(stage.tensor.shape).constant_term());
  }
  if (operations > kMostEvaluatedOperations) return std::nullopt;
  const absl::StatusOr<Arrays> outputs = Evaluate(graph->program, graph->values);
  return outputs.ok() ? std::optional(outputs->at(tensor.name)) : std::nullopt;
}

}  // namespace whet::importer
