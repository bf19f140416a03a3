// What each opaque routine means.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "compiler/ir/array.h"

namespace whet::reference {

// Fills `results`, which have their shapes already. A routine that works in place is not given its
// first argument, and finds a copy of it in its first result. Fails with OutOfRange where the
// compiled routine would fail the run.
absl::Status EvaluateOpaque(const std::string& routine, std::span<const Array> arguments,
                            std::span<const int64_t> sizes, std::span<Array> results);

}  // namespace whet::reference
