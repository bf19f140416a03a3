// The text form of programs: what users write in .whet files, what jobs carry, and what keys are
// made of. docs/expressions.md has the grammar.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "compiler/ir/program.h"

namespace whet {

// Checks syntax, names, types and ranks. Errors start with "LINE:COLUMN: ". Whether reads stay
// inside their tensors depends on the symbols' ranges, and is left to Verify.
absl::StatusOr<Program> ParseProgram(std::string_view text);

// An extent such as `past + 2 * seq`, in which every name is a symbol.
absl::StatusOr<Extent> ParseExtent(std::string_view text);

// The text parses back to the same program, with literals exact to the bit, and then prints alike.
// The text is ASCII. It depends on the names of variables, but not on the order in which they were
// made, nor on whether equal nodes (other than reductions and lookups) are shared.
std::string ToString(const Program& program);

}  // namespace whet
