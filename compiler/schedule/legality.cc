#include "compiler/schedule/legality.h"

#include <bit>

#include "proto/status.h"

namespace whet {
namespace {

constexpr int kMostLanes = 64;
constexpr int kLargestRegisterTile = 81;  // A block of Winograd's, for 3x3 of stride 2.
constexpr int kLargestWindow = 64;
constexpr int kLargestBody = 1024;  // Register tile times unrolling.
constexpr int kMostUnroll = 16;
constexpr int kMostPrefetch = 16;
constexpr int kLongestTile = 1 << 24;

bool Within(int64_t value, int64_t lowest, int64_t highest) {
  return value >= lowest && value <= highest;
}

bool IsPermutation(const std::vector<int>& order, int axes) {
  LoopSet seen = 0;
  for (const int axis : order) {
    if (!Within(axis, 0, axes - 1) || Contains(seen, axis)) return false;
    seen |= LoopSet{1} << axis;
  }
  return std::ssize(order) == axes;
}

absl::Status CheckReduction(const Contraction& contraction, const StageSchedule& schedule,
                            int64_t registers) {
  const int64_t window = WindowSize(contraction, schedule.window);
  if (window == 0) return BadInput("the window cannot be unrolled");
  if (!Within(schedule.unroll, 1, kMostUnroll) ||
      registers * window * schedule.unroll > kLargestBody) {
    return BadInput("the unrolled loop is too large");
  }
  if (!Within(schedule.prefetch, 0, kMostPrefetch)) return BadInput("bad prefetch");
  const bool along_reduction = schedule.vector_axis >= contraction.axis_count;
  if (along_reduction && schedule.window > 0)
    return BadInput("a window cannot hold the vector axis");
  const bool can_block = contraction.reduction && schedule.window == 0 &&
                         schedule.vector_axis >= 0 && !along_reduction;
  if (!Within(schedule.block, 0, can_block ? kLongestTile : 0)) return BadInput("bad block");
  return absl::OkStatus();
}

}  // namespace

int64_t WindowSize(const Contraction& contraction, int window) {
  if (!Within(window, 0, contraction.step_count())) return 0;
  int64_t size = 1;
  for (int i = 1; i <= window; ++i) {
    const int64_t extent = (contraction.loops.end() - i)->extent().AsConstant().value_or(0);
    if (!Within(extent, 1, kLargestWindow / size)) return 0;
    size *= extent;
  }
  return size;
}

absl::Status CheckStage(const Contraction& contraction, const StageSchedule& schedule) {
  const int axes = contraction.axis_count;
  if (std::ssize(schedule.registers) != axes || std::ssize(schedule.tile) != axes ||
      !IsPermutation(schedule.order, axes) || !IsPermutation(schedule.tile_order, axes)) {
    return BadInput("the tiles and orders do not match the stage's ", axes, " axes");
  }
  const bool scalar = schedule.vector_axis == -1 && schedule.lanes == 1;
  const bool vector = Within(schedule.vector_axis, 0, std::ssize(contraction.loops) - 1) &&
                      Within(schedule.lanes, 2, kMostLanes) &&
                      std::has_single_bit(static_cast<unsigned>(schedule.lanes));
  if (!scalar && !vector) return BadInput("bad vector axis or width");
  int64_t registers = 1;
  for (int axis = 0; axis < axes; ++axis) {
    if (!Within(schedule.registers[axis], 1, kLargestRegisterTile / registers)) {
      return BadInput("bad register tile");
    }
    registers *= schedule.registers[axis];
    if (!Within(schedule.tile[axis], 0, kLongestTile)) return BadInput("bad cache tile");
  }
  return CheckReduction(contraction, schedule, registers);
}

}  // namespace whet
