#pragma once

#include "compiler/ir/index_bounds.h"
#include "compiler/ir/program.h"

namespace whet {

// Runs the passes that need no measurement. Requires a verified graph.
Program OptimizeGraph(Program graph, const SymbolRanges& ranges);

// The stages that depend on constants alone, with those that others read as its outputs.
Program PrepackOf(const Program& graph);

}  // namespace whet
