#pragma once

#include <functional>

#include "compiler/ir/program.h"

namespace whet::importer {

// Keeps intermediate half floats in f32, in which they are computed, because in f16 the square of
// 256 already overflows. Outputs are still rounded, and so is every value in a stage for which
// `rounds` is true. A stage that only moves them is unchanged, so weights are not widened.
Program WidenHalves(Program program, const std::function<bool(const Tensor&)>& rounds);

}  // namespace whet::importer
