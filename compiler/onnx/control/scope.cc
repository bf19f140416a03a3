#include "compiler/onnx/control/scope.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "compiler/ir/limits.h"
#include "compiler/onnx/compose.h"
#include "compiler/onnx/operators/operators.h"
#include "compiler/onnx/order.h"
#include "compiler/onnx/refusal.h"

namespace whet::importer {
namespace {

constexpr int kOldestOpset = 7;
constexpr int kNewestOpset = 29;

// Subgraphs may be imported this many times over, and small ones more often still.
constexpr int64_t kImportsPerNode = 64;
constexpr int64_t kSpareImports = 50'000;

absl::Status CheckOpset(const FileNode& node) {
  if (!node.domain.empty() || (node.opset >= kOldestOpset && node.opset <= kNewestOpset)) {
    return absl::OkStatus();
  }
  return Refusal("the model uses opset ", node.opset, ", and opsets ", kOldestOpset, " to ",
                 kNewestOpset, " are supported; convert it with onnx.version_converter");
}

// Exporters store sizes and the scalars of formulas as initializers too. Passes need to see those
// as literals. Only the value distinguishes such a float from a learned one: it is an epsilon, a
// mask, or a small whole number or its reciprocal, square root or fourth root.
bool IsPartOfFormula(const Array& initializer) {
  if (initializer.type() == Type::kI64) return true;
  if (!initializer.shape().empty()) return false;
  if (!IsFloat(initializer.type())) return true;
  const double size = std::abs(initializer.GetReal(0));
  if (!(size > 1e-4 && size < 1e4)) return true;
  return std::ranges::any_of(std::array{1, 2, 4}, [&](int exponent) {
    const double power = std::pow(std::max(size, 1 / size), exponent);
    return power < 1025 && std::abs(power - std::round(power)) < 1e-6 * power;
  });
}

absl::Status NotATensor(const std::string& name, const Value& value) {
  return BadInput(Quoted(name), " is ",
                  std::holds_alternative<Sequence>(value) ? "a sequence" : "an empty optional",
                  " instead of a tensor");
}

Inputs TensorsAmong(const Values& values) {
  Inputs tensors;
  for (const Value& value : values) {
    const Tensor* tensor = std::get_if<Tensor>(&value);
    tensors.push_back(tensor == nullptr ? std::nullopt : std::optional(*tensor));
  }
  return tensors;
}

absl::StatusOr<Values> ImportOrdinary(const FileNode& description, const Values& inputs,
                                      Builder& builder) {
  if (FindOperator(description) == nullptr) return absl::NotFoundError("it is not supported");
  const Inputs tensors = TensorsAmong(inputs);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (tensors[i] || description.inputs[i].empty()) continue;
    if (OperatorName(description) == "Identity" && inputs.size() == 1) return inputs;
    return NotATensor(description.inputs[i], inputs[i]);
  }
  WHET_ASSIGN_OR_RETURN(const Inputs results,
                        ImportNode(description, description.opset, tensors, builder));
  Values outputs;
  for (const std::optional<Tensor>& result : results) {
    outputs.push_back(result ? Value(*result) : Value());
  }
  return outputs;
}

absl::StatusOr<Values> ImportControl(const ControlOperator& op, const FileNode& description,
                                     const Values& inputs, Builder& builder, Scope& scope) {
  if (std::ssize(inputs) > op.most_inputs) {
    return BadInput("it has ", inputs.size(), " inputs, but takes at most ", op.most_inputs);
  }
  for (const auto& [name, attribute] : description.attributes) {
    if (std::ranges::count(op.attributes, name) == 0) {
      return Refusal("the attribute ", Quoted(name), " is not supported");
    }
  }
  Node node(description, description.opset, TensorsAmong(inputs), builder);
  absl::StatusOr<Values> outputs = op.import({node, inputs, scope});
  WHET_RETURN_IF_ERROR(node.failure());
  return outputs;
}

std::map<std::string_view, ControlOperator> AllControlOperators() {
  std::map<std::string_view, ControlOperator> all;
  for (const auto part : {BranchOperators, LoopOperators, ScanOperators, SequenceOperators}) {
    for (const ControlOperator& op : part()) all.emplace(op.name, op);
  }
  return all;
}

}  // namespace

Scope::Scope(const FileGraph& graph, Builder& builder, Findings& findings, Guesses& guesses)
    : graph_(graph), builder_(builder), findings_(findings), guesses_(guesses) {}

absl::StatusOr<Value> Scope::Find(const std::string& name) {
  RequireSqueezedAxes(name);
  return FindUnchecked(name);
}

absl::StatusOr<Value> Scope::FindUnchecked(const std::string& name) {
  if (const auto found = values_.find(name); found != values_.end()) return found->second;
  const auto initializer = graph_.initializers.find(name);
  if (initializer == graph_.initializers.end()) {
    if (outer_ != nullptr) return outer_->Find(name);
    return Refusal("it reads ", Quoted(name), ", which nothing defines");
  }
  const StoredTensor& stored = initializer->second;
  if (!stored.ok()) return Refusal("initializer ", Quoted(name), ": ", stored.status().message());
  return values_[name] = builder_.AddConstant(name, *stored, !IsPartOfFormula(*stored));
}

absl::StatusOr<Tensor> Scope::FindOutput(const std::string& name) {
  WHET_ASSIGN_OR_RETURN(const Value value, FindUnchecked(name));
  if (const Tensor* tensor = std::get_if<Tensor>(&value)) return *tensor;
  return NotATensor(name, value);
}

SqueezedAxes Scope::SqueezedAxesOf(const std::string& name) const {
  const auto found = squeezed_.find(name);
  return found == squeezed_.end() ? SqueezedAxes() : found->second;
}

void Scope::NoteAssumedRank(const FileNode& node, const Extent& slack) {
  findings_.assumed_ranks.insert(&node);
  if (builder_.depth() > 0 || builder_.IsComputed(slack))
    findings_.ranks_checked_late.insert(&node);
}

void Scope::RequireSqueezedAxes(const std::string& name) {
  for (const SqueezedAxis& axis : SqueezedAxesOf(name)) {
    builder_.AddCondition(axis.present);
    NoteAssumedRank(*axis.squeeze, axis.present.slack);
  }
}

absl::Status Scope::AddNodes(const std::vector<const FileNode*>& nodes) {
  if (outer_ == nullptr) {
    findings_.nodes_left = kSpareImports;
    for (const FileNode* node : nodes) {
      VisitNodes(*node, [&](const FileNode&) { findings_.nodes_left += kImportsPerNode; });
    }
  }
  for (size_t position = 0; position < nodes.size(); ++position) {
    const FileNode& node = *nodes[position];
    WHET_RETURN_IF_ERROR(CheckOpset(node));
    guesses_.Enter(position);
    absl::StatusOr<Values> outputs = Outputs(node);
    guesses_.Leave(outputs.ok());
    if (!outputs.ok()) return Annotate(outputs.status(), DescribeNode(node));
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (!node.outputs[i].empty()) Define(node.outputs[i], std::move((*outputs)[i]));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Values> Scope::Outputs(const FileNode& description) {
  Values inputs(description.inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (description.inputs[i].empty()) continue;
    WHET_ASSIGN_OR_RETURN(inputs[i], FindUnchecked(description.inputs[i]));
  }
  const std::string enclosing = builder_.node();
  builder_.SetNode(NameOfNode(description));
  absl::StatusOr<Values> outputs;
  if (SqueezesAll(description, TensorsAmong(inputs))) {
    outputs = SqueezeAll(description, inputs);
  } else {
    const SqueezedAxes carried = CarryOrRequireSqueezedAxes(description, inputs);
    for (const std::string& name : description.outputs) {
      if (!carried.empty() && !name.empty()) squeezed_[name] = carried;
    }
    const ControlOperator* op = FindControlOperator(description);
    outputs = op == nullptr ? ImportOrdinary(description, inputs, builder_)
                            : ImportControl(*op, description, inputs, builder_, *this);
  }
  if (outputs.ok() && findings_.on_imported) {
    Node node(description, description.opset, TensorsAmong(inputs), builder_);
    findings_.on_imported(node);
  }
  if (outer_ != nullptr) builder_.SetNode(enclosing);
  if (!outputs.ok() || outputs->size() >= description.outputs.size()) return outputs;
  return BadInput("it has ", description.outputs.size(), " outputs, but gives ", outputs->size());
}

// A model that was traced at a batch of 1 may rely on losing that axis, which is the other guess.
absl::StatusOr<Values> Scope::SqueezeAll(const FileNode& description, const Values& inputs) {
  WHET_ASSIGN_OR_RETURN(Values outputs, ImportOrdinary(description, inputs, builder_));
  if (outputs.size() != 1) return outputs;
  Node node(description, description.opset, TensorsAmong(inputs), builder_);
  Tensor& result = std::get<Tensor>(outputs[0]);
  SqueezedAxes axes = AxesInDoubt(node, result);
  if (!axes.empty() && guesses_.Guess(description) == 1) {
    const Tensor first = IntegerList(node, {-1 - axes[0].from_back});
    WHET_ASSIGN_OR_RETURN(result, Apply(node, "Squeeze", {result, first}));
    axes = AxesInDoubt(node, result);
  }
  if (!axes.empty()) squeezed_[description.outputs[0]] = std::move(axes);
  return outputs;
}

SqueezedAxes Scope::CarryOrRequireSqueezedAxes(const FileNode& description, const Values& inputs) {
  const auto has_some = [&](const std::string& name) { return squeezed_.contains(name); };
  if (std::ranges::none_of(description.inputs, has_some)) return {};
  std::vector<SqueezedAxes> axes;
  for (const std::string& name : description.inputs) axes.push_back(SqueezedAxesOf(name));
  Node node(description, description.opset, TensorsAmong(inputs), builder_);
  if (std::optional<SqueezedAxes> carried = CarrySqueezedAxes(node, axes))
    return *std::move(carried);
  for (const std::string& name : description.inputs) RequireSqueezedAxes(name);
  return {};
}

absl::StatusOr<Values> Scope::Import(const FileGraph& subgraph, const Values& inputs) {
  if (depth_ == kMaxFlowDepth) {
    return Refusal("loops and branches are nested more than ", kMaxFlowDepth, " deep");
  }
  findings_.nodes_left -= std::ssize(subgraph.nodes) + 1;
  if (findings_.nodes_left < 0) {
    return Refusal("its loops and branches would have to be imported too many times over");
  }
  Scope inner(subgraph, builder_, findings_, guesses_);
  inner.outer_ = this;
  inner.depth_ = depth_ + 1;
  WHET_RETURN_IF_ERROR(inner.DefineInputs(inputs));
  const absl::StatusOr<std::vector<const FileNode*>> nodes = OrderSubgraph(subgraph);
  if (!nodes.ok()) return Refusal(nodes.status().message());
  WHET_RETURN_IF_ERROR(inner.AddNodes(*nodes));
  Values outputs;
  for (const std::string& name : subgraph.outputs) {
    WHET_ASSIGN_OR_RETURN(outputs.emplace_back(), inner.Find(name));
  }
  return outputs;
}

absl::Status Scope::DefineInputs(const Values& inputs) {
  // Old files list a graph's initializers among its inputs.
  std::vector<std::string> names;
  for (const FileInput& input : graph_.inputs) {
    if (graph_.inputs.size() == inputs.size() || !graph_.initializers.contains(input.name)) {
      names.push_back(input.name);
    }
  }
  if (names.size() != inputs.size()) {
    return Refusal("its subgraph has ", names.size(), " inputs instead of ", inputs.size());
  }
  for (size_t i = 0; i < names.size(); ++i) Define(names[i], inputs[i]);
  return absl::OkStatus();
}

absl::StatusOr<Tensor> ControlNode::TensorAt(int position) const {
  if (position >= std::ssize(inputs) || node.description().inputs[position].empty()) {
    return BadInput("input ", position, " is missing");
  }
  if (const Tensor* tensor = std::get_if<Tensor>(&inputs[position])) return *tensor;
  return NotATensor(node.description().inputs[position], inputs[position]);
}

absl::StatusOr<Sequence> ControlNode::SequenceAt(int position) const {
  if (position < std::ssize(inputs)) {
    if (const Sequence* sequence = std::get_if<Sequence>(&inputs[position])) return *sequence;
  }
  return BadInput("input ", position, " must be a sequence");
}

absl::StatusOr<const FileGraph*> ControlNode::Graph(const std::string& attribute) const {
  const std::optional<Subgraph> graph = node.Find<Subgraph>(attribute);
  if (!graph) return BadInput("the attribute ", Quoted(attribute), " is missing");
  return graph->get();
}

const ControlOperator* FindControlOperator(const FileNode& node) {
  static const std::map<std::string_view, ControlOperator> kOperators = AllControlOperators();
  const auto found = kOperators.find(node.op);
  return found == kOperators.end() || !node.domain.empty() ? nullptr : &found->second;
}

}  // namespace whet::importer
