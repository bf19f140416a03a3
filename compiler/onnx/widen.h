#pragma once

#include <functional>

#include "compiler/ir/program.h"

namespace whet::importer {

// Keeps in f32 what the operators compute in f32 and would store as f16, where the square of 256 is
// already infinite. Outputs are still rounded, and so is all in a stage that `rounds`. A stage that
// only moves f16 elements stays as it is, so weights are not widened.
Program WidenHalves(Program program, const std::function<bool(const Tensor&)>& rounds);

}  // namespace whet::importer
