#include "compiler/schedule/implementations/sliding.h"

#include <algorithm>
#include <utility>

namespace whet {
namespace {

constexpr int kMostTaps = 32;
constexpr int kLongestStride = 4;

bool MovesWith(const Expr& image, const Var& axis, int stride, const Var& tap) {
  const auto differs = [&](const Index& index) {
    const std::optional<Index> along_tap = index.StrideOf(tap);
    return !along_tap || index.StrideOf(axis) != *along_tap * stride;
  };
  return !AnyNode(image, [&](const Expr& e) { return std::ranges::any_of(e->indices, differs); });
}

std::optional<Slide> FindSlide(const Stage& stage, const Expr& image, const Var& tap) {
  if (tap.extent().AsConstant().value_or(kMostTaps + 1) > kMostTaps) return std::nullopt;
  for (int axis = 0; axis < std::ssize(stage.axes); ++axis) {
    for (int stride = 1; stride <= kLongestStride; ++stride) {
      if (MovesWith(image, stage.axes[axis], stride, tap)) return Slide{tap, axis, stride};
    }
  }
  return std::nullopt;
}

}  // namespace

size_t Sliding::PlaceOf(const Slide& slide) const {
  return std::ranges::find(places, slide.axis) - places.begin();
}

std::vector<int> Sliding::BlockSize() const {
  std::vector<int> size(places.size(), 1);
  for (const Slide& slide : slides) size[PlaceOf(slide)] = slide.outputs;
  return size;
}

Shape Sliding::Blocks() const {
  Shape blocks;
  for (const int size : BlockSize()) {
    blocks.push_back(CeilDiv(stage.tensor.shape[places[blocks.size()]], size));
  }
  return blocks;
}

std::vector<Index> Sliding::BlockOfElement() const {
  std::vector<Index> block;
  for (const int size : BlockSize()) {
    block.push_back(FloorDiv(stage.axes[places[block.size()]], size));
  }
  return block;
}

Expr Sliding::Pixel(const std::vector<Index>& at, Substitution channels) const {
  Substitution position = std::move(channels);
  for (size_t i = 0; i < places.size(); ++i) position.vars[stage.axes[places[i]]] = at[i];
  std::vector<Index> inside;
  for (const Slide& slide : slides) {
    const Index along = std::exchange(position.vars[stage.axes[slide.axis]], 0);
    position.vars[slide.tap] = along;
    if (slide.outputs > 1)
      inside.push_back(slide.Reach(stage.tensor.shape[slide.axis]) - 1 - along);
  }
  const Expr pixel = Substitute(image, position);
  if (pixel->op == Op::kWhen && !on_bytes && !IsLiteral(pixel->operands[1], 0)) {
    return When(inside, pixel, Literal(pixel->type, 0));
  }
  return Narrowed(pixel, std::move(inside));
}

std::optional<Sliding> MatchSliding(const Program& program, const Stage& stage) {
  const std::optional<Convolution> convolution = MatchConvolution(program, stage);
  if (!convolution || convolution->channels.empty()) return std::nullopt;
  Sliding found{*convolution, stage};
  const std::set<Var> in_image = FreeVars(found.image);
  const std::set<Var> in_weight = FreeVars(found.weight);
  for (int axis = 0; axis < std::ssize(stage.axes); ++axis) {
    const Var& var = stage.axes[axis];
    if (!in_weight.contains(var)) {
      found.places.push_back(axis);
    } else if (in_image.contains(var)) {
      return std::nullopt;
    } else {
      found.filters.push_back(var);
    }
  }
  for (const Var& tap : found.taps) {
    const std::optional<Slide> slide = FindSlide(stage, found.image, tap);
    if (!slide || std::ranges::count(found.slides, slide->axis, &Slide::axis) > 0) {
      return std::nullopt;
    }
    found.slides.push_back(*slide);
  }
  return found.filters.empty() ? std::nullopt : std::optional(std::move(found));
}

}  // namespace whet
