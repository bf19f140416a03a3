// Resize, one axis at a time. Where each output reads, and with what weights, are stages that
// depend on sizes alone, so they are computed ahead if those are fixed. Coordinates are f32, so
// that they round down to the same inputs as in ONNX Runtime and PyTorch.
#include <algorithm>
#include <cmath>

#include "compiler/onnx/conditions.h"
#include "compiler/onnx/operators/operators.h"
#include "compiler/onnx/operators/resize/resized_axes.h"

namespace whet::importer {
namespace {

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
  const Expr scale = axis.scale ? Coordinate(*axis.scale) : axis.computed_scale.value_or(to / from);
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
    const Expr step = axis.crop.length * last;
    return unless_single(axis.crop.start * last + x * step / Coordinate(axis.to - 1),
                         axis.crop.middle * last);
  }
  Expr centred = unscaled(x + half) - half;
  if (method.transform == "pytorch_half_pixel") return unless_single(centred, Coordinate(0.0));
  if (method.transform == "half_pixel") return centred;
  return from * half * (Coordinate(1.0) - to / (scale * from)) + centred;
}

Expr NearestTo(const Method& method, const ResizedAxis& axis, const Expr& origin, int64_t opset) {
  // Opset 10 has no rounding mode, and rounds towards the inside of the input.
  if (opset < 11 && axis.computed_scale) {
    return Select(Binary(Op::kLt, *axis.computed_scale, Coordinate(1.0)), Unary(Op::kCeil, origin),
                  Unary(Op::kFloor, origin));
  }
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
  if (method.mode != "nearest" || !(floors || rounds) || !factor || !factor->is_constant() ||
      axis.computed_scale) {
    return std::nullopt;
  }
  const auto whole = static_cast<double>(factor->constant_term());
  return axis.scale.value_or(whole) == whole ? factor : std::nullopt;
}

// Antialiasing widens the filter by the factor that the axis shrinks by.
struct FilterWidth {
  Expr stretch;  // Of distances.
  Extent reach;  // So many inputs on each side may have a weight.
};

FilterWidth WidthOf(const Method& method, const ResizedAxis& axis) {
  const int radius = method.mode == "cubic" ? 2 : 1;
  if (method.antialias && !axis.scale) {
    const Expr scale = axis.computed_scale.value_or(Coordinate(axis.to) / Coordinate(axis.from));
    // A computed size may have been rounded up, from a half at the least.
    const Extent from = axis.computed_scale ? 2 * axis.from : axis.from;
    return {Binary(Op::kMin, scale, Coordinate(1.0)),
            Max(CeilDiv(radius * from, Max(axis.to, 1)), radius)};
  }
  const double stretch = method.antialias ? std::min(axis.scale.value_or(1), 1.0) : 1;
  return {Coordinate(stretch), Literal(Type::kI32, std::ceil(radius / stretch))->integer};
}

Body Interpolate(Node& node, const Method& method, const ResizedAxis& axis, const Tensor& x,
                 Type type) {
  const FilterWidth width = WidthOf(method, axis);
  const Extent& reach = width.reach;
  const Extent taps = 2 * reach;
  const auto place = [&](const Index& index, const Index& tap) {
    return Unary(Op::kFloor, SourceCoordinate(method, axis, index)) + Coordinate(tap + 1 - reach);
  };
  const Tensor first = node.Stage("first", Type::kI32, {axis.to},
                                  [&](const Indices& at) { return place(at[0], 0); });
  const Tensor raw = node.Stage("filter", kCoordinate, {axis.to, taps}, [&](const Indices& at) {
    const Expr source = place(at[0], at[1]);
    const Expr weight =
        Filter(method, (source - SourceCoordinate(method, axis, at[0])) * width.stretch);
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
    if (!taps.is_constant() || taps.constant_term() > kMostUnrolledTaps)
      return ReduceOver(Op::kSum, {taps}, term);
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
    type = ByteSize(x.type) >= 4 && x.type != Type::kF32 ? Type::kF64 : Type::kF32;
    body = Interpolate(node, method, axis, x, type);
  }
  return node.Stage("resized", type, Replace(x.shape, axis.axis, axis.to), body);
}

// With align_corners, the output's length is either the input's times the scale or the whole part
// of that, depending on the release of ONNX. The two give different values. A free size gets the
// latter, as in PyTorch and ONNX Runtime, since no one size is at fault.
bool IsAmbiguous(const Method& method, const ResizedAxis& axis) {
  if (method.transform != "align_corners" || axis.by_size || !axis.scale || axis.to == 1 ||
      !axis.from.is_constant()) {
    return false;
  }
  const double length = *axis.scale * static_cast<double>(axis.from.constant_term());
  return std::abs(length - std::round(length)) > 1e-6 * length;
}

absl::Status ImportResize(Node& node) {
  const Tensor& x = node.input(0);
  const Method method = ReadMethod(node);
  const bool crops = method.transform == "tf_crop_and_resize";
  WHET_ASSIGN_OR_RETURN(std::vector<ResizedAxis> axes, ReadResizedAxes(node, crops));
  // The last axis has to be gathered, so it goes first, while an enlarged tensor is still small.
  std::ranges::sort(axes, std::greater(), &ResizedAxis::axis);
  Tensor resized = x;
  for (const ResizedAxis& axis : axes) {
    if (axis.from == 0) return BadInput("an empty axis cannot be resized");
    if (!DivideExactly(axis.to, axis.from) && !axis.computed_scale) {
      WHET_RETURN_IF_ERROR(
          Require(node, Greatest(axis.from - 1, -axis.to, node.ranges()), "the axis to resize"));
    }
    if (IsAmbiguous(method, axis)) {
      return BadInput(
          "with align_corners, releases of ONNX disagree on the result when a scale does not give "
          "a whole size; give sizes instead of scales");
    }
    resized = ResizeAxis(node, method, axis, resized);
  }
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
