#pragma once

#include <string>

#include "compiler/ir/program.h"

namespace whet {

// For people: "conv 3x3 56x56 64->64", "dense 128x768x3072", "softmax 12x128".
std::string LabelOf(const Program& workload);

// The kind of the workload's heaviest stage, its type, its window and the shape of its weights. The
// epilogue, the layouts and the number of rows or pixels are left out.
std::string FamilyOf(const Program& workload);

}  // namespace whet
