#include "compiler/schedule/segments.h"

#include <algorithm>
#include <optional>

namespace whet {
namespace {

// The part of `segment` in which its value takes its first choice. Nothing if that is no choice, or
// depends on more than `var`.
std::optional<Segment> ChosenPart(const Segment& segment, const Var& var) {
  if (segment.value->op != Op::kWhen) return std::nullopt;
  Segment part{segment.begin, segment.end, segment.value->operands[0]};
  for (const Index& condition : segment.value->indices) {
    const int64_t slope = condition.StrideOf(var).value_or(0).AsConstant().value_or(0);
    const Index rest = condition - var * slope;
    if (slope == 0 || !rest.is_constant()) return std::nullopt;
    const int64_t reach = FloorDiv(rest, std::abs(slope)).constant_term();
    if (slope > 0) part.begin = std::clamp(-reach, part.begin, part.end);
    if (slope < 0) part.end = std::clamp(reach + 1, part.begin, part.end);
  }
  return part;
}

void AppendSegments(const Segment& segment, const Var& var, std::vector<Segment>& segments) {
  if (segment.begin == segment.end) return;
  const std::optional<Segment> chosen = ChosenPart(segment, var);
  if (!chosen) return segments.push_back(segment);
  const Expr& otherwise = segment.value->operands[1];
  if (chosen->begin == chosen->end) {
    return AppendSegments({segment.begin, segment.end, otherwise}, var, segments);
  }
  AppendSegments({segment.begin, chosen->begin, otherwise}, var, segments);
  AppendSegments(*chosen, var, segments);
  AppendSegments({chosen->end, segment.end, otherwise}, var, segments);
}

}  // namespace

std::vector<Segment> Segments(const Stage& stage, int axis) {
  std::vector<Segment> segments;
  const Var& var = stage.axes[axis];
  AppendSegments({0, var.extent().constant_term(), stage.body}, var, segments);
  return segments;
}

}  // namespace whet
