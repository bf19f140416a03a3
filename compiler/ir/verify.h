#pragma once

#include "absl/status/status.h"
#include "compiler/ir/index_bounds.h"
#include "compiler/ir/program.h"

namespace whet {

// Accepts a program only if it is well formed, within the documented limits on size, and provably
// reads inside its tensors for all sizes in `symbols`.
absl::Status Verify(const Program& program, const SymbolRanges& symbols = {});

}  // namespace whet
