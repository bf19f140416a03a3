#include "compiler/schedule/space/bounded_tiles.h"

#include <algorithm>
#include <cmath>

namespace whet {
namespace {

constexpr double kLongestBoundedTile = 1 << 20;

// By loop of a stage: the host's axes whose cache tiles move the stage's region along it.
using Movers = absl::InlinedVector<LoopSet, 10>;

void MoveProducers(const StageProfile& consumer, const Movers& own, std::vector<Movers>& movers) {
  for (const Access& access : consumer.accesses) {
    if (access.producer < 0 || movers[access.producer].empty()) continue;
    for (size_t axis = 0; axis < access.dimensions.size(); ++axis) {
      for (const auto& [loop, slope] : access.dimensions[axis].slopes) {
        movers[access.producer][axis] |= own[loop];
      }
    }
  }
}

// The host's axes that move every stage inside it that runs through a whole symbolic loop.
LoopSet AxesWithoutRepeatedWork(const std::vector<StageProfile>& profiles,
                                const std::vector<int>& hosts, int host) {
  std::vector<Movers> movers(profiles.size());
  for (int stage = 0; stage <= host; ++stage) {
    if (hosts[stage] == host) movers[stage].resize(profiles[stage].loop_count());
  }
  for (int axis = 0; axis < profiles[host].axis_count(); ++axis) {
    movers[host][axis] = LoopSet{1} << axis;
  }
  LoopSet axes = ~LoopSet{0};
  for (int stage = host; stage >= 0; --stage) {
    if (hosts[stage] != host) continue;
    MoveProducers(profiles[stage], movers[stage], movers);
    LoopSet moving = 0;
    bool grows = false;
    for (int loop = 0; loop < profiles[stage].loop_count(); ++loop) {
      moving |= movers[stage][loop];
      grows = grows || (profiles[stage].IsSymbolic(loop) && movers[stage][loop] == 0);
    }
    if (grows) axes &= moving;
  }
  return axes;
}

}  // namespace

void BoundSymbolicTiles(const std::vector<StageProfile>& profiles, const std::vector<int>& hosts,
                        std::vector<StageSchedule>& stages) {
  for (int host = 0; host < std::ssize(stages); ++host) {
    const StageProfile& profile = profiles[host];
    if (hosts[host] != host || !profile.HasSymbolicAxis()) continue;
    const bool alone = std::ranges::count(hosts, host) == 1;
    const LoopSet axes = alone ? ~LoopSet{0} : AxesWithoutRepeatedWork(profiles, hosts, host);
    StageSchedule& stage = stages[host];
    for (int axis = 0; axis < profile.axis_count(); ++axis) {
      if (stage.tile[axis] != 0 || !profile.IsSymbolic(axis) || !Contains(axes, axis)) continue;
      double tiles = std::ceil(profile.extents[axis] / static_cast<double>(TileSize(stage, axis)));
      // With nothing in scratch, a tile with room to spare costs less than a second, short one.
      if (alone && tiles > 1) tiles *= 2;
      stage.tile[axis] = static_cast<int>(std::min(tiles, kLongestBoundedTile));
    }
  }
}

}  // namespace whet
