#include "compiler/onnx/operators/resize/resized_axes.h"

#include <algorithm>
#include <cmath>

#include "compiler/onnx/conditions.h"
#include "compiler/onnx/fold.h"

namespace whet::importer {
namespace {

constexpr int64_t kUsualResizedLength = 256;

// The elements of an input that has `count`. Each is a literal if it is known when compiling.
absl::StatusOr<std::vector<Expr>> RealsOrReads(Node& node, int position, size_t count) {
  WHET_ASSIGN_OR_RETURN(const Tensor list,
                        Conform(node, node.input(position), {static_cast<int64_t>(count)}));
  std::vector<Expr> values;
  for (int64_t i = 0; i < static_cast<int64_t>(count); ++i) {
    // One element may be known where the whole list is not.
    const Tensor element =
        node.Stage("element", list.type, {}, [&](const Indices&) { return Read(list, {i}); });
    std::optional<Expr> known = node.builder().Known(list, i);
    if (!known) known = node.builder().KnownSingle(element);
    values.push_back(known && (*known)->op == Op::kLiteral ? *known : Read(element, {}));
  }
  return values;
}

// Has each run work out the axis's new size, in the arithmetic that the standard's reference uses.
absl::Status ComputeSize(Node& node, ResizedAxis& axis, const Expr& scale, double rounding) {
  const Tensor size = node.Stage("size", Type::kI64, {}, [&](const Indices&) {
    return scale * Number(kCoordinate, axis.from) + Literal(kCoordinate, rounding);
  });
  WHET_RETURN_IF_ERROR(node.failure());
  const int64_t usual = axis.from.AsConstant().value_or(kUsualResizedLength);
  WHET_ASSIGN_OR_RETURN(axis.to,
                        node.builder().SizeFrom(size, node.PartName(Cat("size", axis.axis)),
                                                {.range = {0, Range::kOpen}, .typical = {usual}}));
  return absl::OkStatus();
}

absl::Status ApplyScale(Node& node, ResizedAxis& axis, const Expr& given) {
  if (given->op != Op::kLiteral) {
    axis.computed_scale = Cast(kCoordinate, given);
    return ComputeSize(node, axis, *axis.computed_scale, 0);
  }
  const double scale = given->real;
  if (!(scale > 0)) return BadInput("scales must be positive");
  axis.scale = scale;
  if (const std::optional<Extent> exact = ScaleExtent(axis.from, scale)) {
    axis.to = *exact;
  } else if (const std::optional<int64_t> from = axis.from.AsConstant()) {
    axis.to = Cast(Type::kI64, Literal(kCoordinate, static_cast<double>(*from) * scale))->integer;
  } else {
    return ComputeSize(node, axis, Literal(kCoordinate, scale), 0);
  }
  return absl::OkStatus();
}

// The scales are the input at `position`, or before opset 9 an attribute.
absl::Status ApplyScales(Node& node, int position, std::vector<ResizedAxis>& axes) {
  std::vector<Expr> scales;
  if (node.opset() < 9) {
    const auto values = node.Find<std::vector<double>>("scales");
    if (!values) return BadInput("the attribute 'scales' is missing");
    for (const double value : *values) scales.push_back(Literal(Type::kF64, value));
  } else if (const Extent count = ElementCount(node.input(position).shape);
             !count.is_constant() || count == std::ssize(axes)) {
    WHET_ASSIGN_OR_RETURN(scales, RealsOrReads(node, position, axes.size()));
  }
  if (scales.size() != axes.size()) return BadInput("it needs a scale for each axis");
  for (size_t i = 0; i < axes.size(); ++i)
    WHET_RETURN_IF_ERROR(ApplyScale(node, axes[i], scales[i]));
  return absl::OkStatus();
}

// Gives all axes the smallest of their scales, or the largest.
absl::Status KeepAspectRatio(Node& node, Op choice, std::vector<ResizedAxis>& axes) {
  if (std::ranges::all_of(axes, [](const ResizedAxis& axis) { return axis.scale.has_value(); })) {
    const auto [least, most] = std::ranges::minmax(axes, {}, &ResizedAxis::scale);
    const double scale = (choice == Op::kMin ? least : most).scale.value_or(1);
    for (ResizedAxis& axis : axes) {
      axis.scale = scale;
      const double exact = static_cast<double>(axis.from.constant_term()) * scale;
      axis.to = Literal(Type::kI64, exact + 0.5)->integer;
    }
    return absl::OkStatus();
  }
  std::vector<Expr> ratios;
  ratios.reserve(axes.size());
  for (const ResizedAxis& axis : axes) {
    ratios.push_back(Number(kCoordinate, axis.to) / Number(kCoordinate, axis.from));
  }
  const Expr scale =
      Combine(ratios, [&](Expr a, Expr b) { return Binary(choice, std::move(a), std::move(b)); });
  for (ResizedAxis& axis : axes) {
    axis.scale.reset();
    axis.computed_scale = scale;
    WHET_RETURN_IF_ERROR(ComputeSize(node, axis, scale, 0.5));
  }
  return absl::OkStatus();
}

absl::Status ApplySizes(Node& node, int position, std::string_view policy,
                        std::vector<ResizedAxis>& axes) {
  WHET_ASSIGN_OR_RETURN(const Shape sizes, node.Extents(position));
  if (sizes.size() != axes.size()) return BadInput("it needs a size for each axis");
  for (size_t i = 0; i < axes.size(); ++i) {
    ResizedAxis& axis = axes[i];
    WHET_ASSIGN_OR_RETURN(axis.to, AtLeast(node, sizes[i], 0, "a size"));
    axis.by_size = policy == "stretch";
    if (!axis.to.is_constant() || axis.from.AsConstant().value_or(0) == 0) continue;
    axis.scale = static_cast<double>(axis.to.constant_term()) /
                 static_cast<double>(axis.from.constant_term());
  }
  if (policy == "stretch" || axes.empty()) return absl::OkStatus();
  return KeepAspectRatio(node, policy == "not_larger" ? Op::kMin : Op::kMax, axes);
}

ResizedAxis::Crop CropBetween(const Expr& start, const Expr& end) {
  if (start->op == Op::kLiteral && end->op == Op::kLiteral) {
    return {Literal(kCoordinate, start->real), Literal(kCoordinate, end->real - start->real),
            Literal(kCoordinate, (start->real + end->real) / 2)};
  }
  const Expr first = Cast(kCoordinate, start);
  const Expr last = Cast(kCoordinate, end);
  return {first, last - first, (first + last) * Literal(kCoordinate, 0.5)};
}

bool StaysAsItIs(const ResizedAxis& axis) {
  return axis.from == axis.to && axis.scale.value_or(1) == 1 && !axis.computed_scale &&
         IsLiteral(axis.crop.start, 0) && IsLiteral(axis.crop.length, 1);
}

}  // namespace

absl::StatusOr<std::vector<ResizedAxis>> ReadResizedAxes(Node& node, bool crops) {
  const Tensor& x = node.input(0);
  std::vector<int> named = AxisRange(0, Rank(x));
  if (const auto given = node.Find<std::vector<int64_t>>("axes"); given && !given->empty()) {
    WHET_ASSIGN_OR_RETURN(named, NormalizeAxes({given->begin(), given->end()}, Rank(x)));
  }
  std::vector<ResizedAxis> axes;
  axes.reserve(named.size());
  for (const int axis : named) axes.push_back({axis, x.shape[axis]});

  const auto given = [&](int position) {
    return node.has_input(position) && !IsEmpty(node.input(position).shape);
  };
  const int scales = node.opset() < 11 ? 1 : 2;
  const std::string_view policy =
      node.Choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (node.opset() >= 9 && given(scales) == given(scales + 1)) {
    return BadInput("it needs either scales or sizes");
  }
  WHET_RETURN_IF_ERROR(node.opset() < 9 || given(scales)
                           ? ApplyScales(node, scales, axes)
                           : ApplySizes(node, scales + 1, policy, axes));
  if (crops && given(1)) {
    WHET_ASSIGN_OR_RETURN(const std::vector<Expr> roi, RealsOrReads(node, 1, 2 * axes.size()));
    for (size_t i = 0; i < axes.size(); ++i)
      axes[i].crop = CropBetween(roi[i], roi[axes.size() + i]);
  }
  std::erase_if(axes, StaysAsItIs);
  return axes;
}

}  // namespace whet::importer
