#include "compiler/onnx/operators/sampling/interpolate.h"

#include <utility>

#include "compiler/ir/limits.h"

namespace whet::importer {
namespace {

// Few CPUs convert vectors of floats to i64.
Type TypeOfPositions(const Extent& extent, const SymbolRanges& ranges) {
  const Range range = NumericBounds(extent, ranges);
  return range.open() || range.highest <= kMaxOpenSize ? Type::kI32 : Type::kI64;
}

// The weights of an element at a distance of up to 1, and of one between 1 and 2.
constexpr double kKeysSlope = -0.75;
Expr NearKeysWeight(const Expr& d) {
  return (d * Like(d, kKeysSlope + 2) - Like(d, kKeysSlope + 3)) * d * d + Like(d, 1);
}
Expr FarKeysWeight(const Expr& d) {
  const Expr rest = d - Like(d, 2);
  return (d - Like(d, 1)) * Like(d, kKeysSlope) * rest * rest;
}

Expr BlendTaps(const Tensor& image, const Indices& at, std::span<const SampleTaps> axes, Op join) {
  if (axes.empty()) return Load(image, at);
  std::vector<Expr> terms;
  for (const SampleTap& tap : axes[0]) {
    const Var var("p", image.shape[at.size()]);
    Expr term = Lookup(var, tap.position, BlendTaps(image, Join(at, {var}), axes.subspan(1), join));
    // A weight of 0 would not do, since the element may be infinite.
    if (tap.inside) term = Select(*tap.inside, term, Like(term, 0));
    if (tap.weight) {
      const Type type = IsFloat(term->type) ? term->type : Type::kF64;
      term = Cast(type, term) * Cast(type, *tap.weight);
    }
    terms.push_back(std::move(term));
  }
  return Combine(terms, [&](Expr a, Expr b) { return Binary(join, std::move(a), std::move(b)); });
}

}  // namespace

SampledAxis::SampledAxis(const Node& node, const Extent& extent, Beyond beyond)
    : extent_(extent), beyond_(beyond), position_type_(TypeOfPositions(extent, node.ranges())) {}

SampleTaps SampledAxis::Nearest(const Expr& coordinate) const {
  return {TapAt(Unary(Op::kRound, coordinate), std::nullopt)};
}

SampleTaps SampledAxis::Linear(const Expr& coordinate) const {
  const Expr x = Limited(coordinate);
  const Expr one = Like(x, 1);
  const Expr below = Unary(Op::kFloor, x);
  const Expr fraction = x - below;
  return {TapAt(below, one - fraction), TapAt(below + one, fraction)};
}

SampleTaps SampledAxis::Cubic(const Expr& coordinate) const {
  const Expr x = Limited(coordinate);
  const Expr one = Like(x, 1);
  const Expr two = Like(x, 2);
  const Expr below = Unary(Op::kFloor, x);
  const Expr fraction = x - below;
  return {TapAt(below - one, FarKeysWeight(fraction + one)), TapAt(below, NearKeysWeight(fraction)),
          TapAt(below + one, NearKeysWeight(one - fraction)),
          TapAt(below + two, FarKeysWeight(two - fraction))};
}

// Further out nothing changes, and an infinite coordinate would have NaN for its fraction.
Expr SampledAxis::Limited(const Expr& coordinate) const {
  if (beyond_ != Beyond::kZeros && beyond_ != Beyond::kBorder) return coordinate;
  return Binary(Op::kMin, Binary(Op::kMax, coordinate, Like(coordinate, -3)),
                Number(coordinate->type, extent_ + 2));
}

// `place` is a float without a fraction.
SampleTap SampledAxis::TapAt(Expr place, std::optional<Expr> weight) const {
  const Type real = place->type;
  const auto mirrored = [&](const Expr& x, const Extent& length) {
    const Expr period = Number(real, length * 2);
    return Unary(Op::kAbs, x - Unary(Op::kRound, x / period) * period);
  };
  if (beyond_ == Beyond::kMirrorAtCentres) place = mirrored(place, Max(extent_ - 1, 1));
  if (beyond_ == Beyond::kMirrorAtEdges) {
    place = mirrored(place + Like(place, 0.5), extent_) - Like(place, 0.5);
  }
  const Expr position =
      Binary(Op::kMin, Cast(position_type_, Binary(Op::kMax, Like(place, 0), place)),
             Number(position_type_, extent_ - 1));
  if (beyond_ != Beyond::kZeros) return {position, std::move(weight)};
  return {position, std::move(weight), Binary(Op::kEq, Cast(real, position), place)};
}

Expr Interpolate(const Node& node, const Tensor& image, const Indices& outer,
                 std::span<const SampleTaps> axes, Op join) {
  Indices present;
  for (const Extent& extent : Part(image.shape, static_cast<int>(outer.size()))) {
    if (!ProveNonNegative(extent - 1, node.ranges())) present.push_back(extent - 1);
  }
  const Expr value = BlendTaps(image, outer, axes, join);
  return When(std::move(present), value, Like(value, 0));
}

}  // namespace whet::importer
