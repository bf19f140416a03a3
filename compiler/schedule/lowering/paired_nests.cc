#include "compiler/schedule/lowering/paired_nests.h"

#include <algorithm>

namespace whet {

PairedNests::PairedNests(const Program& program, const Stage& stage, const Pairing& pairing,
                         StageSchedule schedule)
    : stage_(stage),
      pairing_(pairing),
      contraction_(AnalyzeContraction(program, stage)),
      term_(contraction_.loops.back()),
      data_(PairedFactors(*contraction_.reduction, pairing).data),
      rows_(ScaleRows(program, stage, pairing)),
      schedule_(std::move(schedule)),
      chained_(PairedAxes(contraction_, pairing).AreChainedBy(schedule_)),
      name_(UnusedName(program, stage.tensor.name + "_scaled_rows")) {
  schedule_.block = PairedBlock(schedule_.block, term_.extent().constant_term());
  const LoopSet loops = contraction_.LoopsOf(FreeVars(data_));
  for (int axis = 0; axis < contraction_.axis_count; ++axis) {
    if (Contains(loops, axis)) axes_.push_back(axis);
    if (Contains(loops, axis) && schedule_.registers[axis] > 1) tiled_.push_back(axis);
  }
}

Expr PairedNests::Element(Substitution position) const {
  const Expr zero = Literal(Type::kF32, 0);
  const auto scaled = [&] {
    std::vector<Index> exists;
    for (const int axis : tiled_) {
      exists.push_back(stage_.tensor.shape[axis] - 1 - position.vars[stage_.axes[axis]]);
    }
    return When(exists, Substitute(data_, position), zero) *
           When(exists, Substitute(rows_.scale, position), zero);
  };
  if (!chained_) return scaled();
  // Each row of the chain is written out, so that it shares its value with the next.
  Index& row = position.vars[stage_.axes[tiled_[0]]];
  const Index link = FloorMod(row, kChainedRows);
  const Expr in_pair = Read(pairing_.members, {1, position.vars[term_]});
  row = row - link;
  Expr previous = scaled();
  Expr element = previous;
  for (int i = 1; i < kChainedRows; ++i) {
    row = row + 1;
    const Expr value = scaled();
    element = When({link - i}, value - previous * in_pair, element);
    previous = value;
  }
  return element;
}

// [block, register tile..., term in the block, row in the register tile...]. The loops inside that
// over blocks read it from first byte to last, so it comes from the last cache as fast as from L2.
Stage PairedNests::Copy() const {
  const Extent block = schedule_.block > 0 ? schedule_.block : term_.extent();
  Shape shape = {CeilDiv(term_.extent(), block)};
  for (const int axis : axes_) {
    shape.push_back(CeilDiv(stage_.tensor.shape[axis], schedule_.registers[axis]));
  }
  shape.push_back(block);
  for (const int axis : tiled_) shape.emplace_back(schedule_.registers[axis]);
  return MakeStage(name_, shape, [&](const std::vector<Index>& at) {
    auto next = at.begin() + 1;
    Substitution position;
    for (const int axis : axes_) {
      position.vars[stage_.axes[axis]] = *next++ * schedule_.registers[axis];
    }
    position.vars[term_] = (shape[0] == 1 ? 0 : at[0] * block) + *next++;
    for (const int axis : tiled_) {
      Index& row = position.vars[stage_.axes[axis]];
      row = row + *next++;
    }
    return When({term_.extent() - 1 - position.vars[term_]}, Element(position),
                Literal(Type::kF32, 0));
  });
}

// It reads whole rows, and transposes a few at a time.
StageSchedule PairedNests::CopySchedule(const Target& target) const {
  const int terms = static_cast<int>(axes_.size()) + 1;
  StageSchedule schedule = ScalarSchedule(terms + 1 + static_cast<int>(tiled_.size()));
  schedule.vector_axis = terms;
  schedule.lanes = NativeLanes(Type::kF32, target);
  schedule.registers.back() = schedule_.registers[tiled_.back()];
  std::rotate(schedule.order.begin(), schedule.order.begin() + 1, schedule.order.begin() + terms);
  return schedule;
}

std::vector<std::pair<Stage, StageSchedule>> PairedNests::RowStages(const Target& target) const {
  const auto kinds = [](const Stage& stage) {
    return static_cast<int>(stage.tensor.shape[0].constant_term());
  };
  const int axes = static_cast<int>(rows_.sums.axes.size());
  // Two rows at a time are enough to hide the latency of their sums.
  StageSchedule sums = ScalarSchedule(axes);
  sums.vector_axis = axes;
  sums.lanes = NativeLanes(Type::kF32, target);
  sums.registers.back() = 2;
  sums.registers[0] = kinds(rows_.sums);

  StageSchedule factors = PlainSchedule(rows_.factors, target);
  factors.registers[0] = kinds(rows_.factors);
  return {{rows_.sums, sums}, {rows_.factors, factors}, {Copy(), CopySchedule(target)}};
}

void PairedNests::Complete(UnplacedNest& product) const {
  Nest& nest = product.nest;
  std::vector<Index> at = {nest.block ? Index(*nest.block) : 0};
  for (const int axis : axes_) at.push_back(FloorDiv(stage_.axes[axis], schedule_.registers[axis]));
  at.emplace_back(nest.steps[0].var);
  int64_t step_bytes = ByteSize(Type::kF32);
  for (const int axis : tiled_) {
    at.push_back(FloorMod(stage_.axes[axis], schedule_.registers[axis]));
    step_bytes *= schedule_.registers[axis];
    product.packed_loops |= LoopSet{1} << axis;
  }
  nest.paired = {.count = term_.extent().constant_term(),
                 .chained = chained_,
                 .value = Read(Copy().tensor, at),
                 .value_step_bytes = step_bytes,
                 .row_surplus = rows_.surplus,
                 .column_surplus = pairing_.surplus,
                 .unit = rows_.unit,
                 .margin = rows_.margin,
                 .need = pairing_.need};
  nest.schedule.unroll *= kPairedGroup;
}

}  // namespace whet
