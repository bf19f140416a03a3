// Reads an image between its elements, at coordinates that a run computes. Coordinate 0 is the
// centre of the first element. Any float is safe as a coordinate.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "compiler/onnx/node.h"

namespace whet::importer {

// One of the elements along an axis that a sample is made of.
struct SampleTap {
  Expr position;               // On the axis, unless that is empty.
  std::optional<Expr> weight;  // None stands for 1.
  std::optional<Expr> inside;  // Where this is false, the element counts as 0.
};
using SampleTaps = std::vector<SampleTap>;

// What lies beyond the ends of an axis.
enum class Beyond : uint8_t {
  kZeros,
  kBorder,           // The nearest element.
  kMirrorAtEdges,    // ... b a | a b ...
  kMirrorAtCentres,  // ... c b a b c ...
};

class SampledAxis {
 public:
  SampledAxis(const Node& node, const Extent& extent, Beyond beyond);

  // Ties go to the even position.
  SampleTaps Nearest(const Expr& coordinate) const;
  SampleTaps Linear(const Expr& coordinate) const;
  // Keys's kernel, with a = -0.75.
  SampleTaps Cubic(const Expr& coordinate) const;

 private:
  Expr Limited(const Expr& coordinate) const;
  SampleTap TapAt(Expr place, std::optional<Expr> weight) const;

  Extent extent_;
  Beyond beyond_;
  Type position_type_;
};

// The weighted elements of `image`, put together by `join`. `outer` is the position on its first
// axes, and each of the others has its taps. An image without elements gives 0.
Expr Interpolate(const Node& node, const Tensor& image, const Indices& outer,
                 std::span<const SampleTaps> axes, Op join = Op::kAdd);

}  // namespace whet::importer
