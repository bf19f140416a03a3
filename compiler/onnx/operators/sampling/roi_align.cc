// RoiAlign cuts each box into bins, and pools samples that are evenly spaced in each bin.
//
// With a sampling ratio of 0, a bin has about one sample for each element that it covers. No stage
// can have a length for each box, so the boxes are then the turns of a loop, and each costs what
// its own area does.
#include <array>
#include <optional>
#include <utility>
#include <vector>

#include "compiler/ir/limits.h"
#include "compiler/onnx/conditions.h"
#include "compiler/onnx/operators/sampling/interpolate.h"
#include "compiler/onnx/operators/sampling/sampling.h"

namespace whet::importer {
namespace {

// Of all boxes, or of one. The last axis of the first three has the height, then the width.
struct BoxBins {
  Tensor starts;  // Of the first bin, as coordinates in the image.
  Tensor sizes;
  Tensor counts;  // Of the samples in a bin, as floats.
  Tensor images;  // Positions in the batch.
};

struct RoiPooling {
  Tensor image;
  Shape bins;     // How many a box has along each axis.
  bool highest;   // Otherwise the mean.
  bool adaptive;  // Whether the counts follow the sizes.
};

absl::StatusOr<BoxBins> ReadBoxBins(Node& node, const Shape& bins, int64_t ratio) {
  WHET_RETURN_IF_ERROR(CheckRank(node.input(1), 2, 2));
  WHET_RETURN_IF_ERROR(CheckRank(node.input(2), 1, 1));
  WHET_ASSIGN_OR_RETURN(const Extent count, Agree(node, node.input(1).shape[0],
                                                  node.input(2).shape[0], "the number of boxes"));
  WHET_ASSIGN_OR_RETURN(const Tensor boxes, Conform(node, node.input(1), {count, 4}));
  WHET_ASSIGN_OR_RETURN(const Tensor images, Conform(node, node.input(2), {count}));
  const int64_t batch = NumericBounds(node.input(0).shape[0], node.ranges()).lowest;
  node.builder().LimitValues(node.input(2), {0, static_cast<double>(batch - 1)});

  std::vector<std::string_view> modes = {"half_pixel", "output_half_pixel"};
  if (node.opset() < 16) std::swap(modes[0], modes[1]);
  const bool half_pixel = node.Choice("coordinate_transformation_mode", modes) == "half_pixel";
  const Type type = Computed(boxes.type);
  const Expr scale = Literal(type, node.Real("spatial_scale", 1));
  // A box is x and y of its first corner, then of its second.
  const auto corner = [&](const Indices& at, int which) {
    const Expr scaled = Load(boxes, {at[0], 2 * which + 1 - at[1]}) * scale;
    return half_pixel ? scaled - Literal(type, 0.5) : scaled;
  };
  const Tensor starts =
      node.Stage("starts", type, {count, 2}, [&](const Indices& at) { return corner(at, 0); });
  const Tensor sizes = node.Stage("sizes", type, {count, 2}, [&](const Indices& at) {
    const Expr length = corner(at, 1) - corner(at, 0);
    return (half_pixel ? length : Binary(Op::kMax, length, Literal(type, 1))) /
           When({-at[1]}, Number(type, bins[0]), Number(type, bins[1]));
  });
  const Tensor counts = node.Stage("counts", type, {count, 2}, [&](const Indices& at) {
    if (ratio > 0) return Number(type, ratio);
    return Binary(Op::kMax, Literal(type, 0), Unary(Op::kCeil, Load(sizes, at)));
  });
  return BoxBins{starts, sizes, counts, images};
}

// The coordinates along `axis` of `visited` samples in each bin. If a bin has more, these are a run
// that covers the image and passes one of its ends.
Tensor SampleCoordinates(Node& node, const RoiPooling& pooling, const BoxBins& boxes, int axis,
                         const Extent& visited) {
  const Type type = boxes.starts.type;
  const int outer = Rank(boxes.images);
  const Shape shape = Join(boxes.images.shape, {pooling.bins[axis], visited});
  return node.Stage("coordinates", type, shape, [&](const Indices& at) {
    const Indices box = Join(Part(at, 0, outer), {axis});
    const Expr size = Load(boxes.sizes, box);
    const Expr count = Load(boxes.counts, box);
    const Expr start = Load(boxes.starts, box) + Number(type, at[outer]) * size;
    Expr sample = Number(type, at.back()) + Literal(type, 0.5);
    if (pooling.adaptive) {
      const Expr before = Unary(Op::kFloor, (Literal(type, -3) - start) * (count / size));
      sample = sample + Binary(Op::kMax, Literal(type, 0),
                               Binary(Op::kMin, before, count - Number(type, visited)));
    }
    return start + sample * size / count;
  });
}

// Up to one element outside the image, a sample takes the border's value. Further out it is 0.
Expr RoiSample(const Node& node, const RoiPooling& pooling, const Indices& outer,
               const std::array<Expr, 2>& point) {
  std::vector<SampleTaps> near;
  std::vector<Expr> within;
  for (int axis = 0; axis < 2; ++axis) {
    const Extent& extent = pooling.image.shape[2 + axis];
    const Expr& x = point[axis];
    within.push_back(Binary(Op::kAnd, Binary(Op::kLe, Like(x, -1), x),
                            Binary(Op::kLe, x, Number(x->type, extent))));
    const Expr clamped =
        Binary(Op::kMin, Binary(Op::kMax, x, Like(x, 0)), Number(x->type, extent - 1));
    near.push_back(SampledAxis(node, extent, Beyond::kBorder).Linear(clamped));
  }
  // The standard's maximum is that of the weighted elements, not of the interpolated values.
  const Expr value =
      Interpolate(node, pooling.image, outer, near, pooling.highest ? Op::kMaximum : Op::kAdd);
  return Select(Binary(Op::kAnd, within[0], within[1]), value, Like(value, 0));
}

Tensor PoolBoxBins(Node& node, const RoiPooling& pooling, const BoxBins& boxes,
                   const Shape& visited) {
  const Tensor ys = SampleCoordinates(node, pooling, boxes, 0, visited[0]);
  const Tensor xs = SampleCoordinates(node, pooling, boxes, 1, visited[1]);
  const Tensor& image = pooling.image;
  const int outer = Rank(boxes.images);
  const Shape shape = Join(Join(boxes.images.shape, {image.shape[1]}), pooling.bins);
  return node.Stage("pooled", image.type, shape, [&](const Indices& at) {
    const Indices box = Part(at, 0, outer);
    const Op op = pooling.highest ? Op::kMaximumOf : Op::kSum;
    const Expr pooled = ReduceOver(op, visited, [&](const Indices& sample) {
      const Var n("n", image.shape[0]);
      return Lookup(n, Read(boxes.images, box),
                    RoiSample(node, pooling, {n, at[outer]},
                              {Load(ys, Join(box, {at[outer + 1], sample[0]})),
                               Load(xs, Join(box, {at[outer + 2], sample[1]}))}));
    });
    const Expr count = Load(boxes.counts, Join(box, {0})) * Load(boxes.counts, Join(box, {1}));
    return Select(Binary(Op::kLt, Like(count, 0), count), pooling.highest ? pooled : pooled / count,
                  Like(pooled, 0));
  });
}

// How many samples of a bin to visit. They are over half an element apart, so a box that is far
// larger than the image has only so many on it.
absl::StatusOr<Extent> VisitedSamples(Node& node, const Tensor& counts, int axis,
                                      const Extent& extent) {
  const Extent most = extent * 2 + 12;
  const Tensor visited = node.Stage("visited", Type::kI64, {}, [&](const Indices&) {
    return Binary(Op::kMin, Cast(Type::kI64, Load(counts, {axis})), Number(Type::kI64, most));
  });
  WHET_RETURN_IF_ERROR(node.failure());
  const Range range = {0, NumericBounds(most, node.ranges()).highest};
  return node.builder().SizeFrom(visited, node.PartName("samples"), {range, /*typical=*/{2}});
}

// Adds the body of the loop over `boxes`, which are exported, and returns the result of a turn.
absl::StatusOr<Tensor> PoolOneBox(Node& node, RoiPooling pooling, BoxBins boxes, Loop& loop) {
  Builder& builder = node.builder();
  WHET_ASSIGN_OR_RETURN(pooling.image, builder.Capture(pooling.image));
  for (Tensor* part : {&boxes.starts, &boxes.sizes, &boxes.counts, &boxes.images}) {
    WHET_ASSIGN_OR_RETURN(const Tensor slice, builder.AddResult(Cat(part->name, "/box"), part->type,
                                                                Part(part->shape, 1)));
    loop.scanned.push_back({std::exchange(*part, slice), slice});
  }
  Shape visited(2);
  for (int axis = 0; axis < 2; ++axis) {
    WHET_ASSIGN_OR_RETURN(visited[axis],
                          VisitedSamples(node, boxes.counts, axis, pooling.image.shape[2 + axis]));
  }
  const Tensor pooled = PoolBoxBins(node, pooling, boxes, visited);
  WHET_RETURN_IF_ERROR(node.failure());
  return builder.Export(pooled, /*as_stage=*/true);
}

absl::StatusOr<Tensor> PoolBoxByBox(Node& node, const RoiPooling& pooling, BoxBins boxes) {
  Builder& builder = node.builder();
  for (Tensor* part : {&boxes.starts, &boxes.sizes, &boxes.counts, &boxes.images}) {
    WHET_ASSIGN_OR_RETURN(*part, builder.Export(*part));
  }
  const Extent count = boxes.images.shape[0];
  const Extent turn =
      builder.AddSymbol(node.PartName("box"), {{0, NumericBounds(count, node.ranges()).highest}});
  Loop loop{.turn = turn.AsAtom()->name, .most_turns = count};
  builder.OpenBlock();
  builder.SetTurn({turn, count});
  const absl::StatusOr<Tensor> piece = PoolOneBox(node, pooling, boxes, loop);
  loop.body = builder.CloseBlock();
  WHET_RETURN_IF_ERROR(piece.status());
  WHET_ASSIGN_OR_RETURN(Tensor whole, builder.AddResult(node.PartName("boxes"), piece->type,
                                                        Join({count}, piece->shape)));
  loop.collected.push_back({*piece, whole});
  builder.Add({std::move(loop)});
  return whole;
}

}  // namespace

absl::Status ImportRoiAlign(Node& node) {
  const Tensor& x = node.input(0);
  WHET_RETURN_IF_ERROR(CheckRank(x, 4, 4));
  const int64_t ratio = node.Int("sampling_ratio", 0);
  if (ratio < 0 || ratio > kMaxOpenSize) return BadInput("sampling_ratio cannot be ", ratio);
  RoiPooling pooling{
      .image = x, .highest = node.Choice("mode", {"avg", "max"}) == "max", .adaptive = ratio == 0};
  for (const char* name : {"output_height", "output_width"}) {
    const int64_t bins = node.Int(name, 1);
    if (bins < 1 || bins > kMaxOpenSize) return BadInput(name, " cannot be ", bins);
    pooling.bins.emplace_back(bins);
  }
  WHET_ASSIGN_OR_RETURN(const BoxBins boxes, ReadBoxBins(node, pooling.bins, ratio));
  WHET_RETURN_IF_ERROR(node.failure());
  if (!pooling.adaptive || IsEmpty(boxes.images.shape)) {
    return node.Forward(PoolBoxBins(node, pooling, boxes, {ratio, ratio}));
  }
  WHET_ASSIGN_OR_RETURN(const Tensor pooled, PoolBoxByBox(node, pooling, boxes));
  return node.Forward(pooled);
}

}  // namespace whet::importer
