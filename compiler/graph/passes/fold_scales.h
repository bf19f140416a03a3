#pragma once

#include "compiler/ir/program.h"

namespace whet {

// Reduces each run of constant scales and shifts in a contraction's epilogue to one multiply and
// one add, and moves a scale that directly follows a float sum into its weights: batch norm
// disappears. The products of constants that this writes are left for HoistConstants.
//
// Float results change by rounding, as they do with the order of the sum, and so stay as written
// where the last bit matters (ir/exactness.h). So does any factor that could be infinite although
// the weights are moderate (ir/scales.h), such as a divisor, which may be 0.
Program FoldScales(Program program);

}  // namespace whet
