// Scan, from opset 9 on.
#include <utility>

#include "compiler/onnx/conditions.h"
#include "compiler/onnx/control/collector.h"
#include "compiler/onnx/control/elements.h"
#include "compiler/onnx/control/scope.h"

namespace whet::importer {
namespace {

// One setting for each scanned input or output. They are 0 by default.
absl::StatusOr<std::vector<int64_t>> ScanSettings(Node& node, const std::string& name,
                                                  size_t count) {
  std::vector<int64_t> settings =
      node.Find<std::vector<int64_t>>(name).value_or(std::vector<int64_t>(count));
  if (settings.size() != count) return BadInput(name, " must have ", count, " elements");
  return settings;
}

absl::StatusOr<LoopHead> ScanHead(const ControlNode& control, int states) {
  Node& node = control.node;
  LoopHead head;
  for (int i = 0; i < states; ++i) {
    WHET_ASSIGN_OR_RETURN(head.initial.emplace_back(), control.TensorAt(i));
  }
  const size_t count = control.inputs.size() - states;
  WHET_ASSIGN_OR_RETURN(const auto axes, ScanSettings(node, "scan_input_axes", count));
  WHET_ASSIGN_OR_RETURN(const auto directions, ScanSettings(node, "scan_input_directions", count));
  Extent length;
  for (size_t i = 0; i < count; ++i) {
    WHET_ASSIGN_OR_RETURN(Tensor whole, control.TensorAt(states + i));
    WHET_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(axes[i], Rank(whole)));
    WHET_ASSIGN_OR_RETURN(whole, MoveAxis(node, whole, axis, 0));
    WHET_ASSIGN_OR_RETURN(length, Agree(node, i == 0 ? whole.shape[0] : length, whole.shape[0],
                                        "the length of a scanned input"));
    head.scanned.push_back({.whole = whole, .reverse = directions[i] != 0});
  }
  for (Loop::Scanned& scanned : head.scanned) {
    WHET_ASSIGN_OR_RETURN(const Tensor whole, Local(node, scanned.whole));
    WHET_ASSIGN_OR_RETURN(scanned.whole, Conform(node, whole, Replace(whole.shape, 0, length)));
  }
  head.most_turns = length;
  return head;
}

// The final states, and then the scan outputs stacked along their first axes. Empty if the body
// changes extents that were taken to be steady, which have then been added to `varying`.
absl::StatusOr<std::vector<Tensor>> TryToScan(const ControlNode& control, const FileGraph& body,
                                              LoopHead head, VaryingAxes& varying) {
  Node& node = control.node;
  const int states = static_cast<int>(head.initial.size());
  head.varying = varying;
  LoopBuilder loop(node);
  WHET_RETURN_IF_ERROR(loop.Begin(head));
  Values inputs;
  for (int i = 0; i < std::ssize(control.inputs); ++i) {
    inputs.emplace_back(i < states ? loop.current(i) : loop.slice(i - states));
  }
  WHET_ASSIGN_OR_RETURN(const Values outputs, control.scope.Import(body, inputs));
  std::vector<Tensor> tensors;
  for (const Value& output : outputs) {
    const Tensor* tensor = std::get_if<Tensor>(&output);
    if (tensor == nullptr) return BadInput("the outputs of its body must be tensors");
    tensors.push_back(*tensor);
  }
  const std::vector<Tensor> next(tensors.begin(), tensors.begin() + states);
  WHET_ASSIGN_OR_RETURN(const bool widened, loop.Widen(next, varying));
  if (widened) return std::vector<Tensor>();

  std::vector<Collector> collectors(tensors.size());
  for (size_t i = states; i < tensors.size(); ++i) {
    WHET_RETURN_IF_ERROR(collectors[i].Add(node, loop, {{.tensor = tensors[i]}}));
  }
  WHET_RETURN_IF_ERROR(loop.End(next));
  for (int i = 0; i < states; ++i) tensors[i] = loop.last(i);
  for (size_t i = states; i < tensors.size(); ++i) {
    WHET_ASSIGN_OR_RETURN(const Sequence elements, collectors[i].Result(node, loop));
    WHET_ASSIGN_OR_RETURN(tensors[i], StackElements(node, elements, 0));
  }
  return tensors;
}

absl::StatusOr<Values> ScanOutputs(Node& node, const std::vector<Tensor>& results, int states) {
  const size_t count = results.size() - states;
  WHET_ASSIGN_OR_RETURN(const auto axes, ScanSettings(node, "scan_output_axes", count));
  WHET_ASSIGN_OR_RETURN(const auto directions, ScanSettings(node, "scan_output_directions", count));
  Values outputs(results.begin(), results.begin() + states);
  for (size_t i = 0; i < count; ++i) {
    Tensor stack = results[states + i];
    if (directions[i] != 0) {
      const Extent last = stack.shape[0] - 1;
      WHET_ASSIGN_OR_RETURN(stack,
                            Moved(node, "reversed", stack, stack.shape,
                                  [&](const Indices& at) { return Replace(at, 0, last - at[0]); }));
    }
    WHET_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(axes[i], Rank(stack)));
    WHET_ASSIGN_OR_RETURN(outputs.emplace_back(), MoveAxis(node, stack, 0, axis));
  }
  return outputs;
}

absl::StatusOr<Values> ImportScan(const ControlNode& control) {
  Node& node = control.node;
  if (node.opset() < 9) return Refusal("Scan is supported from opset 9 on");
  WHET_ASSIGN_OR_RETURN(const FileGraph* body, control.Graph("body"));
  const int64_t scanned = node.Int("num_scan_inputs", 0);
  if (scanned < 1 || scanned > std::ssize(control.inputs)) {
    return BadInput("num_scan_inputs must be from 1 to ", control.inputs.size());
  }
  const int states = static_cast<int>(std::ssize(control.inputs) - scanned);
  if (std::ssize(body->outputs) < std::max(states, 1)) {
    return BadInput("its body has too few outputs");
  }
  WHET_ASSIGN_OR_RETURN(const LoopHead head, ScanHead(control, states));
  VaryingAxes& varying = control.scope.findings().loops[&node.description()].varying;
  std::vector<Tensor> results;
  while (results.empty()) {
    WHET_RETURN_IF_ERROR(control.scope.guesses().Retrying([&]() -> absl::Status {
      WHET_ASSIGN_OR_RETURN(results, TryToScan(control, *body, head, varying));
      return absl::OkStatus();
    }));
  }
  return ScanOutputs(node, results, states);
}

}  // namespace

std::vector<ControlOperator> ScanOperators() {
  return {{"Scan",
           kMaxNodeArity,
           {"body", "num_scan_inputs", "scan_input_axes", "scan_input_directions",
            "scan_output_axes", "scan_output_directions"},
           ImportScan}};
}

}  // namespace whet::importer
