#pragma once

#include "compiler/ir/program.h"

namespace whet {

// Moves a literal scale and shift that follow a layer's bias into its weights and bias, where
// rounding is free. The factors of a hard-swish after them go there too:
//
//   t * clamp(t + 3, 0, 6) * k   is   u * clamp(u + 3 * r, 0, 6 * r),   with r = sqrt(k), u = r * t
//
// That halves the epilogue of networks that train such scalars, which costs as much as the sum in a
// depthwise convolution. A lone scale or shift stays, since it takes one instruction either way.
Program FoldLiterals(Program program);

}  // namespace whet
