#include "compiler/schedule/lowering/guard_nests.h"

#include <algorithm>
#include <ranges>

#include "compiler/schedule/contraction.h"
#include "compiler/schedule/legality.h"
#include "proto/status.h"

namespace whet {
namespace {

// The loop along which `read` is contiguous: an axis if there is one, else a step, else none.
int ContiguousLoop(const Contraction& contraction, const Expr& read) {
  const Index offset = Flatten(read->indices, read->tensor.shape);
  const auto found = std::ranges::find_if(contraction.loops, [&](const Var& loop) {
    return loop.extent() != 1 && offset.StrideOf(loop) == 1;
  });
  return found == contraction.loops.end() ? -1
                                          : static_cast<int>(found - contraction.loops.begin());
}

}  // namespace

int PositionOf(const Program& program, const std::string& stage) {
  return static_cast<int>(program.FindStage(stage) - program.stages.data());
}

absl::Status CheckGuards(const Rewritten& rewritten, const std::vector<StageSchedule>& stages) {
  for (const Guard& guard : rewritten.guards) {
    const int stage = PositionOf(rewritten.program, guard.plain.tensor.name);
    if (stages[stage].placement == Placement::kInline) {
      return BadInput("stage ", stage, " cannot be inlined");
    }
  }
  return absl::OkStatus();
}

std::vector<StageSchedule> KeepInputsOfGuards(const Rewritten& rewritten,
                                              std::vector<StageSchedule> stages) {
  if (rewritten.guards.empty()) return stages;
  const StageGraph graph(rewritten.program, rewritten.bonds);
  for (const Guard& guard : std::views::reverse(rewritten.guards)) {
    const std::vector<int> hosts = *graph.Hosts(stages);
    const int first = PositionOf(rewritten.program, guard.first);
    const int host = hosts[PositionOf(rewritten.program, guard.plain.tensor.name)];
    const auto gone = [&](int stage_host) { return stage_host >= first && stage_host < host; };
    for (int stage = 0; stage < first; ++stage) {
      if (gone(hosts[stage])) stages[stage].placement = Placement::kOwn;
    }
  }
  return stages;
}

Guard InlineIntoGuard(Guard guard, const std::vector<Stage>& inlined,
                      const std::vector<StageSchedule>& stages) {
  for (size_t i = 0; i < stages.size(); ++i) {
    if (stages[i].placement != Placement::kInline) continue;
    for (Stage& test : guard.tests) test.body = InlineStage(test.body, inlined[i]);
    guard.plain.body = InlineStage(guard.plain.body, inlined[i]);
  }
  return guard;
}

StageSchedule TestSchedule(const Stage& test, const Target& target) {
  constexpr int64_t kLongestUnrolled = 12;
  // Of a cache tile. Neighbouring tiles both sum the pixels on their border.
  constexpr int kBlocksInRow = 64;
  constexpr int64_t kMostRows = 7;
  const Contraction contraction = AnalyzeContraction({}, test);
  const int axes = contraction.axis_count;
  StageSchedule schedule = ScalarSchedule(axes);
  std::ranges::fill(schedule.tile, 1);
  schedule.tile.back() = kBlocksInRow;
  if (axes > 1) {
    const int64_t rows = test.tensor.shape[axes - 2].AsConstant().value_or(kMostRows);
    schedule.tile[axes - 2] = static_cast<int>(
        std::clamp<int64_t>((rows + target.threads - 1) / target.threads, 1, kMostRows));
  }
  const std::vector<Expr> reads = Reads(contraction.reduction.value_or(test.body));
  if (reads.empty()) return schedule;

  // The first read is of the data. If it lacks the first axis, that axis's sums share each load.
  const Expr& data = reads[0];
  if (!FreeVars(data).contains(test.axes[0]) && test.tensor.shape[0] == 2)
    schedule.registers[0] = 2;
  schedule.vector_axis = ContiguousLoop(contraction, data);
  if (schedule.vector_axis >= 0) {
    schedule.lanes =
        LanesFor(contraction.loops[schedule.vector_axis].extent(), NativeLanes(Type::kF32, target));
  }
  if (!contraction.reduction) return schedule;
  if (schedule.vector_axis >= axes) {
    if (schedule.registers[0] == 2 && axes > 1) {
      schedule.registers.back() = kTransposedVectors;
    }
    schedule.unroll = 2;
    return schedule;
  }
  const auto fits = [&](int window) {
    const int64_t size = WindowSize(contraction, window);
    return size > 0 && size <= kLongestUnrolled;
  };
  while (fits(schedule.window + 1)) ++schedule.window;
  if (schedule.window == 0) schedule.unroll = 4;
  return schedule;
}

StageSchedule FallbackSchedule(const Guard& guard, const Target& target) {
  constexpr int kPixels = 4;
  const Stage& plain = guard.plain;
  StageSchedule schedule = ScalarSchedule(static_cast<int>(plain.axes.size()));
  schedule.vector_axis = guard.vector_axis;
  schedule.lanes = LanesFor(plain.tensor.shape[guard.vector_axis], NativeLanes(Type::kF32, target));
  schedule.registers[guard.vector_axis] = 2;
  const std::set<Var> tested = FreeVars(guard.fails);
  const auto rest = std::ranges::stable_partition(
      schedule.order, [&](int axis) { return tested.contains(plain.axes[axis]); });
  if (rest.begin() != schedule.order.begin()) schedule.registers[*(rest.begin() - 1)] = kPixels;
  return schedule;
}

}  // namespace whet
