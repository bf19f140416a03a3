// The sliding windows of convolution and pooling.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "compiler/onnx/node.h"

namespace whet::importer {

// Each member has an element for each spatial axis.
struct Window {
  Shape kernel;
  Shape strides;
  Shape dilations;
  Shape before;  // Padding.
  Shape after;
  Shape output;

  // How far the window reaches along an axis, holes included.
  Extent Span(int axis) const { return (kernel[axis] - 1) * dilations[axis] + 1; }
  // The spatial position in the input, perhaps in its padding, of `tap` for the output at `at`.
  Indices Source(const Indices& at, const Indices& tap) const;
};

// An attribute with `count` elements of at least `lowest`, which is also their default.
absl::StatusOr<Shape> ReadPerAxis(Node& node, const std::string& name, size_t count,
                                  int64_t lowest);

// Reads kernel_shape, strides, dilations and pads, leaving `output` empty. A convolution passes the
// spatial extents of its weights as `kernel`.
absl::StatusOr<Window> ReadWindowAttributes(Node& node, size_t axes,
                                            const std::optional<Shape>& kernel);

// Requires that an axis of the result is not empty, and returns its extent.
absl::StatusOr<Extent> OutputLength(Node& node, const Extent& length);

// ReadWindowAttributes, and auto_pad, for a window that slides over the spatial extents `input`.
absl::StatusOr<Window> ReadWindow(Node& node, const Shape& input,
                                  const std::optional<Shape>& kernel, bool ceil_mode);

std::string_view ReadAutoPad(Node& node);

}  // namespace whet::importer
