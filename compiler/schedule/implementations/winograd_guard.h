// Keeps Winograd's error in proportion to the terms that each output sums.
//
// The transforms mix all the pixels of a block, so each of its outputs has a rounding error in
// proportion to the whole block. That is wrong for an output whose own window is far smaller: one
// inside a hole of a mask, beside a huge pixel, or beside an infinity or NaN. So for each block the
// guard compares
//
//   noise   the root of the sum of squares over the block, each channel weighed as by the filter
//           that depends on it most, with
//   signal  the sum of |pixel| over each output's window, each channel and tap weighed as by the
//           filter that depends on it least.
//
// A block passes if no signal is far below the noise. Sums over all channels are steady where
// single values are not, so ReLU's zeros pass. Squares are how rounding errors add up, and make one
// outlier stand out among thousands of values. The weighing is done in prepack, and serves all
// filters at once. It costs three multiply-adds for each value of the image, whatever the number of
// filters.
#pragma once

#include <string>

#include "compiler/schedule/implementations/implementation.h"
#include "compiler/schedule/implementations/sliding.h"

namespace whet {

// `first` is Guard::first. Requires a convolution in f32.
void AddWinogradGuard(const Sliding& found, const std::string& first, Rewritten& rewritten);

}  // namespace whet
