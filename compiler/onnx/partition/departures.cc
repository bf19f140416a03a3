#include "compiler/onnx/partition/departures.h"

#include <algorithm>

#include "compiler/onnx/operators/window.h"

namespace whet::partition {
namespace {

using importer::Node;

// The position of a convolution's weights among its inputs.
std::optional<int> WeightsOf(const std::string& op) {
  if (op == "QLinearConv") return 3;
  return op.find("Conv") != std::string::npos ? std::optional(1) : std::nullopt;
}

// ONNX Runtime pads such a pool as if it were not dilated.
bool IsDilatedPool(Node& node) {
  const auto dilations = node.Find<std::vector<int64_t>>("dilations");
  return node.description().op.ends_with("Pool") && dilations &&
         std::ranges::any_of(*dilations, [](int64_t dilation) { return dilation > 1; });
}

// Whether SAME padding may come to a negative amount, large enough to move the first window.
bool MayPadNegatively(Node& node) {
  const std::string& op = node.description().op;
  const Shape input = importer::Part(node.input(0).shape, 2);
  std::optional<Shape> kernel;
  if (const auto weights = WeightsOf(op)) kernel = importer::Part(node.input(*weights).shape, 2);
  const absl::StatusOr<importer::Window> window =
      importer::ReadWindowAttributes(node, input.size(), kernel);
  for (int axis = 0; window.ok() && axis < std::ssize(input); ++axis) {
    const Extent& stride = window->strides[axis];
    // Halving rounds towards 0 there, so a total of -1 moves nothing.
    const Extent slack = op == "ConvTranspose"
                             ? window->Span(axis) - stride
                             : window->Span(axis) - FloorMod(input[axis] - 1, stride);
    if (!ProveNonNegative(slack, node.ranges())) return true;
  }
  return false;
}

}  // namespace

std::optional<std::string> DepartureOf(Node& node) {
  const std::string& op = node.description().op;
  if (op != "Dropout" && node.description().attributes.contains("seed")) {
    return "its seed would give other values";
  }
  if (op == "NonZero" && importer::Rank(node.input(0)) == 0) {
    return "its result for a scalar would have another shape";
  }
  if (!node.Find<std::string>("auto_pad").value_or("").starts_with("SAME")) return std::nullopt;
  if (IsDilatedPool(node)) return "with dilations, it would pad differently";
  if (MayPadNegatively(node)) return "with a stride beyond its window, it would pad differently";
  return std::nullopt;
}

}  // namespace whet::partition
