#include "compiler/onnx/functions.h"

#include <algorithm>
#include <memory>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "compiler/onnx/order.h"
#include "proto/status.h"

namespace whet::importer {
namespace {

// Of the names and attributes of all copies together.
constexpr int64_t kMaxExpandedBytes = 256 << 20;

// One call of a function, or the model's own graph, whose names stay as they are.
struct CallFrame {
  const FileNode* call = nullptr;  // With its own names and attributes already replaced.
  const FileFunction* function = nullptr;
  int depth = 0;
};

// What the names of one graph in a function's body become.
struct Renaming {
  Renaming* outer = nullptr;
  absl::flat_hash_map<std::string, std::string> names;
};

constexpr int64_t kStringBytes = 32;  // Beside its characters.

int64_t NodeBytes(const FileNode& node) {
  int64_t bytes = sizeof(node) + node.name.size() + node.op.size() + node.domain.size();
  for (const std::string& name : node.inputs) bytes += kStringBytes + name.size();
  for (const std::string& name : node.outputs) bytes += kStringBytes + name.size();
  for (const auto& [name, attribute] : node.attributes) bytes += sizeof(attribute) + name.size();
  return bytes;
}

// Copies of a tensor share its elements. Copies of a subgraph are shared too, but each is imported.
int64_t AttributeBytes(const Attribute& attribute) {
  int64_t bytes = 0;
  if (const auto* text = std::get_if<std::string>(&attribute)) return std::ssize(*text);
  if (const auto* list = std::get_if<std::vector<int64_t>>(&attribute))
    return 8 * std::ssize(*list);
  if (const auto* list = std::get_if<std::vector<double>>(&attribute)) return 8 * std::ssize(*list);
  if (const auto* list = std::get_if<std::vector<std::string>>(&attribute)) {
    for (const std::string& text : *list) bytes += kStringBytes + text.size();
  } else if (const auto* graph = std::get_if<Subgraph>(&attribute)) {
    for (const FileNode& node : (*graph)->nodes) {
      VisitNodes(node, [&](const FileNode& inner) { bytes += NodeBytes(inner); });
    }
  }
  return bytes;
}

absl::Status TooManyCalls() {
  return BadInput("the model's functions expand to more than the limit of ", kMaxNodes,
                  " nodes or ", kMaxExpandedBytes >> 20, " MB");
}

class FunctionExpander {
 public:
  absl::Status Define(const FileFunction& function) {
    const auto key = std::tuple(function.domain, function.name, function.overload);
    if (functions_.emplace(key, &function).second) return absl::OkStatus();
    return BadInput("two functions are named ", Quoted(function.name));
  }

  absl::StatusOr<std::vector<FileNode>> Expand(const FileGraph& graph) {
    WHET_RETURN_IF_ERROR(Count(graph.nodes, 0).status());
    ReserveNames(graph);
    std::vector<FileNode> nodes;
    Renaming none;
    WHET_RETURN_IF_ERROR(Append(graph.nodes, {}, none, nodes));
    return nodes;
  }

 private:
  const FileFunction* Called(const FileNode& node) const {
    const auto found = functions_.find(std::tuple(node.domain, node.op, node.overload));
    return found == functions_.end() ? nullptr : found->second;
  }

  // How many nodes and calls these expand to, found without expanding them.
  absl::StatusOr<int64_t> Count(const std::vector<FileNode>& nodes, int depth) {
    int64_t count = 0;
    std::vector<const FileFunction*> called;
    for (const FileNode& node : nodes) {
      VisitNodes(node, [&](const FileNode& inner) {
        ++count;
        if (const FileFunction* function = Called(inner)) called.push_back(function);
      });
    }
    for (const FileFunction* function : called) {
      if (counts_.emplace(function, -1).second) {
        WHET_RETURN_IF_ERROR(CheckDepth(depth));
        WHET_ASSIGN_OR_RETURN(const int64_t inner, Count(function->nodes, depth + 1));
        counts_[function] = inner;
      }
      if (counts_[function] < 0) {
        return BadInput("the function ", Quoted(function->name), " calls itself");
      }
      count += counts_[function];
      if (count > kMaxNodes) return TooManyCalls();
    }
    return count;
  }

  static absl::Status CheckDepth(int depth) {
    if (depth < kMaxCallDepth) return absl::OkStatus();
    return BadInput("functions and subgraphs are nested more than ", kMaxCallDepth, " deep");
  }

  absl::Status Spend(int64_t bytes) {
    bytes_left_ -= bytes;
    return bytes_left_ < 0 ? TooManyCalls() : absl::OkStatus();
  }

  void ReserveNames(const FileGraph& graph) {
    for (const FileInput& input : graph.inputs) used_.insert(input.name);
    for (const auto& [name, tensor] : graph.initializers) used_.insert(name);
    used_.insert(graph.outputs.begin(), graph.outputs.end());
    for (const FileNode& node : graph.nodes) {
      used_.insert(node.inputs.begin(), node.inputs.end());
      used_.insert(node.outputs.begin(), node.outputs.end());
      for (const auto& [name, attribute] : node.attributes) {
        if (const auto* inner = std::get_if<Subgraph>(&attribute)) ReserveNames(**inner);
      }
    }
  }

  static std::string NameInCall(const CallFrame& frame, const std::string& name) {
    constexpr size_t kLongestPrefix = 200;
    const std::string call = NameOfNode(*frame.call);
    return Cat(call.size() > kLongestPrefix ? "..." : call, "/", name);
  }

  // Gives a name that a body defines one that nothing else in the model has.
  void Declare(const std::string& name, const CallFrame& frame, Renaming& renaming) {
    if (frame.call == nullptr || name.empty() || renaming.names.contains(name)) return;
    const std::string wanted = NameInCall(frame, name);
    std::string fresh = wanted;
    while (!used_.insert(fresh).second) fresh = Cat(wanted, "#", ++copies_[wanted] + 1);
    bytes_left_ -= std::ssize(fresh);
    renaming.names[name] = std::move(fresh);
  }

  std::string Renamed(const std::string& name, const CallFrame& frame, Renaming& renaming) {
    if (frame.call == nullptr || name.empty()) return name;
    for (const Renaming* scope = &renaming; scope != nullptr; scope = scope->outer) {
      if (const auto found = scope->names.find(name); found != scope->names.end()) {
        bytes_left_ -= std::ssize(found->second);
        return bytes_left_ < 0 ? "" : found->second;
      }
    }
    // A body sees nothing of its caller, so this name stays undefined.
    Declare(name, frame, renaming);
    return renaming.names[name];
  }

  absl::StatusOr<Subgraph> CopyGraph(const FileGraph& graph, CallFrame frame, Renaming& outer) {
    WHET_RETURN_IF_ERROR(CheckDepth(frame.depth++));
    Renaming renaming{.outer = &outer};
    FileGraph copy{.inputs = graph.inputs, .declared_outputs = graph.declared_outputs};
    for (FileInput& input : copy.inputs) {
      Declare(input.name, frame, renaming);
      input.name = Renamed(input.name, frame, renaming);
    }
    const std::map<std::string, StoredTensor> sorted(graph.initializers.begin(),
                                                     graph.initializers.end());
    for (const auto& [name, tensor] : sorted) {
      Declare(name, frame, renaming);
      copy.initializers.emplace(Renamed(name, frame, renaming), tensor);
    }
    WHET_RETURN_IF_ERROR(Append(graph.nodes, frame, renaming, copy.nodes));
    for (FileInput& output : copy.declared_outputs) {
      output.name = copy.outputs.emplace_back(Renamed(output.name, frame, renaming));
    }
    return std::make_shared<const FileGraph>(std::move(copy));
  }

  // Null if the call leaves the attribute out and it has no default.
  static const Attribute* Referenced(const std::string& name, const CallFrame& frame) {
    if (frame.call == nullptr) return nullptr;
    for (const auto* attributes : {&frame.call->attributes, &frame.function->defaults}) {
      if (const auto found = attributes->find(name); found != attributes->end()) {
        return &found->second;
      }
    }
    return nullptr;
  }

  absl::StatusOr<FileNode> CopyNode(const FileNode& node, const CallFrame& frame,
                                    Renaming& renaming) {
    FileNode copy = node;
    if (frame.call != nullptr && !copy.name.empty()) copy.name = NameInCall(frame, copy.name);
    for (std::string& name : copy.inputs) name = Renamed(name, frame, renaming);
    for (std::string& name : copy.outputs) name = Renamed(name, frame, renaming);
    for (const auto& [name, attribute] : node.attributes) {
      if (const auto* graph = std::get_if<Subgraph>(&attribute)) {
        WHET_ASSIGN_OR_RETURN(copy.attributes[name], CopyGraph(**graph, frame, renaming));
        continue;
      }
      const auto* reference = std::get_if<AttributeReference>(&attribute);
      const Attribute* value = reference ? Referenced(reference->name, frame) : &attribute;
      if (value == nullptr) {
        copy.attributes.erase(name);
        continue;
      }
      if (frame.call != nullptr) WHET_RETURN_IF_ERROR(Spend(AttributeBytes(*value)));
      copy.attributes[name] = *value;
    }
    if (frame.call != nullptr) WHET_RETURN_IF_ERROR(Spend(NodeBytes(node)));
    return copy;
  }

  absl::Status Append(const std::vector<FileNode>& nodes, const CallFrame& frame,
                      Renaming& renaming, std::vector<FileNode>& result) {
    for (const FileNode& node : nodes) {
      for (const std::string& output : node.outputs) Declare(output, frame, renaming);
    }
    for (const FileNode& node : nodes) {
      WHET_ASSIGN_OR_RETURN(FileNode copy, CopyNode(node, frame, renaming));
      if (const FileFunction* function = Called(copy)) {
        WHET_RETURN_IF_ERROR(AppendCall({&copy, function, frame.depth + 1}, result));
      } else {
        result.push_back(std::move(copy));
      }
    }
    return absl::OkStatus();
  }

  absl::Status AppendCall(const CallFrame& frame, std::vector<FileNode>& result) {
    WHET_RETURN_IF_ERROR(CheckDepth(frame.depth - 1));
    const FileNode& call = *frame.call;
    const FileFunction& function = *frame.function;
    if (call.inputs.size() > function.inputs.size() ||
        call.outputs.size() > function.outputs.size()) {
      return BadInput(DescribeNode(call), " has more inputs or outputs than its function");
    }
    WHET_RETURN_IF_ERROR(Spend(std::ssize(function.inputs) * int64_t{sizeof(std::string)}));
    Renaming renaming;
    for (size_t i = 0; i < function.inputs.size(); ++i) {
      renaming.names[function.inputs[i]] = i < call.inputs.size() ? call.inputs[i] : "";
    }
    for (size_t i = 0; i < call.outputs.size(); ++i) {
      if (call.outputs[i].empty()) continue;
      const auto [known, fresh] = renaming.names.emplace(function.outputs[i], call.outputs[i]);
      if (fresh) continue;
      // The function returns one of its inputs, or one tensor twice.
      result.push_back({.op = "Identity",
                        .inputs = {known->second},
                        .outputs = {call.outputs[i]},
                        .opset = call.opset});
    }
    return Append(function.nodes, frame, renaming, result);
  }

  std::map<std::tuple<std::string, std::string, std::string>, const FileFunction*> functions_;
  absl::flat_hash_map<const FileFunction*, int64_t> counts_;  // -1 while it is being counted.
  absl::flat_hash_set<std::string> used_;
  absl::flat_hash_map<std::string, int> copies_;
  int64_t bytes_left_ = kMaxExpandedBytes;
};

}  // namespace

absl::StatusOr<std::vector<FileNode>> ExpandFunctions(const FileGraph& graph,
                                                      const std::vector<FileFunction>& functions) {
  FunctionExpander expander;
  for (const FileFunction& function : functions) WHET_RETURN_IF_ERROR(expander.Define(function));
  return expander.Expand(graph);
}

}  // namespace whet::importer
