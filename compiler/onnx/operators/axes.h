// Some axes of a shape, to reduce along.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "compiler/onnx/shapes.h"

namespace whet::importer {

class Axes {
 public:
  Axes(Shape shape, std::vector<int> axes) : axes_(std::move(axes)), kept_(std::move(shape)) {
    std::ranges::sort(axes_);
    for (const int axis : axes_) extents_.push_back(std::exchange(kept_[axis], 1));
  }

  // The shape with 1 for each of the axes.
  const Shape& kept() const { return kept_; }
  // The shape without them.
  Shape dropped() const {
    Shape shape = kept_;
    for (size_t i = axes_.size(); i-- > 0;) shape.erase(shape.begin() + axes_[i]);
    return shape;
  }
  Extent count() const { return ElementCount(extents_); }
  // Where `position` comes among those that differ from it only along the axes.
  Index Offset(const Indices& position) const {
    Indices along;
    for (const int axis : axes_) along.push_back(position[axis]);
    return Flatten(along, extents_);
  }

  // Reduces `term` over the positions that differ from `at` only along the axes.
  Expr Reduce(Op op, const Indices& at, const Body& term) const {
    return ReduceOver(op, extents_, [&](const Indices& along) {
      Indices position = at;
      for (size_t i = 0; i < axes_.size(); ++i) position[axes_[i]] = along[i];
      return term(position);
    });
  }

  Expr Mean(const Indices& at, const Body& term) const {
    const Expr sum = Reduce(Op::kSum, at, term);
    return sum / Number(sum->type, count());
  }

 private:
  std::vector<int> axes_;
  Shape kept_;
  Shape extents_;
};

}  // namespace whet::importer
