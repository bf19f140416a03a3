#pragma once

#include <cstdint>

#include "compiler/ir/program.h"

namespace whet {

// A small graph of views, element-wise stages, reductions and contractions. It is in f64, so that
// rounding cannot hide a mistake. Some graphs have the symbols M and N, and are valid for sizes
// from 1 up.
Program RandomGraph(uint64_t seed);

}  // namespace whet
