#include "compiler/schedule/packing.h"

#include "compiler/schedule/sorted_steps.h"
#include "proto/status.h"

namespace whet {

PackedLayout LayoutFor(const Contraction& contraction, const Packable& operand,
                       const StageSchedule& schedule, const Target& target) {
  std::vector<int> axes;  // The vector axis goes last.
  for (int axis = 0; axis < contraction.axis_count; ++axis) {
    if (Contains(operand.loops, axis) && axis != schedule.vector_axis) axes.push_back(axis);
  }
  if (Contains(operand.loops, schedule.vector_axis)) axes.push_back(schedule.vector_axis);

  PackedLayout layout;
  for (const int axis : axes) layout.push_back({axis, TileSize(schedule, axis), 0});

  const int last = static_cast<int>(contraction.loops.size()) - 1;
  const int terms = contraction.TermsPerStep(schedule, target);
  const bool dot =
      terms > 1 && &operand == &contraction.packable[contraction.narrow_product->weights];
  const int64_t step = dot ? terms : 1;
  // With one reduction axis, blocks follow each other as it is.
  const int64_t block = contraction.step_count() > 1 ? schedule.block : 0;
  if (Contains(operand.loops, last) && block > 0) layout.push_back({last, step * block, 0});
  for (int loop = contraction.axis_count; loop < last; ++loop) {
    if (Contains(operand.loops, loop)) layout.push_back({loop, 1, 0});
  }
  if (const auto sorted = dot ? SortedStepsOf(contraction, schedule, target) : std::nullopt) {
    layout.push_back({last, step * sorted->run_length, 0});
    layout.push_back({last, step, sorted->run_length});
  } else if (Contains(operand.loops, last)) {
    layout.push_back({last, step, block});
  }

  for (const int axis : axes) {
    if (TileSize(schedule, axis) > 1) layout.push_back({axis, 1, TileSize(schedule, axis)});
  }
  if (dot) layout.push_back({last, 1, step});
  return layout;
}

std::string LayoutText(const Contraction& contraction, const PackedLayout& layout) {
  std::string text;
  for (const auto& [loop, divisor, modulus] : layout) {
    if (!text.empty()) text += ',';
    text +=
        loop < contraction.axis_count ? Cat("i", loop) : Cat("k", loop - contraction.axis_count);
    if (divisor > 1) text += Cat("/", divisor);
    if (modulus > 0) text += Cat("%", modulus);
  }
  return Cat("[", text, "]");
}

Packed Pack(const Contraction& contraction, const Packable& operand, const PackedLayout& layout,
            const std::string& name) {
  Shape shape;
  std::vector<Index> indices;
  for (const auto& [loop, divisor, modulus] : layout) {
    const Var& var = contraction.loops[loop];
    shape.push_back(modulus > 0 ? modulus : CeilDiv(var.extent(), divisor));
    indices.push_back(modulus > 0 ? FloorMod(FloorDiv(var, divisor), modulus)
                                  : FloorDiv(var, divisor));
  }
  const Stage stage = MakeStage(name, shape, [&](const std::vector<Index>& at) {
    Substitution source;
    for (size_t i = 0; i < layout.size(); ++i) {
      Index& value = source.vars[contraction.loops[layout[i].loop]];
      value = value + at[i] * layout[i].divisor;
    }
    std::vector<Index> inside;
    for (const auto& [var, value] : source.vars) inside.push_back(var.extent() - 1 - value);
    return When(inside, Substitute(operand.read, source), Literal(operand.read->type, 0));
  });
  return {stage, Read(stage.tensor, indices)};
}

}  // namespace whet
