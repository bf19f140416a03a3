#pragma once

#include "compiler/ir/program.h"

namespace whet {

// Makes each largest subexpression that reads only constants a stage of its own, which prepack then
// computes. It stays where it is if the result would spread a broadcast or widen a matrix.
Program HoistConstants(Program program);

}  // namespace whet
