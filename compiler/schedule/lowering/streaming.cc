#include "compiler/schedule/lowering/streaming.h"

namespace whet {
namespace {

// Whether a cache tile has only one register tile along each axis that the weights ignore.
bool UsesWeightsOnce(const std::vector<Var>& axes, const StageSchedule& schedule,
                     const Expr& weights) {
  const std::set<Var> in_weights = FreeVars(weights);
  for (int axis = 0; axis < std::ssize(axes); ++axis) {
    const bool is_short =
        axes[axis].extent().AsConstant().value_or(INT64_MAX) <= TileSize(schedule, axis);
    if (!in_weights.contains(axes[axis]) && !is_short && schedule.tile[axis] != 1) return false;
  }
  return true;
}

}  // namespace

Index InTwoStreams(const Contraction& contraction, const StageSchedule& schedule, const Var& step) {
  constexpr int64_t kShortestStreamBytes = 4096;
  const Packable* panel = contraction.Panel(schedule);
  const int64_t steps = step.extent().AsConstant().value_or(1);
  // Only then is the half that a step takes known when compiling.
  const bool in_pairs = steps % schedule.unroll == 0 && schedule.unroll % 2 == 0;
  if (panel == nullptr || !in_pairs || schedule.prefetch > 0 || schedule.block > 0 ||
      schedule.window > 0) {
    return step;
  }
  const int64_t step_bytes =
      ByteSize(panel->read->type) * contraction.TileElements(*panel, schedule);
  const std::vector<Var> axes(contraction.loops.begin(),
                              contraction.loops.begin() + contraction.axis_count);
  if (steps / 2 * step_bytes < kShortestStreamBytes ||
      !UsesWeightsOnce(axes, schedule, panel->read)) {
    return step;
  }
  return FloorMod(step, 2) * (steps / 2) + FloorDiv(step, 2);
}

bool AlternatesPanels(const Pass& pass, const Target& target) {
  // Of a thread's weights, in L2's sizes. With more, too small a part of them stays.
  constexpr double kLeastShare = 0.75;
  constexpr double kMostShare = 8;
  const Nest& nest = pass.nests.back();
  if (!nest.panel || !UsesWeightsOnce(nest.stage.axes, nest.schedule, nest.panel->read)) {
    return false;
  }
  const Tensor& weights = nest.panel->read->tensor;
  const int64_t bytes = ElementCount(weights.shape).constant_term() * ByteSize(weights.type);
  const double share =
      static_cast<double>(bytes) / static_cast<double>(target.threads * target.l2_bytes);
  return share >= kLeastShare && share <= kMostShare;
}

}  // namespace whet
