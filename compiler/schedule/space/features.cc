#include "compiler/schedule/space/features.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "compiler/schedule/space/space.h"

namespace whet {
namespace {

double Log(double x) { return std::log2(1 + x); }

void AddStageFeatures(const StageProfile& profile, const StageSchedule& stage,
                      const StageCost& cost, double all_cycles, const Target& target,
                      std::vector<double>& features) {
  const int axis = stage.vector_axis;
  const bool along_axis = axis >= 0 && axis < profile.axis_count();
  const double tile =
      std::accumulate(stage.registers.begin(), stage.registers.end(), 1.0, std::multiplies());
  const double width = along_axis ? stage.registers[axis] : 0;
  const double steps = stage.block > 0 ? stage.block : InnerSteps(profile, stage, target);
  features.insert(features.end(), {cost.cycles / all_cycles,
                                   cost.core.cycles / cost.cycles,
                                   cost.l1_cycles / cost.cycles,
                                   cost.l2_cycles / cost.cycles,
                                   cost.cold_cycles / cost.cycles,
                                   cost.prefetched,
                                   Log(cost.panel_tiles),
                                   Log(cost.tile_bytes),
                                   cost.core.registers,
                                   cost.core.loads_per_operation,
                                   tile,
                                   width,
                                   Log(steps),
                                   Log(stage.block),
                                   Log(stage.unroll),
                                   Log(stage.window),
                                   Log(stage.prefetch),
                                   stage.pack ? 1.0 : 0.0,
                                   along_axis && stage.order.back() == axis ? 1.0 : 0.0,
                                   static_cast<double>(stage.placement)});
}

}  // namespace

std::vector<float> ScheduleFeatures(const Subspace& subspace, const Schedule& schedule) {
  const std::vector<StageCost> costs = subspace.Costs(schedule);
  std::vector<int> ranked;
  double cycles = 1;
  double core = 0;
  double tile_bytes = 0;
  double hosts = 0;
  for (int i = 0; i < std::ssize(costs); ++i) {
    if (costs[i].cycles == 0) continue;
    ranked.push_back(i);
    cycles += costs[i].cycles;
    core += costs[i].core.cycles;
    tile_bytes += costs[i].tile_bytes;
    hosts += schedule.stages[i].placement == Placement::kOwn ? 1 : 0;
  }
  std::ranges::stable_sort(ranked, std::greater(), [&](int i) { return costs[i].cycles; });
  const StageCost main = ranked.empty() ? StageCost() : costs[ranked[0]];
  std::vector<double> features = {Log(cycles),
                                  core / cycles,
                                  Log(tile_bytes),
                                  Log(main.cache_tiles),
                                  main.imbalance,
                                  hosts,
                                  static_cast<double>(ranked.size()),
                                  subspace.implementation().error_growth};
  for (size_t i = 0; i < std::min<size_t>(2, ranked.size()); ++i) {
    AddStageFeatures(subspace.Profiles(schedule)[ranked[i]], schedule.stages[ranked[i]],
                     costs[ranked[i]], cycles, subspace.target(), features);
  }
  features.resize(Space::kFeatureCount);
  return {features.begin(), features.end()};
}

}  // namespace whet
