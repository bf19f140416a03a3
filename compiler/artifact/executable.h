// The one compiled form of a model.
//
//   Model + Plan + Target --CompileExecutables--> Executable --WriteLibrary--> model.so, model.a
//                                                     |
//                                                     +--Library::Load--> a worker's finals, tests
//
// Either way it becomes the same tables (runtime/tables.h), and the same C runs them.
#pragma once

#include <functional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/artifact/graph_hash.h"
#include "compiler/artifact/packing.h"
#include "compiler/artifact/routine.h"
#include "compiler/graph/partition.h"
#include "compiler/graph/planning/plan.h"
#include "compiler/graph/planning/shared_layouts.h"
#include "compiler/ir/model.h"
#include "compiler/schedule/target.h"

namespace whet {

// What compiling needs of a model once a partition has taken the place of its stages.
struct ModelSignature {
  // Whether an extent is known only during a run.
  bool IsComputed(const Extent& extent) const;
  bool IsSizedByRun(const Tensor& output) const;
  // The symbols that a run reads from the shapes of its inputs.
  std::vector<std::string> InputSymbols() const;
  // A value for every symbol, as in a run at the middle typical sizes.
  Sizes TypicalSizes() const;

  std::vector<Operand> inputs;
  std::vector<Operand> weights;
  std::vector<Operand> outputs;             // Under the user's names.
  std::vector<std::string> output_tensors;  // The name that steps use for each of those.
  Dimensions dimensions;
  GraphIdentity identity;
  std::vector<Condition> conditions;
  Block flow;
  std::set<std::string> computed;                         // As Model::ComputedSymbols.
  std::map<std::string, std::vector<int>> squeezed_axes;  // As in Model.
  std::vector<std::string> step_nodes;  // As whet_step_info::nodes, for each step. May be empty.
};

struct Executable {
  // 0 if a context's memory grows.
  int64_t context_bytes() const {
    return run.Grows() ? 0 : run.arena_bytes + target.threads * run.scratch_bytes;
  }

  std::string name;                // Starts every symbol.
  std::vector<std::string> flags;  // As in ExecutableOptions.
  Target target;
  int position = 0;  // Of the target, among those of its library.
  ModelSignature signature;
  Arrays weights;  // Not yet packed. Empty unless the packing is baked.
  Packing packing;
  Routine run;
  Routine prepack;  // Empty if the packing is baked.
};

struct ExecutableOptions {
  std::string name;  // Starts every symbol. If it is empty, "model" does.
  // Kept in the descriptor, so that another export of the model can be read in the same way.
  std::vector<std::string> flags;
  // Leaves the weights out, for the caller to give to `prepack`.
  bool runtime_weights = false;
  // Takes the place of CompileSchedule for a workload of the partition, so that a worker can use
  // the kernels that it has. Their symbols may be any, so the result can be loaded but not written.
  std::function<SharedCode(int workload, const RowStrides&)> kernel_source;
  int threads = 0;  // As for BuildInParallel.
};

// One for each target of a library, which are in the order that ParseTargetList gives. They have
// the same packing, and the same prepack, which runs wherever any of them does. A weight without a
// value implies `runtime_weights`. The same arguments give the same result.
absl::StatusOr<std::vector<Executable>> CompileExecutables(Model model,
                                                           std::span<const TargetPlan> plans,
                                                           ExecutableOptions options);

// For a model whose stages are not at hand. `weights` may lack values if whoever loads the result
// fills the packed weights.
absl::StatusOr<Executable> CompileExecutable(ModelSignature signature, Arrays weights,
                                             const Partition& partition, const Plan& plan,
                                             const Target& target,
                                             const ExecutableOptions& options);

}  // namespace whet
