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

// The axes that an attribute or the input at `position` names. Absent if only a run knows them.
std::optional<std::vector<double>> NamedAxes(Node& node, int position) {
  if (node.has_input(position)) {
    const absl::StatusOr<std::vector<double>> axes = node.Reals(position);
    return axes.ok() ? std::optional(*axes) : std::nullopt;
  }
  const auto axes = node.Find<std::vector<int64_t>>("axes").value_or(std::vector<int64_t>());
  return std::vector<double>(axes.begin(), axes.end());
}

// How many axes a node makes of the last one of its first input. Absent unless it leaves the others
// as they are. Only -1 names the last axis at every rank.
std::optional<int> AxesMadeOfLast(Node& node, const std::string& op) {
  const auto when = [](bool holds, int count) {
    return holds ? std::optional(count) : std::nullopt;
  };
  const auto names_last = [&](int position) {
    return NamedAxes(node, position) == std::vector<double>{-1};
  };
  if (op == "MatMul") {
    const int rank = node.has_input(1) ? Rank(node.input(1)) : 0;
    return when(rank == 1 || rank == 2, rank - 1);
  }
  if (op == "LayerNormalization" || op == "RMSNormalization" || op == "LpNormalization" ||
      op == "TopK") {
    return when(node.Int("axis", -1) == -1, 1);
  }
  if (op == "Softmax" || op == "LogSoftmax" || op == "Hardmax") {
    return when(node.Int("axis", node.opset() < 13 ? 1 : -1) == -1, 1);
  }
  if (op == "Split") return when(node.Int("axis", 0) == -1, 1);
  if (op == "Slice") return when(names_last(3), 1);
  if (op == "Unsqueeze") return when(names_last(1), 2);
  if (op == "Gather" && node.has_input(1)) {
    return when(node.Int("axis", 0) == -1, Rank(node.input(1)));
  }
  const int kept = node.Flag("keepdims", true) ? 1 : 0;
  if (op == "ArgMax" || op == "ArgMin") return when(node.Int("axis", 0) == -1, kept);
  if (op.starts_with("Reduce")) return when(names_last(1), kept);
  return std::nullopt;
}

// An entry of 0 would copy an extent by its position.
bool HasLiteralShape(const Node& reshape) {
  if (!reshape.has_input(1)) return false;
  const absl::StatusOr<std::vector<double>> shape = reshape.Reals(1);
  return shape.ok() && std::ranges::count(*shape, 0) == 0;
}

// Whether the result has one rank, with the squeezed axes of the first input or without them.
bool SettlesRank(Node& node, const std::string& op, const SqueezedAxes& axes) {
  if (op == "Reshape") return HasLiteralShape(node);
  if (op == "Gemm") {
    // ONNX Runtime takes a vector for one row, and gives a matrix.
    return axes.back().from_back == 1 && !node.Flag("transA");
  }
  return op.starts_with("Reduce") && NamedAxes(node, 1) == std::vector<double>() &&
         !node.Flag("keepdims", true) && !node.Flag("noop_with_empty_axes");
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
  if (!description.domain.empty() || !node.has_input(0)) return std::nullopt;
  if (IsElementwise(op) && op != "CastLike") return ThroughBroadcast(node, inputs);
  if (op == "Gather" && inputs.size() == 2 && inputs[0].empty()) {
    return ThroughIndices(node, inputs[1]);
  }
  if (!std::ranges::all_of(inputs.subspan(1), &SqueezedAxes::empty)) return std::nullopt;
  SqueezedAxes axes = inputs[0];
  if (SettlesRank(node, op, axes)) return SqueezedAxes();
  const std::optional<int> made = AxesMadeOfLast(node, op);
  if (!made || axes.back().from_back == 0) return std::nullopt;
  for (SqueezedAxis& axis : axes) axis.from_back += *made - 1;
  return axes;
}

}  // namespace whet::importer
