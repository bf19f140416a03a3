#include "compiler/onnx/order.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_join.h"
#include "compiler/onnx/operators/operators.h"

namespace whet::importer {
namespace {

constexpr size_t kMostNamesListed = 8;

// Null for an input or an initializer.
using Producers = absl::flat_hash_map<std::string, const FileNode*>;

std::string NodeName(const FileNode& node) {
  return Quoted(node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name);
}

absl::StatusOr<Producers> FindProducers(const File& file) {
  Producers producers;
  for (const auto& [name, tensor] : file.initializers) producers[name] = nullptr;
  const auto define = [&](const std::string& name, const FileNode* node) {
    if (producers.emplace(name, node).second) return absl::OkStatus();
    return BadInput("the tensor ", Quoted(name), " is defined twice");
  };
  for (const FileInput& input : file.inputs) WHET_RETURN_IF_ERROR(define(input.name, nullptr));
  for (const FileNode& node : file.nodes) {
    for (const std::string& output : node.outputs) {
      if (!output.empty()) WHET_RETURN_IF_ERROR(define(output, &node));
    }
  }
  return producers;
}

// Depth first, with a stack of its own, since a graph may be as deep as it has nodes.
absl::Status AppendWithInputs(const FileNode* root, const Producers& producers,
                              absl::flat_hash_map<const FileNode*, bool>& finished,
                              std::vector<const FileNode*>& order) {
  std::vector<std::pair<const FileNode*, size_t>> path;  // Each node with its next input.
  if (root != nullptr && finished.emplace(root, false).second) path.emplace_back(root, 0);
  while (!path.empty()) {
    const FileNode* node = path.back().first;
    if (path.back().second == node->inputs.size()) {
      finished[node] = true;
      order.push_back(node);
      path.pop_back();
      continue;
    }
    const std::string& input = node->inputs[path.back().second++];
    if (input.empty()) continue;
    const auto producer = producers.find(input);
    if (producer == producers.end()) {
      return BadInput(DescribeNode(*node), " reads ", Quoted(input), ", which nothing defines");
    }
    if (producer->second == nullptr) continue;
    const auto [state, fresh] = finished.emplace(producer->second, false);
    if (fresh) {
      path.emplace_back(producer->second, 0);
    } else if (!state->second) {
      return BadInput("the tensor ", Quoted(input), " depends on itself");
    }
  }
  return absl::OkStatus();
}

std::string ListSome(std::vector<std::string> names) {
  const size_t count = names.size();
  if (count <= kMostNamesListed) return absl::StrJoin(names, ", ");
  names.resize(kMostNamesListed);
  return Cat(absl::StrJoin(names, ", "), " and ", count - kMostNamesListed, " more");
}

std::string Advice(const FileNode& node) {
  if (node.domain == "com.microsoft") {
    return node.op.starts_with("Q") || node.op.find("Quantize") != std::string::npos
               ? "Quantise the model in the QDQ format, which uses only standard operators."
               : "Use the file as it was exported, before ONNX Runtime optimised it.";
  }
  if (!node.domain.empty()) {
    return "Export with standard operators only; onnx.inliner expands a model's own functions.";
  }
  if (node.op == "If" || node.op == "Loop" || node.op == "Scan") {
    return "Control flow is not compiled: export by tracing, with fixed shapes if need be.";
  }
  return "";
}

absl::Status CheckOperators(const std::vector<const FileNode*>& order, const Producers& producers) {
  std::map<std::string, std::vector<std::string>> nodes_by_operator;
  std::set<std::string> advice;
  std::vector<std::string> cut;  // The last tensors that can be computed.
  absl::flat_hash_set<const FileNode*> unreachable;
  for (const FileNode* node : order) {
    const auto producer = [&](const std::string& input) {
      return input.empty() ? nullptr : producers.at(input);
    };
    const bool reachable = std::ranges::none_of(node->inputs, [&](const std::string& input) {
      return unreachable.contains(producer(input));
    });
    const bool supported = FindOperator(*node) != nullptr;
    if (!reachable || !supported) unreachable.insert(node);
    if (supported) continue;
    const std::string name = node->domain.empty() ? node->op : Cat(node->domain, ".", node->op);
    nodes_by_operator[Escaped(name)].push_back(NodeName(*node));
    advice.insert(Advice(*node));
    for (const std::string& input : node->inputs) {
      if (reachable && producer(input) != nullptr && !producer(input)->inputs.empty() &&
          cut.size() < kMostNamesListed && std::ranges::count(cut, Escaped(input)) == 0) {
        cut.push_back(Escaped(input));
      }
    }
  }
  if (nodes_by_operator.empty()) return absl::OkStatus();

  std::string message = "these operators are not supported:";
  for (auto& [name, nodes] : nodes_by_operator) {
    message += Cat("\n  ", name, ", in node", nodes.size() > 1 ? "s " : " ", ListSome(nodes));
  }
  for (const std::string& line : advice) message += line.empty() ? "" : Cat("\n", line);
  return BadInput(message, "\nTo compile what comes before them, cut the model with --outputs ",
                  cut.empty() ? "NAME,..." : absl::StrJoin(cut, ","));
}

}  // namespace

absl::StatusOr<std::vector<const FileNode*>> OrderNodes(const File& file,
                                                        const std::vector<std::string>& outputs) {
  WHET_ASSIGN_OR_RETURN(const Producers producers, FindProducers(file));
  absl::flat_hash_map<const FileNode*, bool> finished;
  std::vector<const FileNode*> order;
  for (const std::string& output : outputs) {
    const auto producer = producers.find(output);
    if (producer == producers.end()) {
      return BadInput("the model has no tensor ", Quoted(output), " to use as an output");
    }
    WHET_RETURN_IF_ERROR(AppendWithInputs(producer->second, producers, finished, order));
  }
  WHET_RETURN_IF_ERROR(CheckOperators(order, producers));
  return order;
}

std::string DescribeNode(const FileNode& node) {
  return Cat("node ", NodeName(node), " (", Escaped(node.op), ")");
}

}  // namespace whet::importer
