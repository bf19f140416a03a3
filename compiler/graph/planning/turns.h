// How often each part of a model runs. A step inside a loop weighs as much as the loop has turns.
#pragma once

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/graph/planning/alternatives.h"
#include "compiler/ir/model.h"

namespace whet {

inline constexpr double kMostTurns = 1e6;

// For each output of the model's program, how often a run at the commonest sizes computes it: from
// 1 to kMostTurns. Both arms of a branch count in full. Empty if all are 1.
std::vector<double> TurnsOfOutputs(const Model& model);

// Sets Step::turns, and scales the weights of the options' points. A step runs as often as the
// rarest output that needs it. `turns` is empty, or has an entry for each output of the graph.
void WeighByTurns(std::span<const double> turns, Alternatives& alternatives);

// Those of the model's program, weighed by its turns.
absl::StatusOr<Alternatives> FindAlternatives(const Model& model, const Scope& scope,
                                              const PassObserver& observer = {});

}  // namespace whet
