// Brings the plans for a library's targets to the same weight layouts, where that costs little.
//
// Weights are packed in panels as wide as a register tile, and each instruction set likes another
// width: 16 or 24 floats with AVX2, 48 or 64 with AVX-512. Left alone, default plans therefore
// agree on almost nothing, and a library holds its weights once for each. Yet a width between the
// two is seldom much slower for either.
//
// Only guesses are changed. A workload that has records for a target keeps its schedules there,
// and other targets may take its layout.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "compiler/graph/planning/plan.h"

namespace whet {

// By the estimate, sharing may cost each target this much of its time for the whole model.
inline constexpr double kMostLossFromSharing = 0.03;

// A model's plan for one target.
struct TargetPlan {
  const Partition& partition;
  const Plan& plan;
  const Target& target;
};

// For each of `plans`, the `starts` with which MakePlan is to make it again; none if it stays as it
// is. A pure function.
std::vector<std::map<int, Schedule>> ShareLayouts(std::span<const TargetPlan> plans);

}  // namespace whet
