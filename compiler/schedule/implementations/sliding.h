// Recognises a convolution whose windows overlap regularly, so that neighbouring outputs can be
// computed together, as a block.
#pragma once

#include <optional>
#include <vector>

#include "compiler/schedule/implementations/convolution.h"

namespace whet {

// A tap, which the image depends on only through stride * axis + tap.
struct Slide {
  Var tap;
  int axis;  // Of the stage.
  int stride;
  int outputs = 1;  // Of one block, along the axis.

  int taps() const { return static_cast<int>(tap.extent().constant_term()); }
  // The positions of the padded image that so many neighbouring outputs read.
  Extent Reach(const Extent& count) const { return (count - 1) * stride + taps(); }
};

struct Sliding : Convolution {
  Stage stage;
  std::vector<Slide> slides;  // One for each tap.
  std::vector<Var> filters;   // The axes that the weights depend on: two, with blocked channels.
  std::vector<int> places;    // The stage's other axes.
  // In terms of those. Where one is negative, nothing reads the output, and it may be wrong.
  std::vector<Index> needed;

  // The position in `places` of the slide's axis.
  size_t PlaceOf(const Slide& slide) const;
  // For each of `places`: the outputs of one block, the number of blocks, and the block of the
  // stage's element.
  std::vector<int> BlockSize() const;
  Shape Blocks() const;
  std::vector<Index> BlockOfElement() const;

  // The padded image. `at` has a position for each of `places`, and `channels` gives each channel
  // variable a value. Where whole blocks reach past the last position that some output needs, the
  // image is 0, or for bytes whatever they are padded with.
  Expr Pixel(const std::vector<Index>& at, Substitution channels) const;
};

// Its blocks have one output, until the caller sets Slide::outputs.
std::optional<Sliding> MatchSliding(const Program& program, const Stage& stage);

}  // namespace whet
