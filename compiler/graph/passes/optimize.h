#pragma once

#include "compiler/graph/pass_observer.h"
#include "compiler/ir/index_bounds.h"
#include "compiler/ir/program.h"

namespace whet {

// Runs the passes that need no measurement. Requires a verified graph.
Program OptimizeGraph(Program graph, const SymbolRanges& ranges, const PassObserver& observer = {});

}  // namespace whet
