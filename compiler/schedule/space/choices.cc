#include "compiler/schedule/space/choices.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <set>

#include "compiler/schedule/cost/attention_model.h"
#include "compiler/schedule/cost/core_model.h"
#include "compiler/schedule/implementations/streamed_attention.h"
#include "compiler/schedule/legality.h"
#include "compiler/schedule/sorted_steps.h"

namespace whet {
namespace {

// The choices after these are the cache tile of each axis.
enum Choice : uint8_t {
  kRegisterTile,
  kOrder,
  kTileOrder,
  kPrefetch,
  kBlock,
  kUnroll,
  kWindow,
  kPack,
  kCacheTile,
};

constexpr int64_t kLargestCacheTile = 1 << 20;

// Sorts by distance from `current` on a logarithmic scale, on which 0 stands for `whole`.
std::vector<int> NearestFirst(const std::set<int>& values, int current, double whole) {
  std::vector<int> sorted(values.begin(), values.end());
  std::erase(sorted, current);
  const auto size = [&](int value) { return value == 0 ? whole : value; };
  std::ranges::stable_sort(sorted, {}, [&](int value) {
    return std::max(size(value) / size(current), size(current) / size(value));
  });
  return sorted;
}

// Each way to take one axis out and put it back elsewhere, the short moves first.
std::vector<std::vector<int>> Reorderings(const std::vector<int>& order) {
  std::vector<std::vector<int>> orders;
  const int size = static_cast<int>(order.size());
  for (int distance = 1; distance < size; ++distance) {
    for (int first = size - 1 - distance; first >= 0; --first) {
      for (const int middle : std::set{first + 1, first + distance}) {
        std::vector<int>& moved = orders.emplace_back(order);
        std::rotate(moved.begin() + first, moved.begin() + middle,
                    moved.begin() + first + distance + 1);
      }
    }
  }
  return orders;
}

template <typename T>
std::vector<StageSchedule> Vary(const StageSchedule& schedule, T StageSchedule::* choice,
                                const std::vector<T>& values) {
  std::vector<StageSchedule> varied;
  for (const T& value : values) {
    if (value != schedule.*choice) varied.emplace_back(schedule).*choice = value;
  }
  return varied;
}

// Loops of a single turn go first, in rising order, since their position makes no difference.
void SortIdleFirst(std::vector<int>& order, const std::function<bool(int)>& idle) {
  const auto busy = std::stable_partition(order.begin(), order.end(), idle);
  std::sort(order.begin(), busy);
}

bool PacksAtRunTime(const StageProfile& profile, StageSchedule schedule) {
  schedule.pack = true;
  return std::ranges::any_of(profile.contraction.packable, [&](const Packable& operand) {
    return !operand.constant && profile.contraction.IsPacked(operand, schedule);
  });
}

// The core's cycles for the whole stage, packing included.
double WholeCycles(const StageProfile& profile, const StageSchedule& schedule,
                   const Target& target) {
  const CoreCost core = EstimateCore(profile, schedule, target, profile.extents);
  double cycles = core.registers > target.vector_registers() ? 4 * core.cycles : core.cycles;
  for (const Access& access : profile.accesses) {
    if (access.constant || !IsPacked(profile, access, schedule)) continue;
    double elements = 1;
    for (const Access::Dimension& dimension : access.dimensions)
      elements *= dimension.Width(profile.extents);
    cycles += elements * PackingCycles(access, schedule, target);
  }
  return cycles;
}

// Sets the choices that depend on the register tile alone, and returns the cycles that result.
double CompleteRegisterTile(const StageProfile& profile, const Target& target,
                            StageSchedule& tile) {
  double best = WholeCycles(profile, tile, target);
  const auto consider = [&](auto& choice, auto value) {
    const auto before = std::exchange(choice, value);
    const bool legal = CheckStage(profile.contraction, tile).ok();
    const double cycles = legal ? WholeCycles(profile, tile, target) : best;
    if (cycles >= best) choice = before;
    best = std::min(best, cycles);
  };
  if (!profile.contraction.reduction) return best;
  if (PacksAtRunTime(profile, tile)) consider(tile.pack, true);
  for (int window = 1; WindowSize(profile.contraction, window) > 0; ++window) {
    if (WindowSize(profile.contraction, window) < 16) consider(tile.window, window);
  }
  if (tile.window < profile.contraction.step_count()) {
    for (const int unroll : {2, 4}) consider(tile.unroll, unroll);
  }
  return best;
}

// A tile's vectors along its vector axis, and along any other that moves only the weights, as the
// blocks of blocked channels do.
int TileWidth(const StageProfile& profile, const StageSchedule& tile) {
  const Packable* panel = profile.contraction.Panel(tile);
  LoopSet filters = panel != nullptr ? panel->loops : 0;
  for (const Access& access : profile.accesses) {
    if (access.in_reduction && !access.constant) filters &= ~access.loops;
  }
  int width = 1;
  for (int axis = 0; axis < profile.axis_count(); ++axis) {
    if (axis == tile.vector_axis || Contains(filters, axis)) width *= tile.registers[axis];
  }
  return width;
}

// Vectors are no good along a loop where every access would have to gather.
bool SuitsVectors(const StageProfile& profile, int loop) {
  if (profile.extents[loop] == 1 && profile.contraction.loops[loop].extent().is_constant())
    return false;
  return std::ranges::any_of(profile.accesses, [&](const Access& access) {
    const bool packs =
        access.packable >= 0 && loop < profile.axis_count() && Contains(access.loops, loop);
    return packs || access.strides[loop] == 1 || ReadsAlternately(access, loop);
  });
}

}  // namespace

StageChoices::StageChoices(const StageProfile& profile, const Target& target,
                           const std::vector<int>& pinned)
    : profile_(profile), target_(target) {
  // A whole attention has one choice, among complete schedules.
  if (profile.attention) {
    register_tiles_ = AttentionSchedules(profile, target);
    return;
  }
  const int axes = profile.axis_count();
  const StageSchedule plain = ScalarSchedule(axes);
  for (int loop = 0; loop < profile.loop_count(); ++loop) {
    if (!SuitsVectors(profile, loop) || (loop < std::ssize(pinned) && pinned[loop] > 0)) continue;
    StageSchedule vectors = plain;
    vectors.vector_axis = loop;
    vectors.lanes = profile.contraction.narrow_product
                        ? profile.lanes
                        : LanesFor(profile.contraction.loops[loop].extent(), profile.lanes);
    AddRegisterTiles(vectors, pinned);
  }
  if (register_tiles_.empty()) AddRegisterTiles(plain, pinned);

  std::vector<std::pair<double, StageSchedule>> ranked;
  for (StageSchedule& tile : register_tiles_) {
    const double cycles = CompleteRegisterTile(profile, target, tile);
    ranked.emplace_back(cycles, std::move(tile));
  }
  std::ranges::stable_sort(ranked, {}, [](const auto& entry) { return entry.first; });
  register_tiles_.clear();
  // Many tiles differ little. Keep the best few of each width, and none that is far slower.
  constexpr int kKeptPerWidth = 6;
  std::map<std::pair<int, int>, int> kept;
  for (auto& [cycles, tile] : ranked) {
    if (cycles > 2.5 * ranked[0].first) break;
    const int width = TileWidth(profile, tile);
    const int most = width > 4 ? kKeptPerWidth / 3 : kKeptPerWidth;
    if (++kept[{tile.vector_axis, width}] <= most) register_tiles_.push_back(std::move(tile));
  }
  // Tiles that must be transposed to be stored should not crowd out those near the best.
  const auto stores_whole = [&](const StageSchedule& tile) {
    const int axis = tile.vector_axis;
    return axis < 0 || axis >= axes || profile.accesses.back().strides[axis] == 1;
  };
  if (stores_whole(Initial())) std::ranges::stable_partition(register_tiles_, stores_whole);
}

// Lists the tiles that fit the registers and extend along three axes at most.
void StageChoices::AddRegisterTiles(StageSchedule schedule, const std::vector<int>& pinned) {
  constexpr int kWidestTile = 8;
  // A large tile pays only where it lets operands be used again; a few chains hide any latency.
  const auto operands = std::ranges::count(profile_.accesses, true, &Access::in_reduction);
  const bool is_product = operands > 1 && profile_.contraction.reduction &&
                          (*profile_.contraction.reduction)->op == Op::kSum;
  const int most = is_product ? target_.vector_registers() - 2 : operands > 0 ? 8 : 4;
  const std::function<void(int, int, int)> extend = [&](int axis, int room, int axes_left) {
    if (axis < 0) return register_tiles_.push_back(schedule);
    const bool is_pinned = !pinned.empty() && pinned[axis] > 0;
    schedule.registers[axis] = 1;
    int64_t longest = std::min<int64_t>(room, RegisterTilesAlong(schedule, axis));
    if (axis == schedule.vector_axis) longest = std::min<int64_t>(longest, kWidestTile);
    if (is_pinned) schedule.registers[axis] = pinned[axis];
    extend(axis - 1, room, axes_left);
    if (!pinned.empty() || axes_left == 0) return;
    for (int size = 2; size <= longest; ++size) {
      schedule.registers[axis] = size;
      extend(axis - 1, room / size, axes_left - 1);
    }
  };
  extend(profile_.axis_count() - 1, most, profile_.axis_count() > 5 ? 2 : 3);
}

StageSchedule StageChoices::SharedAmongThreads(StageSchedule schedule) const {
  if (profile_.attention) return schedule;
  int64_t wanted = target_.threads;
  for (int axis = 0; axis < profile_.axis_count() && wanted > 1; ++axis) {
    const int64_t tiles = RegisterTilesAlong(schedule, axis);
    schedule.tile[axis] =
        static_cast<int>(std::min(kLargestCacheTile, (tiles + wanted - 1) / wanted));
    wanted = (wanted + tiles - 1) / tiles;
  }
  return schedule;
}

int StageChoices::count() const {
  return profile_.attention ? 1 : kCacheTile + profile_.axis_count();
}

int64_t StageChoices::RegisterTilesAlong(const StageSchedule& schedule, int axis) const {
  return std::llround(
      std::ceil(profile_.extents[axis] / static_cast<double>(TileSize(schedule, axis))));
}

// The cache tile keeps about its size in elements.
StageSchedule StageChoices::WithRegisterTile(StageSchedule schedule,
                                             const StageSchedule& tile) const {
  for (int axis = 0; axis < profile_.axis_count(); ++axis) {
    const int64_t elements = schedule.tile[axis] * TileSize(schedule, axis);
    schedule.tile[axis] =
        static_cast<int>((elements + TileSize(tile, axis) - 1) / TileSize(tile, axis));
  }
  schedule.vector_axis = tile.vector_axis;
  schedule.lanes = tile.lanes;
  schedule.registers = tile.registers;
  schedule.unroll = tile.unroll;
  schedule.window = tile.window;
  schedule.pack = tile.pack;
  return schedule;
}

// Sizes that cut the axis into a few equal parts, and small ones.
std::vector<int> StageChoices::CacheTileSizes(const StageSchedule& schedule, int axis) const {
  const int64_t tiles = RegisterTilesAlong(schedule, axis);
  std::set<int> sizes = {0};
  const auto add = [&](int64_t size) {
    if (size < tiles && size <= kLargestCacheTile) sizes.insert(static_cast<int>(size));
  };
  for (const int64_t parts : {1, 2, 3, 4, 7, 8, 14, 28, 64}) {
    add((tiles + parts - 1) / parts);
    add((tiles + parts * target_.threads - 1) / (parts * target_.threads));
  }
  for (int64_t size = 1; size <= 8 || size * 64 * target_.threads < tiles; size *= 2) add(size);
  return NearestFirst(sizes, schedule.tile[axis], static_cast<double>(tiles));
}

std::vector<int> StageChoices::BlockSizes(const StageSchedule& schedule) const {
  constexpr int kShortestBlock = 32;
  const double steps = InnerSteps(profile_, schedule, target_);
  std::set<int> sizes = {0};
  for (const int parts : {2, 3, 4, 6, 8, 12, 16, 32}) {
    const double size = 8 * std::ceil(steps / parts / 8);
    if (size >= kShortestBlock && size <= 1 << 16) sizes.insert(static_cast<int>(size));
  }
  return NearestFirst(sizes, schedule.block, steps);
}

std::vector<StageSchedule> StageChoices::Alternatives(const StageSchedule& schedule,
                                                      int choice) const {
  if (profile_.attention) return register_tiles_;
  const bool reduces = profile_.contraction.reduction.has_value();
  const bool is_host = schedule.placement == Placement::kOwn;
  std::vector<StageSchedule> varied;
  if (choice == kRegisterTile) {
    for (const StageSchedule& tile : register_tiles_)
      varied.push_back(WithRegisterTile(schedule, tile));
  } else if (choice == kOrder) {
    varied = Vary(schedule, &StageSchedule::order, Reorderings(schedule.order));
  } else if (choice == kTileOrder && is_host) {
    varied = Vary(schedule, &StageSchedule::tile_order, Reorderings(schedule.tile_order));
  } else if (choice == kPrefetch && profile_.contraction.Panel(schedule) != nullptr) {
    varied = Vary(schedule, &StageSchedule::prefetch,
                  NearestFirst({0, 1, 2, 4, 6, 8, 12}, schedule.prefetch, 0.5));
  } else if (choice == kBlock && reduces) {
    varied = Vary(schedule, &StageSchedule::block, BlockSizes(schedule));
  } else if (choice == kUnroll && reduces) {
    varied = Vary(schedule, &StageSchedule::unroll, NearestFirst({1, 2, 4, 8}, schedule.unroll, 1));
  } else if (choice == kWindow && reduces) {
    varied =
        Vary(schedule, &StageSchedule::window, NearestFirst({0, 1, 2, 3}, schedule.window, 0.5));
  } else if (choice == kPack && PacksAtRunTime(profile_, schedule)) {
    varied = Vary(schedule, &StageSchedule::pack, {false, true});
  } else if (choice >= kCacheTile && is_host) {
    for (const int size : CacheTileSizes(schedule, choice - kCacheTile)) {
      varied.emplace_back(schedule).tile[choice - kCacheTile] = size;
    }
  }
  return varied;
}

void StageChoices::Canonicalize(StageSchedule& schedule) const {
  if (profile_.attention) return;
  const Contraction& contraction = profile_.contraction;
  const int axes = profile_.axis_count();
  for (int axis = 0; axis < axes; ++axis) {
    const bool whole = schedule.tile[axis] >= RegisterTilesAlong(schedule, axis);
    if (whole || schedule.placement != Placement::kOwn) schedule.tile[axis] = 0;
  }
  const bool along_axis = schedule.vector_axis >= 0 && schedule.vector_axis < axes;
  if (!along_axis || schedule.window > 0 ||
      schedule.block >= InnerSteps(profile_, schedule, target_)) {
    schedule.block = 0;
  }
  if (contraction.Panel(schedule) == nullptr) schedule.prefetch = 0;
  if (schedule.window >= contraction.step_count()) schedule.unroll = 1;
  // Sorted steps have loops of their own, which overlap their turns as unrolled ones do.
  if (SortedStepsOf(contraction, schedule, target_)) schedule.unroll = 4;
  if (schedule.pack && !PacksAtRunTime(profile_, schedule)) schedule.pack = false;
  const bool has_panels = schedule.block > 0 || schedule.prefetch > 0;
  SortIdleFirst(schedule.tile_order, [&](int axis) { return schedule.tile[axis] == 0; });
  SortIdleFirst(schedule.order, [&](int axis) {
    if (has_panels && axis == schedule.vector_axis) return false;
    return schedule.tile[axis] == 1 || RegisterTilesAlong(schedule, axis) == 1;
  });
}

StageSchedule StageChoices::Adapt(const StageSchedule& foreign, StageSchedule fallback) const {
  if (profile_.attention) {
    const bool suits = TilingOf(*profile_.attention, foreign) && foreign.lanes == Initial().lanes;
    return suits ? foreign : fallback;
  }
  // How unlike the foreign tile one of ours is, by its vectors and by its size.
  const auto shape = [](const StageSchedule& tile) {
    const bool along_axis = tile.vector_axis >= 0 && tile.vector_axis < std::ssize(tile.registers);
    return std::pair<double, double>(
        along_axis ? tile.registers[tile.vector_axis] : 0,
        std::accumulate(tile.registers.begin(), tile.registers.end(), 1.0, std::multiplies()));
  };
  const auto distance = [&](const StageSchedule& tile) {
    if (tile.registers == foreign.registers && tile.vector_axis == foreign.vector_axis) return -1.0;
    return 100 * std::abs(shape(tile).first - shape(foreign).first) +
           std::abs(shape(tile).second - shape(foreign).second);
  };
  const bool fits = CheckStage(profile_.contraction, foreign).ok();
  if (fits && foreign.lanes == Initial().lanes &&
      WholeCycles(profile_, foreign, target_) < 2.5 * WholeCycles(profile_, Initial(), target_)) {
    return foreign;
  }
  if (fits) fallback = foreign;
  return WithRegisterTile(fallback, *std::ranges::min_element(register_tiles_, {}, distance));
}

}  // namespace whet
