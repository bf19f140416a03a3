#pragma once

#include <optional>
#include <string>

#include "absl/status/status.h"
#include "compiler/ir/index_bounds.h"
#include "compiler/ir/program.h"

namespace whet {

// Accepts a program only if it is well formed, within the documented limits on size, and provably
// reads inside its tensors for all sizes in `symbols`.
absl::Status Verify(const Program& program, const SymbolRanges& symbols = {});

// Why Verify refuses a program, for a caller that can point at the place.
struct ProgramFault {
  std::string tensor;  // The operand or stage at fault.
  std::string read;    // The tensor whose read is at fault, if it is a read.
  absl::Status status;
};
std::optional<ProgramFault> FindFault(const Program& program, const SymbolRanges& symbols);

}  // namespace whet
