// A dilated convolution as one without dilation.
//
// Outputs that lie `d` apart read pixels that lie `d` apart. So a window dilated by d slides, one
// step at a time, along each of the d interleaved phases of the image:
//
//   y[x] = sum(k, image[x + d * k] * w[k])   is   sums[p, q] = sum(k, image[p + d * (q + k)] *
//   w[k])
//                                                 y[x] = sums[x % d, x / d]
#pragma once

#include <optional>
#include <vector>

#include "compiler/ir/program.h"

namespace whet {

struct Undilated {
  // Has the phases ahead of the first dilated axis, and each dilated axis shortened. The longer
  // phases fill up the others with sums that nothing reads.
  Stage sums;
  Stage result;                // The original's tensor, with its epilogue.
  std::vector<int> dilations;  // By axis of `result`.
  std::vector<int> positions;  // Of the same axes in `sums`.
  std::vector<Index> needed;   // In terms of the axes of `sums`: none is negative where it is read.
};

// Gives nothing unless the stage is a convolution with some dilated window of stride 1.
std::optional<Undilated> Undilate(const Program& program, const Stage& stage);

}  // namespace whet
