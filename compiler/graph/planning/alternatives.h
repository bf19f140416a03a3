// Every way to compute a model that the planner may choose from. Tuning and building both start
// here, so what was tuned is what gets looked up.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/graph/partition.h"
#include "compiler/graph/planning/cover.h"
#include "compiler/graph/planning/images.h"
#include "compiler/graph/planning/plan.h"
#include "compiler/schedule/target.h"

namespace whet {

// What a plan may use.
struct Scope {
  bool Allows(const std::string& backend) const;
  // The backends other than generated code for the CPU.
  std::vector<std::string> Libraries() const;

  // Sorted. Without kGeneratedBackend, code is generated only for what the others cannot compute.
  std::vector<std::string> backends = {kGeneratedBackend};
  // Of images between steps. With none, each keeps the layout that ChooseLayouts gave it.
  std::vector<Layout> layouts = {kLayouts.begin(), kLayouts.end()};
  int block = 16;  // Channels in a block.
  Without without;
  int threads = 1;  // Of the target.
};

// From names as users give them. None of either means the default.
absl::StatusOr<Scope> MakeScope(std::vector<std::string> backends,
                                const std::vector<std::string>& layouts, const Target& target);

struct Option {
  enum class Kind : uint8_t {
    kWhole,       // A fused group.
    kPart,        // Some of its stages.
    kGathering,   // With a concatenation fused in.
    kConversion,  // From one layout to another, or between the host and a GPU.
    kInPlace,     // A concatenation whose producers write into it. It has no step.
  };

  Kind kind = Kind::kWhole;
  std::optional<Step> step;
  // Positions in Alternatives::points, and how many of the step's turns each stands for.
  std::vector<std::pair<int, double>> points;
  // Options that compute parts of one fused group share this. -1 for the conversion of an input.
  int group = -1;
  // Of the images that it reads and writes, if it has any.
  std::optional<Layout> from;
  std::optional<Layout> to;
  // How many of those images are in another layout than the default cover would give them.
  int misplaced = 0;
  // Outside the scope, and there only so that a cover exists if a library fails or a layout cannot
  // be had.
  bool last_resort = false;
  // For kInPlace: the locations of its pieces, and its own if it is part of a larger one.
  std::map<std::string, Part> parts;
  Extent whole_bytes;
};

// As Workload::layout.
std::string LayoutText(const Option& option);

struct Alternatives {
  // Null for an option without a step.
  const Workload* WorkloadOf(int option) const;

  // Of the release that wrote the graph. A job that was resumed after an upgrade has an older one.
  int key_version = kKeyVersion;
  Program prepack;
  Dimensions dimensions;
  Without without;                  // As in the Scope.
  int threads = 1;                  // Likewise.
  std::vector<Workload> workloads;  // Distinct in key or backend.
  std::vector<TuningPoint> points;  // Of all workloads. Their weights and counts mean nothing.
  CoverProblem problem;
  std::vector<std::string> names;  // Of each form, as a Partition has it.
  std::vector<Option> options;     // As in `problem`.
  // For each whole of a kInPlace option, a name that no tensor has.
  std::map<std::string, std::string> spare_names;

  // Names the model among stored mixes. Whoever has loaded the model sets it.
  std::string model_key;
  SizeMix mix;               // What `points` come from, if it is not empty.
  std::string mix_plan_key;  // Its PlanKey.
};

// Needs no weights, and takes time in proportion to the size of the graph.
absl::StatusOr<Alternatives> FindAlternatives(const Program& graph, const Dimensions& dimensions,
                                              const Scope& scope,
                                              const PassObserver& observer = {});

// Makes `points`, and those of the options, from the dimensions and the mix.
void ListPoints(Alternatives& alternatives);

// What is built when nothing was measured: whole groups of generated code in their first layouts,
// and concatenations in place; or on a GPU, where a rough estimate says that this pays for the
// copies. `refuted` is empty, or says of each workload whether its library has failed at it.
Cover DefaultCover(const Alternatives& alternatives, const std::vector<bool>& refuted = {});

Partition PartitionOf(const Alternatives& alternatives, const Cover& cover);

// SHA-256.
std::string HexDigest(const std::string& text);

// Equal only for alternatives in which the same positions mean the same options. Tensor names and
// weights do not affect it. A hash, after the key version and a colon unless that version is 1.
std::string PlanKey(const Alternatives& alternatives);

}  // namespace whet
