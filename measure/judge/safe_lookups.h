#pragma once

#include <optional>

#include "compiler/ir/program.h"

namespace whet {

// The program with each lookup reading position 0 where its own is out of range, and giving 0 where
// the range is empty. Those are the values that a kernel computes before it reports the failure.
// Nothing if there is no lookup.
//
// No made-up data keeps every lookup in range: a position may be a count of the thresholds that lie
// below a value, and be valid only if those are sorted and enclose it.
std::optional<Program> WithSafeLookups(Program program);

}  // namespace whet
