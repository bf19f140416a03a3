// The layers of real models, at awkward sizes: 1, primes, and either side of a vector's width.
#pragma once

#include <string>

#include "compiler/ir/index.h"
#include "tests/compiler/ir/random_programs.h"

namespace whet {

struct RandomWorkload {
  std::string text;
  Sizes sizes;  // Of its symbols, if it has any.
};

RandomWorkload RandomDense(RandomSource& random);
// With strides, padding, dilation and groups, in either layout, in float or on bytes.
RandomWorkload RandomConvolution(RandomSource& random);
RandomWorkload RandomThreeByThree(RandomSource& random);
// A convolution of rank 1 to 3 that `winograd2` and `winograd4` apply to, with uneven padding.
RandomWorkload RandomWindow(RandomSource& random);
RandomWorkload RandomDilatedWindow(RandomSource& random);
// One that `winograd8` applies to. Most are dilated.
RandomWorkload RandomLongWindow(RandomSource& random);
// On bytes, with constant weights: a dense layer or a convolution in any layout.
RandomWorkload RandomByteLayer(RandomSource& random);
// One of those that `widened_winograd` applies to.
RandomWorkload RandomByteWindow(RandomSource& random);
// Several stages: a softmax, attention, an inverted residual block, a pooled convolution, ...
RandomWorkload RandomGroup(RandomSource& random);
// Of a fixed shape, along any axis.
RandomWorkload RandomConcatenation(RandomSource& random);
// With or without a mask and a past.
RandomWorkload RandomAttention(RandomSource& random);

// These read and write channels last, first or blocked, in any combination.
// Of rank 1 to 3, with strides, padding and dilation, in float or on bytes.
RandomWorkload RandomLaidOutConvolution(RandomSource& random);
RandomWorkload RandomLaidOutThreeByThree(RandomSource& random);
RandomWorkload RandomLaidOutBytes(RandomSource& random, bool three_by_three);
// A copy, or a pool.
RandomWorkload RandomConversion(RandomSource& random);

}  // namespace whet
