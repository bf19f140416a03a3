// Compiles a plan's kernels, and strings them together.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/artifact/packing.h"
#include "compiler/artifact/routine.h"
#include "compiler/graph/partition.h"
#include "compiler/graph/planning/plan.h"
#include "compiler/ir/model.h"
#include "compiler/schedule/target.h"

namespace whet {

struct Assembly {
  Routine routine;
  std::vector<std::string> objects;  // Of its kernels, whose symbols start with the given name.
};

// Places in `packing` every constant that the kernels read.
absl::StatusOr<Assembly> AssembleRun(const Model& model, const Partition& partition,
                                     const Plan& plan, const Target& target,
                                     const std::string& name, Packing& packing);

// Follows the recipe of a `packing` that is not baked.
absl::StatusOr<Assembly> AssemblePrepack(const Model& model, const Packing& packing,
                                         const Target& target, const std::string& name);

SymbolRanges RangesOfSymbols(const Model& model);

}  // namespace whet
