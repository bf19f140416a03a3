// Resize, one axis at a time. Where each output reads, and with what weights, are stages that
// depend on sizes alone, so they are computed ahead if those are fixed. Coordinates are f32, so
// that they round down to the same inputs as in ONNX Runtime and PyTorch.
#include <algorithm>
#include <cmath>

#include "compiler/onnx/fold.h"
#include "compiler/onnx/operators/operators.h"

namespace whet::importer {
namespace {

constexpr Type kCoordinate = Type::kF32;
constexpr int kMostUnrolledTaps = 4;

struct Method {
  std::string_view mode;
  std::string_view transform = "asymmetric";
  std::string_view rounding = "floor";
  double cubic_a = 0;
  bool exclude_outside = false;
  bool antialias = false;
  double extrapolation = 0;
};

struct ResizedAxis {
  int axis = 0;
  Extent from;
  Extent to;
  std::optional<double> scale;  // None if it is to / from and those hold symbols.
  bool by_size = false;         // Whether the scale is just to / from.
  double roi_start = 0;
  double roi_end = 1;
};

Expr Coordinate(double value) { return Literal(kCoordinate, value); }
Expr Coordinate(const Index& index) { return Number(kCoordinate, index); }

Method ReadMethod(Node& node) {
  if (node.opset() < 11) return {.mode = node.Choice("mode", {"nearest", "linear"})};
  return {.mode = node.Choice("mode", {"nearest", "linear", "cubic"}),
          .transform = node.Choice(
              "coordinate_transformation_mode",
              {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
               "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}),
          .rounding = node.Choice("nearest_mode",
                                  {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
          .cubic_a = node.Real("cubic_coeff_a", -0.75F),
          .exclude_outside = node.Flag("exclude_outside"),
          .antialias = node.Flag("antialias"),
          .extrapolation = node.Real("extrapolation_value", 0)};
}

// Where output `index` lies in the input.
Expr SourceCoordinate(const Method& method, const ResizedAxis& axis, const Index& index) {
  const Expr x = Coordinate(index);
  const Expr half = Coordinate(0.5);
  const Expr from = Coordinate(axis.from);
  const Expr to = Coordinate(axis.to);
  const Expr scale = axis.scale ? Coordinate(*axis.scale) : to / from;
  const Expr last = Coordinate(axis.from - 1);
  const auto unless_single = [&](const Expr& usual, const Expr& single) {
    return When({axis.to - 2}, usual, single);
  };
  // The rounding mode decides ties, so a coordinate that is exactly a half must be computed
  // exactly.
  const bool ties =
      axis.by_size && method.mode == "nearest" && method.rounding.starts_with("round");
  const auto unscaled = [&](const Expr& value) { return ties ? value * from / to : value / scale; };
  if (method.transform == "asymmetric") return unscaled(x);
  if (method.transform == "tf_half_pixel_for_nn") return unscaled(x + half);
  if (method.transform == "align_corners") {
    return unless_single(x * last / Coordinate(axis.to - 1), Coordinate(0.0));
  }
  if (method.transform == "tf_crop_and_resize") {
    const Expr step = Coordinate(axis.roi_end - axis.roi_start) * last;
    return unless_single(Coordinate(axis.roi_start) * last + x * step / Coordinate(axis.to - 1),
                         Coordinate((axis.roi_start + axis.roi_end) / 2) * last);
  }
  Expr centred = unscaled(x + half) - half;
  if (method.transform == "pytorch_half_pixel") return unless_single(centred, Coordinate(0.0));
  if (method.transform == "half_pixel") return centred;
  return from * half * (Coordinate(1.0) - to / (scale * from)) + centred;
}

Expr NearestTo(const Method& method, const ResizedAxis& axis, const Expr& origin, int64_t opset) {
  // Opset 10 has no rounding mode, and rounds towards the inside of the input.
  const bool shrinks = opset < 11 && axis.scale.value_or(1) < 1;
  if (method.rounding == "ceil" || shrinks) return Unary(Op::kCeil, origin);
  if (method.rounding == "floor") return Unary(Op::kFloor, origin);
  return method.rounding == "round_prefer_floor" ? Unary(Op::kCeil, origin - Coordinate(0.5))
                                                 : Unary(Op::kFloor, origin + Coordinate(0.5));
}

// The weight of an input at `distance` from where the output lies.
Expr Filter(const Method& method, const Expr& distance) {
  const Expr d = Unary(Op::kAbs, distance);
  const auto c = [](double value) { return Coordinate(value); };
  if (method.mode == "linear") return Binary(Op::kMax, c(1) - d, c(0));
  const double a = method.cubic_a;
  const Expr inner = (c(a + 2) * d - c(a + 3)) * d * d + c(1);
  const Expr outer = ((c(a) * d - c(5 * a)) * d + c(8 * a)) * d - c(4 * a);
  return Select(Binary(Op::kLe, d, c(1)), inner, Select(Binary(Op::kLt, d, c(2)), outer, c(0)));
}

Expr Between(const Expr& value, const Extent& extent) {
  return Binary(Op::kAnd, Binary(Op::kLe, Like(value, 0), value),
                Binary(Op::kLe, value, Number(value->type, extent - 1)));
}

// `x` at `position` on the axis, or at the nearest end.
Expr Sample(const Tensor& x, const ResizedAxis& axis, const Indices& at, const Expr& position) {
  const Expr raised = Binary(Op::kMax, position, Like(position, 0));
  const Var var("p", axis.from);
  return Lookup(var, Binary(Op::kMin, raised, Number(position->type, axis.from - 1)),
                Read(x, Replace(at, axis.axis, var)));
}

// The factor, if every input is simply repeated that many times.
std::optional<Extent> Repetition(const Method& method, const ResizedAxis& axis) {
  const bool floors = method.rounding == "floor" && (method.transform == "asymmetric" ||
                                                     method.transform == "tf_half_pixel_for_nn");
  const bool rounds = method.rounding.starts_with("round") &&
                      (method.transform.starts_with("half") || method.transform.starts_with("py"));
  const std::optional<Extent> factor = DivideExactly(axis.to, axis.from);
  if (method.mode != "nearest" || !(floors || rounds) || !factor || !factor->is_constant()) {
    return std::nullopt;
  }
  const auto whole = static_cast<double>(factor->constant_term());
  return axis.scale.value_or(whole) == whole ? factor : std::nullopt;
}

Body Interpolate(Node& node, const Method& method, const ResizedAxis& axis, const Tensor& x,
                 Type type) {
  const double stretch = method.antialias ? std::min(axis.scale.value_or(1), 1.0) : 1;
  const double support = std::ceil((method.mode == "cubic" ? 2 : 1) / stretch);
  const Extent reach = Literal(Type::kI32, support)->integer;
  const Extent taps = 2 * reach;
  const auto place = [&](const Index& index, const Index& tap) {
    return Unary(Op::kFloor, SourceCoordinate(method, axis, index)) + Coordinate(tap + 1 - reach);
  };
  const Tensor first = node.Stage("first", Type::kI32, {axis.to},
                                  [&](const Indices& at) { return place(at[0], 0); });
  const Tensor raw = node.Stage("filter", kCoordinate, {axis.to, taps}, [&](const Indices& at) {
    const Expr source = place(at[0], at[1]);
    const Expr weight =
        Filter(method, (source - SourceCoordinate(method, axis, at[0])) * Coordinate(stretch));
    return method.exclude_outside ? Select(Between(source, axis.from), weight, Like(weight, 0))
                                  : weight;
  });
  const Tensor weights = node.Stage("weights", type, raw.shape, [&](const Indices& at) {
    if (!method.exclude_outside && !method.antialias) return Load(raw, at);
    return Load(raw, at) /
           ReduceOver(Op::kSum, {taps}, [&](const Indices& k) { return Load(raw, {at[0], k[0]}); });
  });
  return [=](const Indices& at) {
    const Index& index = at[axis.axis];
    const Body term = [&](const Indices& k) {
      const Expr position = Load(first, {index}) + Number(Type::kI32, k[0]);
      return Cast(type, Sample(x, axis, at, position)) * Load(weights, {index, k[0]});
    };
    if (taps.constant_term() > kMostUnrolledTaps) return ReduceOver(Op::kSum, {taps}, term);
    Expr sum = term({0});
    for (int tap = 1; tap < taps.constant_term(); ++tap) sum = sum + term({tap});
    return sum;
  };
}

Tensor ResizeAxis(Node& node, const Method& method, const ResizedAxis& axis, const Tensor& x) {
  Type type = x.type;
  Body body;
  if (const std::optional<Extent> factor = Repetition(method, axis)) {
    body = [&, factor = *factor](const Indices& at) {
      return Read(x, Replace(at, axis.axis, FloorDiv(at[axis.axis], factor)));
    };
  } else if (method.mode == "nearest") {
    const Tensor nearest = node.Stage("nearest", Type::kI32, {axis.to}, [&](const Indices& at) {
      return NearestTo(method, axis, SourceCoordinate(method, axis, at[0]), node.opset());
    });
    body = [&, nearest](const Indices& at) {
      return Sample(x, axis, at, Load(nearest, {at[axis.axis]}));
    };
  } else {
    type = ByteSize(x.type) == 8 || x.type == Type::kI32 ? Type::kF64 : Type::kF32;
    body = Interpolate(node, method, axis, x, type);
  }
  return node.Stage("resized", type, Replace(x.shape, axis.axis, axis.to), body);
}

absl::Status ApplyScales(const std::vector<double>& scales, std::vector<ResizedAxis>& axes) {
  if (scales.size() != axes.size()) return BadInput("it needs a scale for each axis");
  for (size_t i = 0; i < axes.size(); ++i) {
    if (!(scales[i] > 0)) return BadInput("scales must be positive");
    std::optional<Extent> to = ScaleExtent(axes[i].from, scales[i]);
    if (const std::optional<int64_t> from = axes[i].from.AsConstant(); from && !to) {
      to = Cast(Type::kI64, Coordinate(static_cast<double>(*from) * scales[i]))->integer;
    }
    if (!to) return BadInput("a scale of ", scales[i], " needs a fixed size; use --dim NAME=N");
    axes[i].to = *to;
    axes[i].scale = scales[i];
  }
  return absl::OkStatus();
}

absl::Status ApplySizes(const Shape& sizes, std::string_view policy,
                        std::vector<ResizedAxis>& axes) {
  if (sizes.size() != axes.size()) return BadInput("it needs a size for each axis");
  std::vector<double> scales;
  for (size_t i = 0; i < axes.size(); ++i) {
    ResizedAxis& axis = axes[i];
    axis.to = sizes[i];
    axis.by_size = policy == "stretch";
    if (!axis.to.is_constant() || axis.from.AsConstant().value_or(0) == 0) continue;
    axis.scale = scales.emplace_back(static_cast<double>(axis.to.constant_term()) /
                                     static_cast<double>(axis.from.constant_term()));
  }
  if (policy == "stretch" || axes.empty()) return absl::OkStatus();
  if (scales.size() != axes.size()) return BadInput("keeping the aspect ratio needs fixed sizes");
  const double scale = policy == "not_larger" ? std::ranges::min(scales) : std::ranges::max(scales);
  for (ResizedAxis& axis : axes) {
    axis.scale = scale;
    const double exact = static_cast<double>(axis.from.constant_term()) * scale;
    axis.to = Literal(Type::kI64, exact + 0.5)->integer;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<ResizedAxis>> ReadResizedAxes(Node& node, const Method& method) {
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
  if (node.opset() < 9) {
    const auto values = node.Find<std::vector<double>>("scales");
    if (!values) return BadInput("the attribute 'scales' is missing");
    WHET_RETURN_IF_ERROR(ApplyScales(*values, axes));
  } else if (given(scales) == given(scales + 1)) {
    return BadInput("it needs either scales or sizes");
  } else if (given(scales)) {
    WHET_ASSIGN_OR_RETURN(const std::vector<double> values, node.Reals(scales));
    WHET_RETURN_IF_ERROR(ApplyScales(values, axes));
  } else {
    WHET_ASSIGN_OR_RETURN(const Shape sizes, node.Extents(scales + 1));
    WHET_RETURN_IF_ERROR(ApplySizes(sizes, policy, axes));
  }
  if (method.transform == "tf_crop_and_resize" && given(1)) {
    WHET_ASSIGN_OR_RETURN(const std::vector<double> roi, node.Reals(1));
    if (roi.size() != 2 * axes.size()) return BadInput("roi needs a start and end for each axis");
    for (size_t i = 0; i < axes.size(); ++i) {
      axes[i].roi_start = roi[i];
      axes[i].roi_end = roi[axes.size() + i];
    }
  }
  std::erase_if(axes, [](const ResizedAxis& axis) {
    return axis.from == axis.to && axis.scale.value_or(1) == 1 && axis.roi_start == 0 &&
           axis.roi_end == 1;
  });
  return axes;
}

// With align_corners, the output's length is either the input's times the scale or the whole part
// of that, depending on the release of ONNX. The two give different values.
bool IsAmbiguous(const Method& method, const ResizedAxis& axis) {
  if (method.transform != "align_corners" || axis.by_size || !axis.scale || axis.to == 1)
    return false;
  const double length = *axis.scale * static_cast<double>(axis.from.AsConstant().value_or(1));
  return std::abs(length - std::round(length)) > 1e-6 * length;
}

absl::Status ImportResize(Node& node) {
  const Tensor& x = node.input(0);
  const Method method = ReadMethod(node);
  WHET_ASSIGN_OR_RETURN(std::vector<ResizedAxis> axes, ReadResizedAxes(node, method));
  // The last axis has to be gathered, so it goes first, while an enlarged tensor is still small.
  std::ranges::sort(axes, std::greater(), &ResizedAxis::axis);
  Tensor resized = x;
  for (const ResizedAxis& axis : axes) {
    if (axis.from == 0) return BadInput("an empty axis cannot be resized");
    if (method.antialias && !axis.scale) return BadInput("antialias needs fixed sizes");
    if (IsAmbiguous(method, axis)) {
      return BadInput(
          "with align_corners, releases of ONNX disagree on the result when a scale does not give "
          "a whole size; give sizes instead of scales");
    }
    resized = ResizeAxis(node, method, axis, resized);
  }
  const bool crops = method.transform == "tf_crop_and_resize";
  if (resized.type == x.type && !crops) return node.Forward(resized);
  return node.Result(x.type, resized.shape, [&](const Indices& at) {
    Expr value = Read(resized, at);
    if (IsFloat(resized.type) && !IsFloat(x.type)) value = Unary(Op::kRound, value);
    for (size_t i = 0; crops && i < axes.size(); ++i) {
      const Expr inside =
          Between(SourceCoordinate(method, axes[i], at[axes[i].axis]), axes[i].from);
      value = Select(inside, value, Like(value, method.extrapolation));
    }
    return value;
  });
}

absl::Status ImportUpsample(Node& node) {
  if (node.opset() >= 11) return BadInput("it was replaced by Resize in opset 10");
  return ImportResize(node);
}

}  // namespace

std::vector<Operator> ResizeOperators() {
  return {{"Resize", "a|ffi", ImportResize}, {"Upsample", "a|f", ImportUpsample}};
}

}  // namespace whet::importer
