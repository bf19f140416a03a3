// A concatenation along an axis of fixed length as block copies: each piece gets loops of its own,
// with no condition left in them.
//
// The generic form decides for every vector which piece it is from, and reads under masks where a
// vector spans two. That matters while the tensors are in cache; beyond that, memory sets the pace
// for both. The code grows with the number of pieces.
#include <algorithm>

#include "compiler/schedule/implementations/implementation.h"
#include "compiler/schedule/segments.h"

namespace whet {

std::optional<Rewritten> BlockCopies(const Program& workload) {
  Rewritten result{RemoveDeadStages(workload)};
  if (result.program.stages.size() != 1) return std::nullopt;
  const Stage& stage = result.program.stages[0];
  const auto is_block = [](const Segment& segment) { return segment.value->op == Op::kRead; };
  for (int axis = 0; axis < std::ssize(stage.axes); ++axis) {
    if (!stage.axes[axis].extent().is_constant()) continue;
    const std::vector<Segment> segments = Segments(stage, axis);
    if (segments.size() < 2 || !std::ranges::all_of(segments, is_block)) continue;
    result.rules[stage.tensor.name].cut_axis = axis;
    return result;
  }
  return std::nullopt;
}

}  // namespace whet
