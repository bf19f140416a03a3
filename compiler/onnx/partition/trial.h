// Imports a piece on trial.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "compiler/ir/model.h"
#include "compiler/onnx/partition/boundary.h"
#include "compiler/onnx/partition/dataflow.h"

namespace whet::partition {

struct Fault {
  std::string reason;
  // The node's results do not have the same ranks in every run, whatever the file declares.
  bool ranks_vary = false;
};

struct Trial {
  // By position in the piece. Empty if the piece imports, and runs all that the runtime would.
  std::map<int, Fault> faults;
  // With faults, this is only a guess at what the piece will give once those nodes are cut out.
  Inferred inferred;
};

// Whet compiles one rank for each value. An If, a Squeeze or a Loop may give another in some runs,
// which the library then refuses.
enum class VaryingRanks : uint8_t {
  kAreFaults,
  kMayFollowShapes,  // Of the inputs. A session compiles another library for such a run.
  kAreAllowed,
};

// `piece` has been cut from `flow`. The import goes on past a node that fails, with what the file
// declares in place of its results, so one trial finds all such nodes.
Trial TryPiece(const Dataflow& flow, const importer::File& piece, const ModelOptions& options,
               VaryingRanks ranks);

}  // namespace whet::partition
