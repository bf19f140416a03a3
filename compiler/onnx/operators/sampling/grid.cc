// Operators that sample an image on a grid of computed coordinates, and one that makes such a grid.
#include <string_view>
#include <vector>

#include "compiler/onnx/compose.h"
#include "compiler/onnx/conditions.h"
#include "compiler/onnx/operators/sampling/interpolate.h"
#include "compiler/onnx/operators/sampling/sampling.h"
#include "compiler/onnx/operators/window.h"

namespace whet::importer {
namespace {

// The work for a sample is exponential in the number of spatial axes.
constexpr int kMaxSampledRank = 5;

// Opset 20 renamed the modes. Exporters use both names on either side of it.
auto ReadSamplingMode(Node& node) {
  const std::string_view mode =
      node.Choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  if (mode == "nearest") return &SampledAxis::Nearest;
  return mode.ends_with("cubic") ? &SampledAxis::Cubic : &SampledAxis::Linear;
}

Beyond ReadPaddingMode(Node& node, bool align_corners) {
  const std::string_view mode = node.Choice("padding_mode", {"zeros", "border", "reflection"});
  if (mode != "reflection") return mode == "zeros" ? Beyond::kZeros : Beyond::kBorder;
  return align_corners ? Beyond::kMirrorAtCentres : Beyond::kMirrorAtEdges;
}

// In a grid, -1 and 1 are the ends of the axis, or with `align_corners` its outermost centres.
Expr FromGridUnits(const Expr& given, const Extent& extent, bool align_corners) {
  const Expr half = Like(given, 0.5);
  const Expr share = (given + Like(given, 1)) * half;
  if (align_corners) return share * Number(given->type, extent - 1);
  return share * Number(given->type, extent) - half;
}

// What each tap of each window of a DeformConv sees, with a channel for each tap of each channel.
absl::StatusOr<Tensor> DeformedColumns(Node& node, const Tensor& x, const Window& window) {
  const int axes = Rank(x) - 2;
  const int64_t groups = node.Int("offset_group", 1);
  if (groups < 1) return BadInput("offset_group must be positive");
  WHET_ASSIGN_OR_RETURN(const Extent per_group, Quotient(node, x.shape[1], groups, "the channels"));
  const Extent taps = ElementCount(window.kernel);
  const auto with_channels = [&](const Extent& channels) {
    return Join({x.shape[0], channels}, window.output);
  };
  WHET_ASSIGN_OR_RETURN(const Tensor offsets,
                        Conform(node, node.input(2), with_channels(taps * groups * axes)));
  std::optional<Tensor> mask;
  if (node.has_input(4)) {
    WHET_ASSIGN_OR_RETURN(mask, Conform(node, node.input(4), with_channels(taps * groups)));
  }
  const Shape shape = Join({x.shape[0], x.shape[1], taps}, window.output);
  const Tensor samples = node.Stage("samples", x.type, shape, [&](const Indices& at) {
    const auto in_channel = [&](const Index& c) { return Join({at[0], c}, Part(at, 3)); };
    const Index slot = FloorDiv(at[1], per_group) * taps + at[2];
    const Indices source = window.Source(Part(at, 3), Unflatten(at[2], window.kernel));
    std::vector<SampleTaps> near;
    for (int i = 0; i < axes; ++i) {
      const Expr offset = Load(offsets, in_channel(slot * axes + i));
      const SampledAxis axis(node, x.shape[2 + i], Beyond::kZeros);
      near.push_back(axis.Linear(Number(offset->type, source[i]) + offset));
    }
    const Expr value = Interpolate(node, x, Part(at, 0, 2), near);
    return mask ? value * Load(*mask, in_channel(slot)) : value;
  });
  return node.Stage("columns", x.type, with_channels(x.shape[1] * taps), [&](const Indices& at) {
    return Read(samples, Join({at[0], FloorDiv(at[1], taps), FloorMod(at[1], taps)}, Part(at, 2)));
  });
}

}  // namespace

absl::Status ImportGridSample(Node& node) {
  const Tensor& x = node.input(0);
  WHET_RETURN_IF_ERROR(CheckRank(x, 3, kMaxSampledRank));
  WHET_RETURN_IF_ERROR(CheckRank(node.input(1), Rank(x), Rank(x)));
  const int axes = Rank(x) - 2;
  const Shape points = Part(node.input(1).shape, 1, 1 + axes);
  WHET_ASSIGN_OR_RETURN(const Extent batch,
                        Agree(node, x.shape[0], node.input(1).shape[0], "the batch size"));
  WHET_ASSIGN_OR_RETURN(const Tensor image, Conform(node, x, Replace(x.shape, 0, batch)));
  WHET_ASSIGN_OR_RETURN(const Tensor grid,
                        Conform(node, node.input(1), Join(Join({batch}, points), {axes})));
  const bool align_corners = node.Flag("align_corners");
  const auto taps = ReadSamplingMode(node);
  const Beyond beyond = ReadPaddingMode(node, align_corners);
  return node.Result(x.type, Join({batch, x.shape[1]}, points), [&](const Indices& at) {
    std::vector<SampleTaps> near;
    for (int i = 0; i < axes; ++i) {
      // The grid lists the innermost axis first.
      const Expr given = Load(grid, Join(Join({at[0]}, Part(at, 2)), {axes - 1 - i}));
      const Extent& extent = x.shape[2 + i];
      const SampledAxis axis(node, extent, beyond);
      near.push_back((axis.*taps)(FromGridUnits(given, extent, align_corners)));
    }
    return Interpolate(node, image, Part(at, 0, 2), near);
  });
}

absl::Status ImportAffineGrid(Node& node) {
  WHET_ASSIGN_OR_RETURN(const Shape size, node.Extents(1));
  if (size.size() != 4 && size.size() != 5) return BadInput("size must have 4 or 5 elements");
  const int axes = static_cast<int>(size.size()) - 2;
  WHET_ASSIGN_OR_RETURN(const Tensor theta,
                        Conform(node, node.input(0), {size[0], axes, axes + 1}));
  const bool align_corners = node.Flag("align_corners");
  const Type type = Computed(theta.type);
  std::vector<Tensor> rulers;
  for (const Extent& extent : Part(size, 2)) {
    rulers.push_back(node.Stage("ruler", type, {extent}, [&](const Indices& at) {
      return Number(type, at[0] * 2 + 1 - extent) /
             Number(type, align_corners ? Greatest(extent - 1, 1, node.ranges()) : extent);
    }));
  }
  const Shape shape = Join(Join({size[0]}, Part(size, 2)), {axes});
  return node.Result(theta.type, shape, [&](const Indices& at) {
    Expr value = Load(theta, {at[0], at.back(), axes});
    for (int i = 0; i < axes; ++i) {
      value = value + Load(theta, {at[0], at.back(), axes - 1 - i}) * Load(rulers[i], {at[1 + i]});
    }
    return value;
  });
}

// A pointwise convolution of the samples.
absl::Status ImportDeformConv(Node& node) {
  const Tensor& x = node.input(0);
  const Tensor& weights = node.input(1);
  WHET_RETURN_IF_ERROR(CheckRank(x, 3, kMaxSampledRank));
  WHET_RETURN_IF_ERROR(CheckRank(weights, Rank(x), Rank(x)));
  WHET_ASSIGN_OR_RETURN(
      const Window window,
      ReadWindow(node, Part(x.shape, 2), Part(weights.shape, 2), /*ceil_mode=*/false));
  WHET_ASSIGN_OR_RETURN(const Tensor columns, DeformedColumns(node, x, window));
  const Shape terms = Part(weights.shape, 1);
  const Shape shape = Join({weights.shape[0], ElementCount(terms)}, Shape(Rank(x) - 2, 1));
  const Tensor pointwise = node.Stage("weights", weights.type, shape, [&](const Indices& at) {
    return Read(weights, Join({at[0]}, Unflatten(at[1], terms)));
  });
  Inputs inputs = {columns, pointwise};
  if (node.has_input(3)) inputs.emplace_back(node.input(3));
  WHET_ASSIGN_OR_RETURN(const Tensor result,
                        Apply(node, "Conv", inputs, {{"group", node.Int("group", 1)}}));
  return node.Forward(result);
}

}  // namespace whet::importer
