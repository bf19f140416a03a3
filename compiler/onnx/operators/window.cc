#include "compiler/onnx/operators/window.h"

#include "compiler/ir/limits.h"
#include "compiler/onnx/conditions.h"
#include "compiler/onnx/sizes/extents.h"

namespace whet::importer {

Indices Window::Source(const Indices& at, const Indices& tap) const {
  Indices source;
  for (size_t i = 0; i < at.size(); ++i) {
    source.push_back(at[i] * strides[i] + tap[i] * dilations[i] - before[i]);
  }
  return source;
}

absl::StatusOr<Shape> ReadPerAxis(Node& node, const std::string& name, size_t count,
                                  int64_t lowest) {
  const auto values = node.Find<std::vector<int64_t>>(name);
  if (!values || values->empty()) return Shape(count, lowest);
  if (values->size() != count) return BadInput(name, " must have ", count, " elements");
  for (const int64_t value : *values) {
    if (value < lowest || value > kMaxTensorElements) return BadInput(name, " cannot hold ", value);
  }
  return Shape(values->begin(), values->end());
}

absl::StatusOr<Window> ReadWindowAttributes(Node& node, size_t axes,
                                            const std::optional<Shape>& kernel) {
  Window window;
  const bool stated = node.Find<std::vector<int64_t>>("kernel_shape").has_value();
  WHET_ASSIGN_OR_RETURN(const Shape shape, ReadPerAxis(node, "kernel_shape", axes, 1));
  if (!stated && !kernel) return BadInput("kernel_shape is missing");
  window.kernel = kernel.value_or(shape);
  if (stated && window.kernel != shape) {
    return BadInput("kernel_shape and the weights do not match: ", Bracketed(shape), " and ",
                    Bracketed(window.kernel));
  }
  if (IsEmpty(window.kernel)) return BadInput("the kernel is empty");
  WHET_ASSIGN_OR_RETURN(window.strides, ReadPerAxis(node, "strides", axes, 1));
  WHET_ASSIGN_OR_RETURN(window.dilations, ReadPerAxis(node, "dilations", axes, 1));
  WHET_ASSIGN_OR_RETURN(const Shape pads, ReadPerAxis(node, "pads", 2 * axes, 0));
  if (ReadAutoPad(node) != "NOTSET" && pads != Shape(2 * axes, 0)) {
    return BadInput("pads and auto_pad exclude each other");
  }
  window.before = Part(pads, 0, static_cast<int>(axes));
  window.after = Part(pads, static_cast<int>(axes));
  return window;
}

absl::StatusOr<Extent> OutputLength(Node& node, const Extent& length) {
  WHET_RETURN_IF_ERROR(AtLeast(node, length, 1, "the length of the output").status());
  // Reads are padded, so any extent is safe. This one is the input's if the padding keeps the size.
  if (ProveNonNegative(length - 1, node.ranges())) return length;
  return Abbreviated(node.builder(), Greatest(length, 0, node.ranges()), node.PartName("length"));
}

absl::StatusOr<Window> ReadWindow(Node& node, const Shape& input,
                                  const std::optional<Shape>& kernel, bool ceil_mode) {
  WHET_ASSIGN_OR_RETURN(Window window, ReadWindowAttributes(node, input.size(), kernel));
  const std::string_view auto_pad = ReadAutoPad(node);
  const SymbolRanges& ranges = node.ranges();
  for (int i = 0; i < std::ssize(input); ++i) {
    const Extent& stride = window.strides[i];
    if (auto_pad.starts_with("SAME")) {
      const Extent output = CeilDiv(input[i], stride);
      // Padding is never negative, so windows that leave the input's end unread start at its start.
      const Extent total = Greatest((output - 1) * stride + window.Span(i) - input[i], 0, ranges);
      window.before[i] = auto_pad == "SAME_UPPER" ? FloorDiv(total, 2) : CeilDiv(total, 2);
      window.after[i] = total - window.before[i];
      window.output.push_back(output);
      continue;
    }
    Extent slack = input[i] + window.before[i] + window.after[i] - window.Span(i);
    // ONNX's shape inference divides towards 0, so a pool that is less than a stride too long has
    // one window. Before opset 19, ONNX Runtime counts what lies outside as padding.
    if (!kernel && !ceil_mode && slack.is_constant() && FloorDiv(slack - 1, stride) == -1) {
      if (node.opset() < 19) window.after[i] = window.after[i] - slack;
      slack = 0;
    }
    // Rounding up adds no window that would start in the padding at the end.
    const Extent last = ceil_mode ? Least(CeilDiv(slack, stride),
                                          FloorDiv(input[i] + window.before[i] - 1, stride), ranges)
                                  : FloorDiv(slack, stride);
    if (last.AsConstant().value_or(0) < 0) {
      return BadInput("a window of ", Bracketed(window.kernel), " does not fit into ",
                      Bracketed(input));
    }
    WHET_ASSIGN_OR_RETURN(window.output.emplace_back(), OutputLength(node, last + 1));
  }
  return window;
}

std::string_view ReadAutoPad(Node& node) {
  return node.Choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

}  // namespace whet::importer
