#include "compiler/onnx/order.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "compiler/onnx/control/scope.h"
#include "compiler/onnx/operators/operators.h"

namespace whet::importer {
namespace {

constexpr size_t kMostNamesListed = 8;

// Null for an input or an initializer.
using Producers = absl::flat_hash_map<std::string, const FileNode*>;
using NodesByOperator = std::map<std::string, std::vector<const FileNode*>>;

absl::StatusOr<Producers> FindProducers(const FileGraph& graph) {
  Producers producers;
  const auto define = [&](const std::string& name, const FileNode* node) {
    if (producers.emplace(name, node).second) return absl::OkStatus();
    return BadInput("the tensor ", Quoted(name), " is defined twice");
  };
  for (const FileInput& input : graph.inputs) WHET_RETURN_IF_ERROR(define(input.name, nullptr));
  for (const auto& [name, tensor] : graph.initializers) producers[name] = nullptr;
  for (const FileNode& node : graph.nodes) {
    for (const std::string& output : node.outputs) {
      if (!output.empty()) WHET_RETURN_IF_ERROR(define(output, &node));
    }
  }
  return producers;
}

void AppendOuterNames(const FileGraph& graph, std::vector<std::string>& names) {
  absl::flat_hash_set<std::string> seen = {""};
  for (const FileInput& input : graph.inputs) seen.insert(input.name);
  for (const auto& [name, tensor] : graph.initializers) seen.insert(name);
  for (const FileNode& node : graph.nodes) seen.insert(node.outputs.begin(), node.outputs.end());
  const auto note = [&](const std::vector<std::string>& read) {
    for (const std::string& name : read) {
      if (seen.insert(name).second) names.push_back(name);
    }
  };
  for (const FileNode& node : graph.nodes) note(NamesRead(node));
  note(graph.outputs);
}

// Depth first, with a stack of its own, since a graph may be as deep as it has nodes.
class NodeSorter {
 public:
  NodeSorter(const Producers& producers, bool is_subgraph)
      : producers_(producers), is_subgraph_(is_subgraph) {}

  absl::Status Append(const FileNode* root) {
    if (root != nullptr && finished_.emplace(root, false).second) Enter(root);
    while (!path_.empty()) {
      Step& step = path_.back();
      if (step.next < step.reads.size()) {
        WHET_RETURN_IF_ERROR(FollowRead(step));
        continue;
      }
      finished_[step.node] = true;
      order_.push_back(step.node);
      path_.pop_back();
    }
    return absl::OkStatus();
  }

  std::vector<const FileNode*> Take() { return std::move(order_); }

 private:
  struct Step {
    const FileNode* node;
    std::vector<std::string> reads;
    size_t next = 0;
  };

  void Enter(const FileNode* node) { path_.push_back({node, NamesRead(*node)}); }

  absl::Status FollowRead(Step& step) {
    // A name that only a subgraph reads need not exist unless that subgraph is imported.
    const bool required = !is_subgraph_ && step.next < step.node->inputs.size();
    const std::string& name = step.reads[step.next++];
    if (name.empty()) return absl::OkStatus();
    const auto producer = producers_.find(name);
    if (producer == producers_.end() && required) {
      return BadInput(DescribeNode(*step.node), " reads ", Quoted(name), ", which nothing defines");
    }
    if (producer == producers_.end() || producer->second == nullptr) return absl::OkStatus();
    const auto [state, fresh] = finished_.emplace(producer->second, false);
    if (fresh) {
      Enter(producer->second);
    } else if (!state->second) {
      return BadInput("the tensor ", Quoted(name), " depends on itself");
    }
    return absl::OkStatus();
  }

  const Producers& producers_;
  const bool is_subgraph_;
  absl::flat_hash_map<const FileNode*, bool> finished_;
  std::vector<Step> path_;
  std::vector<const FileNode*> order_;
};

std::string ListNodes(const std::vector<const FileNode*>& nodes) {
  std::vector<std::string> names;
  for (size_t i = 0; i < std::min(nodes.size(), kMostNamesListed); ++i) {
    names.push_back(Quoted(NameOfNode(*nodes[i])));
  }
  const size_t more = nodes.size() - names.size();
  return Cat(absl::StrJoin(names, ", "), more > 0 ? Cat(" and ", more, " more") : "");
}

std::string Advice(const FileNode& node) {
  // The order of their weights depends on a vector width that the file does not record.
  if (node.domain == "com.microsoft.nchwc") {
    return "ONNX Runtime saved this file for one kind of CPU. Use the original, or save it with "
           "graph_optimization_level = ORT_ENABLE_EXTENDED.";
  }
  if (node.domain == "com.microsoft") {
    return "Use the file as it was exported, before ONNX Runtime's tools changed it.";
  }
  return node.domain.empty() ? "" : "Export with standard operators only.";
}

// Returns whether there were any.
bool AddUnsupported(const FileNode& node, NodesByOperator& found) {
  bool any = false;
  VisitNodes(node, [&](const FileNode& inner) {
    if (IsSupported(inner)) return;
    found[OperatorName(inner)].push_back(&inner);
    any = true;
  });
  return any;
}

// Whether --outputs can name the tensor. It trims spaces, and takes "\," for a comma.
bool CanBeNamed(const std::string& name) {
  constexpr size_t kLongest = 4096;
  return name.size() <= kLongest && absl::StripAsciiWhitespace(name) == name &&
         !name.ends_with('\\') && name.find('\0') == std::string::npos;
}

// `text` as one word for a shell, without any byte that a terminal would act on.
std::string WordForShell(const std::string& text) {
  const auto plain = [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("_-./:,=").find(c) != std::string_view::npos;
  };
  if (std::ranges::all_of(text, plain)) return text;
  if (std::ranges::all_of(text, absl::ascii_isprint)) {
    return Cat("'", absl::StrReplaceAll(text, {{"'", "'\\''"}}), "'");
  }
  std::string word = "$'";
  for (const char c : text) {
    word += plain(c) ? std::string(1, c) : absl::StrFormat("\\x%02x", static_cast<uint8_t>(c));
  }
  return word + "'";
}

// Finds the last tensors that can be computed. Constants are of no use as outputs, and sequences
// cannot be outputs.
class CutFinder {
 public:
  // REQUIRES: the nodes that `node` reads have been added.
  void Add(const FileNode& node, bool supported) {
    const std::vector<std::string> reads = NamesRead(node);
    Kind kind = Kind::kConstant;
    for (const std::string& name : reads) kind = std::max(kind, KindOf(name));
    if (!supported && kind != Kind::kUnreachable) {
      for (const std::string& name : reads) Offer(name);
    }
    // What reads a sequence gives a tensor, unless it may hand the sequence on.
    const bool hands_on = node.op == "Identity" || node.op == "If" || node.op == "Loop";
    if (kind == Kind::kSequence && !hands_on) kind = Kind::kTensor;
    if (MayGiveNonTensor(node)) kind = std::max(kind, Kind::kSequence);
    for (const std::string& name : node.outputs) {
      kinds_[name] = supported ? kind : Kind::kUnreachable;
    }
  }

  const std::vector<std::string>& cut() const { return cut_; }

 private:
  enum class Kind : uint8_t { kConstant, kTensor, kSequence, kUnreachable };

  Kind KindOf(const std::string& name) const {
    if (name.empty()) return Kind::kConstant;
    const auto found = kinds_.find(name);
    return found == kinds_.end() ? Kind::kTensor : found->second;
  }

  void Offer(const std::string& name) {
    if (!kinds_.contains(name) || KindOf(name) != Kind::kTensor || !CanBeNamed(name)) return;
    const std::string escaped = absl::StrReplaceAll(name, {{",", "\\,"}});
    if (cut_.size() < kMostNamesListed && std::ranges::count(cut_, escaped) == 0) {
      cut_.push_back(escaped);
    }
  }

  absl::flat_hash_map<std::string, Kind> kinds_;  // Of the outputs of nodes.
  std::vector<std::string> cut_;
};

}  // namespace

absl::StatusOr<std::vector<const FileNode*>> OrderNodes(const File& file,
                                                        const std::vector<std::string>& outputs) {
  WHET_ASSIGN_OR_RETURN(const Producers producers, FindProducers(file));
  NodeSorter sorter(producers, /*is_subgraph=*/false);
  for (const std::string& output : outputs) {
    const auto producer = producers.find(output);
    if (producer == producers.end()) {
      return BadInput("the model has no tensor ", Quoted(output), " to use as an output");
    }
    WHET_RETURN_IF_ERROR(sorter.Append(producer->second));
  }
  std::vector<const FileNode*> order = sorter.Take();
  const auto supported = [](const FileNode* node) { return IsSupported(*node); };
  if (!std::ranges::all_of(order, supported)) return RefuseOperators(order);
  return order;
}

absl::StatusOr<std::vector<const FileNode*>> OrderSubgraph(const FileGraph& graph) {
  WHET_ASSIGN_OR_RETURN(const Producers producers, FindProducers(graph));
  NodeSorter sorter(producers, /*is_subgraph=*/true);
  for (const std::string& output : graph.outputs) {
    const auto producer = producers.find(output);
    if (producer != producers.end()) WHET_RETURN_IF_ERROR(sorter.Append(producer->second));
  }
  return sorter.Take();
}

std::vector<std::string> NamesRead(const FileNode& node) {
  std::vector<std::string> names = node.inputs;
  for (const auto& [name, attribute] : node.attributes) {
    if (const auto* graph = std::get_if<Subgraph>(&attribute)) AppendOuterNames(**graph, names);
  }
  return names;
}

void VisitNodes(const FileNode& node, const std::function<void(const FileNode&)>& visit) {
  visit(node);
  for (const auto& [name, attribute] : node.attributes) {
    const auto* graph = std::get_if<Subgraph>(&attribute);
    if (graph == nullptr) continue;
    for (const FileNode& inner : (*graph)->nodes) VisitNodes(inner, visit);
  }
}

bool IsSupported(const FileNode& node) {
  return FindOperator(node) != nullptr || FindControlOperator(node) != nullptr;
}

bool MayGiveNonTensor(const FileNode& node) {
  return node.op.starts_with("Optional") || node.op == "SplitToSequence" ||
         (node.op.starts_with("Sequence") && node.op != "SequenceAt" &&
          node.op != "SequenceLength");
}

NodesByOperator UnsupportedOperators(const File& file) {
  NodesByOperator found;
  for (const FileNode& node : file.nodes) AddUnsupported(node, found);
  return found;
}

absl::Status RefuseOperators(const std::vector<const FileNode*>& order) {
  NodesByOperator found;
  CutFinder finder;
  for (const FileNode* node : order) finder.Add(*node, !AddUnsupported(*node, found));

  std::string message = "these operators are not supported:";
  std::set<std::string> advice;
  for (const auto& [name, nodes] : found) {
    message +=
        Cat("\n  ", Escaped(name), ", in node", nodes.size() > 1 ? "s " : " ", ListNodes(nodes));
    advice.insert(Advice(*nodes[0]));
  }
  for (const std::string& line : advice) message += line.empty() ? "" : Cat("\n", line);
  if (finder.cut().empty()) return BadInput(message);
  const std::string list = absl::StrJoin(finder.cut(), ",");
  return BadInput(message, "\nTo compile what comes before them, cut the model with --outputs",
                  list.starts_with('-') ? "=" : " ", WordForShell(list));
}

std::string OperatorName(const FileNode& node) {
  return node.domain.empty() ? node.op : Cat(node.domain, ".", node.op);
}

std::string NameOfNode(const FileNode& node) {
  const auto named = std::ranges::find_if_not(node.outputs, &std::string::empty);
  return node.name.empty() && named != node.outputs.end() ? *named : node.name;
}

std::string DescribeNode(const FileNode& node) {
  return Cat("node ", Quoted(NameOfNode(node)), " (", Escaped(node.op), ")");
}

}  // namespace whet::importer
