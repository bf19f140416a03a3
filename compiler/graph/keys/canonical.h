#pragma once

#include <map>
#include <string>

#include "compiler/ir/index_bounds.h"
#include "compiler/ir/program.h"

namespace whet {

struct CanonicalForm {
  Program program;
  // The original name of each operand and output.
  std::map<std::string, std::string> tensors;
  // Each symbol in terms of the original ones.
  std::map<std::string, Extent> sizes;
};

// Writes a workload in the one form that its key is printed from. Names, the order of stages and
// operands, the order of the terms of `a + b` and `a * b`, unit dimensions, and dimensions or
// symbols that always go together leave no trace. Every tensor keeps its bytes.
CanonicalForm Canonicalize(const Program& workload, const SymbolRanges& ranges);

// Puts terms and tensors in order again, after an edit to a canonical workload that has left its
// loops as they were. The workload need not be verified.
Program Reorder(Program workload);

}  // namespace whet
