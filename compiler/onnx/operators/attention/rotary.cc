#include "compiler/onnx/operators/attention/rotary.h"

#include "compiler/onnx/compose.h"
#include "compiler/onnx/conditions.h"
#include "compiler/onnx/operators/attention/heads.h"

namespace whet::importer {
namespace {

absl::StatusOr<Tensor> FitAngles(Node& node, const Tensor& table, const Shape& shape) {
  WHET_RETURN_IF_ERROR(CheckRank(table, 1, 3));
  WHET_ASSIGN_OR_RETURN(const Tensor wide,
                        Conform(node, table, Replace(table.shape, Rank(table) - 1, shape[2])));
  return BroadcastTo(node, wide, shape);
}

// The first 2 * `pairs` features of `x`, turned.
Tensor TurnedFeatures(Node& node, const Tensor& x, const Extent& pairs, const Rotation& rotation) {
  const Shape layout = rotation.interleaved ? Shape{pairs, 2} : Shape{2, pairs};
  const int side = rotation.interleaved ? 1 : 0;
  const Shape rows = Part(x.shape, 0, 3);
  const Tensor turned = node.Stage("turned", x.type, Join(rows, layout), [&](const Indices& at) {
    const Indices place = Part(at, 3);
    const auto feature = [&](int which) {
      return Load(x, Join(Part(at, 0, 3), {Flatten(Replace(place, side, which), layout)}));
    };
    const Indices angle = {at[0], at[2], place[1 - side]};
    const Expr cosine = Cast(Computed(x.type), Load(rotation.cosines, angle));
    const Expr sine = Cast(Computed(x.type), Load(rotation.sines, angle));
    return When({-place[side]}, feature(0) * cosine - feature(1) * sine,
                feature(0) * sine + feature(1) * cosine);
  });
  return node.Stage("features", x.type, Join(rows, {2 * pairs}), [&](const Indices& at) {
    return Read(turned, Join(Part(at, 0, 3), Unflatten(at[3], layout)));
  });
}

}  // namespace

absl::StatusOr<Tensor> RotatePairs(Node& node, const Tensor& x, const Extent& turned,
                                   const Rotation& rotation) {
  constexpr std::string_view kWhat = "the number of features to rotate";
  WHET_ASSIGN_OR_RETURN(const Extent wanted,
                        AtLeast(node, turned == 0 ? x.shape[3] : turned, 0, kWhat));
  WHET_ASSIGN_OR_RETURN(const Extent count, AtMost(node, wanted, x.shape[3], kWhat));
  WHET_ASSIGN_OR_RETURN(const Extent pairs, Quotient(node, count, 2, kWhat));
  const Shape angles = {x.shape[0], x.shape[2], pairs};
  Rotation fitted = rotation;
  WHET_ASSIGN_OR_RETURN(fitted.cosines, FitAngles(node, rotation.cosines, angles));
  WHET_ASSIGN_OR_RETURN(fitted.sines, FitAngles(node, rotation.sines, angles));
  Tensor front = TurnedFeatures(node, x, pairs, fitted);
  if (front.shape == x.shape) return front;
  return node.Stage("rotated", x.type, x.shape, [&](const Indices& at) {
    return When({2 * pairs - 1 - at[3]}, Read(front, at), Read(x, at));
  });
}

absl::StatusOr<Rotation> LookUpRotation(Node& node, const Tensor& cosines, const Tensor& sines,
                                        const Tensor& positions) {
  WHET_RETURN_IF_ERROR(CheckRank(cosines, 2, 2));
  WHET_RETURN_IF_ERROR(CheckRank(sines, 2, 2));
  Rotation rotation;
  WHET_ASSIGN_OR_RETURN(rotation.cosines, Apply(node, "Gather", {cosines, positions}));
  WHET_ASSIGN_OR_RETURN(rotation.sines, Apply(node, "Gather", {sines, positions}));
  return rotation;
}

absl::Status RotatedResult(Node& node, const Extent& heads, Rotation rotation) {
  Tensor x = node.input(0);
  WHET_RETURN_IF_ERROR(CheckRank(x, 3, 4));
  const bool joined = Rank(x) == 3;
  if (joined) {
    WHET_ASSIGN_OR_RETURN(x, SplitHeads(node, x, heads));
  }
  rotation.interleaved = node.Flag("interleaved");
  WHET_ASSIGN_OR_RETURN(x, RotatePairs(node, x, node.Int("rotary_embedding_dim", 0), rotation));
  return node.Forward(joined ? JoinHeads(node, x) : x);
}

}  // namespace whet::importer
