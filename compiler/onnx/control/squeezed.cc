#include "compiler/onnx/control/squeezed.h"

#include <algorithm>
#include <set>

#include "compiler/onnx/operators/operators.h"
#include "compiler/onnx/sizes/demand.h"

namespace whet::importer {
namespace {

bool IsElementwise(const std::string& op) {
  static const std::vector<Operator> kOperators = ElementwiseOperators();
  return std::ranges::count(kOperators, op, &Operator::name) > 0;
}

// Operands line up from the back, so each must have the same axes, or end short of all of them.
std::optional<SqueezedAxes> ThroughBroadcast(const Node& node,
                                             std::span<const SqueezedAxes> inputs) {
  const SqueezedAxes& axes = *std::ranges::find_if_not(inputs, &SqueezedAxes::empty);
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (!node.has_input(i) || inputs[i] == axes) continue;
    if (!inputs[i].empty() || Rank(node.input(i)) > axes.back().from_back) return std::nullopt;
  }
  return axes;
}

// Whether the node works on each row of its first input, and leaves the other axes as they are.
bool WorksOnRows(Node& node, const std::string& op) {
  if (op == "MatMul") return node.has_input(1) && Rank(node.input(1)) == 2;
  if (op == "LayerNormalization") return node.Int("axis", -1) == -1;
  if (op == "Softmax" || op == "LogSoftmax") {
    return node.Int("axis", node.opset() < 13 ? 1 : -1) == -1;
  }
  return false;
}

// An entry of 0 would copy an extent by its position.
bool HasLiteralShape(const Node& reshape) {
  if (!reshape.has_input(1)) return false;
  const absl::StatusOr<std::vector<double>> shape = reshape.Reals(1);
  return shape.ok() && std::ranges::count(*shape, 0) == 0;
}

std::optional<SqueezedAxes> ThroughIndices(Node& gather, SqueezedAxes axes) {
  const int rank = Rank(gather.input(0));
  const absl::StatusOr<int> axis = gather.Axis(rank, 0);
  if (!axis.ok()) return std::nullopt;
  for (SqueezedAxis& each : axes) each.from_back += rank - 1 - *axis;
  return axes;
}

}  // namespace

bool SqueezesAll(const FileNode& node, std::span<const std::optional<Tensor>> inputs) {
  if (node.op != "Squeeze" || !node.domain.empty() || inputs.empty() || !inputs[0]) return false;
  if (inputs.size() > 1 && inputs[1]) return ElementCount(inputs[1]->shape) == 0;
  const auto axes = node.attributes.find("axes");
  if (axes == node.attributes.end()) return true;
  const auto* list = std::get_if<std::vector<int64_t>>(&axes->second);
  return list != nullptr && list->empty();
}

SqueezedAxes AxesInDoubt(const Node& squeeze, const Tensor& result) {
  SqueezedAxes axes;
  for (int axis = 0; axis < Rank(result); ++axis) {
    const Extent& extent = result.shape[axis];
    if (extent.is_constant()) continue;
    const Extent slack = Greatest(extent - 2, -extent, squeeze.ranges());
    if (ProveNonNegative(slack, squeeze.ranges())) continue;
    const std::string rule =
        Cat("must not be 1 for ", Escaped(squeeze.name()),
            ", a Squeeze without axes, whose result would then have another rank");
    axes.push_back({Rank(result) - 1 - axis,
                    extent,
                    {slack, {{Shown(squeeze, extent), extent}}, rule},
                    &squeeze.description()});
  }
  return axes;
}

std::optional<SqueezedAxes> CarrySqueezedAxes(Node& node, std::span<const SqueezedAxes> inputs) {
  const FileNode& description = node.description();
  const std::string& op = description.op;
  if (!description.domain.empty() || description.outputs.size() != 1 || !node.has_input(0)) {
    return std::nullopt;
  }
  if (IsElementwise(op) && op != "CastLike") return ThroughBroadcast(node, inputs);
  if (op == "Gather" && inputs.size() == 2 && inputs[0].empty()) {
    return ThroughIndices(node, inputs[1]);
  }
  if (!std::ranges::all_of(inputs.subspan(1), &SqueezedAxes::empty)) return std::nullopt;
  if (op == "Reshape" && HasLiteralShape(node)) return SqueezedAxes();
  if (inputs[0].back().from_back > 0 && WorksOnRows(node, op)) return inputs[0];
  return std::nullopt;
}

}  // namespace whet::importer
