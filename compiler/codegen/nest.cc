#include "compiler/codegen/nest.h"

#include <numeric>

#include "compiler/codegen/element.h"
#include "compiler/codegen/tile/tile.h"
#include "compiler/codegen/tile/tile_prefetch.h"
#include "compiler/ir/index_bounds.h"
#include "compiler/schedule/contraction.h"
#include "compiler/schedule/remainders.h"

namespace whet {
namespace {

class NestEmitter {
 public:
  NestEmitter(const Task& task, const Nest& nest)
      : task_(task),
        b_(task.builder),
        nest_(nest),
        emitter_(b_, task.buffers, nest.stage.body, task.out_of_range),
        value_(nest.stage.body),
        pieces_(nest.region.size()) {
    if (nest.block) cursors_.partial_sums = b_.Variable(b_.getPtrTy());
    if (nest.panel && nest.schedule.prefetch > 0) cursors_.prefetch = b_.Variable(b_.getPtrTy());
  }

  // The loops from position `level` of the order inwards.
  void EmitLoops(size_t level) {
    if (!nest_.only_where || level != LevelOfTest()) return EmitLoop(level);
    emitter_.SetLanes({});
    b_.If(HoldsInTile(0), [&] { EmitLoop(level); });
  }

 private:
  // The first level inside the loops of all the axes that Nest::only_where uses.
  size_t LevelOfTest() const {
    const std::set<Var> used = FreeVars(*nest_.only_where);
    size_t level = pieces_.size();
    while (level > 0 && !used.contains(nest_.stage.axes[nest_.schedule.order[level - 1]])) --level;
    return level;
  }

  // Whether Nest::only_where holds for some element of the pieces from `level` on.
  Value* HoldsInTile(size_t level) {
    if (level == LevelOfTest()) return emitter_.Emit(*nest_.only_where);
    const int axis = nest_.schedule.order[level];
    Value* holds = b_.getFalse();
    for (int64_t offset = 0; offset < pieces_[axis].size; ++offset) {
      emitter_.Bind(nest_.stage.axes[axis], pieces_[axis].start + offset);
      holds = b_.CreateOr(HoldsInTile(level + 1), holds);
    }
    return holds;
  }

  void EmitLoop(size_t level) {
    if (level == pieces_.size()) {
      if (task_.prefetcher != nullptr) task_.prefetcher->BeforeRegisterTile(nest_);
      return EmitTile(b_, emitter_, nest_, value_, pieces_, cursors_);
    }
    const int axis = nest_.schedule.order[level];
    if (axis != nest_.cut_axis) return EmitSpan(level, nest_.region[axis]);
    for (const CutSpan& cut : nest_.cuts) {
      value_ = cut.value;
      EmitSpan(level, cut.span);
    }
  }

  void EmitSpan(size_t level, const Span& span) {
    const int axis = nest_.schedule.order[level];
    const Extent& extent = nest_.stage.tensor.shape[axis];
    Index start = span.begin;
    // Each start is written as a multiple of this, which lets divisions of it simplify.
    int64_t unit = KnownDivisor(span.begin);
    for (const int64_t size : span.sizes) {
      const Index count = FloorDiv(span.end - start, size);
      const bool repeats = size == TileSize(nest_.schedule, axis) && span.capacity != size;
      const int64_t step_unit = repeats || unit == 0 ? std::gcd(unit, size) : unit;
      // Where the first start is a number, this is exact, and padding folds away at the borders.
      const bool fixed = start.is_constant() && count.is_constant();
      const Var counter("start", fixed ? count : FloorDiv(extent - size, step_unit) + 1);
      const Index position = fixed ? start + counter * size : counter * step_unit;
      const Index first = fixed ? 0 : FloorDiv(start, step_unit);
      const Index end = fixed ? count : FloorDiv(span.end - size, step_unit) + 1;
      const auto body = [&](Value* i) {
        if (task_.backwards != nullptr && axis == nest_.schedule.vector_axis && count != 1) {
          const Index last = first + (count - 1) * (fixed ? 1 : size / step_unit);
          if (fixed || repeats) i = Mirrored(b_, task_.backwards, i, b_.Emit(first), b_.Emit(last));
        }
        b_.Define(counter, i);
        const auto* only = llvm::dyn_cast<llvm::ConstantInt>(i);
        const Index at =
            only ? Substitute(position, {{{counter, only->getSExtValue()}}}) : position;
        EmitPiece(level, {at, size});
      };
      if (fixed || repeats) {
        b_.For(b_.Emit(first), b_.Emit(end), fixed ? 1 : size / step_unit, body);
      } else {
        b_.If(b_.AllNonNegative(std::array{span.end - start - size}),
              [&] { body(b_.Emit(first)); });
      }
      start = Named(start + Max(count, 0) * size);
      // Along the vectors, a known remainder ends the span, so no other tile starts after it.
      const bool last = axis == nest_.schedule.vector_axis && !span.masked &&
                        size != TileSize(nest_.schedule, axis);
      if (!last) unit = std::gcd(unit, size);
    }
    if (span.overhangs) EmitOverhang(level, start, span.end);
    if (span.masked)
      EmitMaskedVectors(level, start, span.end, std::gcd<int64_t>(unit, nest_.schedule.lanes));
  }

  // A variable in place of `index`, so that expressions do not grow from one tile size to the next.
  Index Named(const Index& index) {
    if (index.is_constant()) return index;
    const Var name("next", Index::kLimit);
    b_.Define(name, b_.Emit(index));
    return name;
  }

  void EmitOverhang(size_t level, const Index& start, const Index& end) {
    const int axis = nest_.schedule.order[level];
    const int64_t size = TileSize(nest_.schedule, axis);
    const Var block("start", CeilDiv(nest_.stage.tensor.shape[axis], size));
    b_.Define(block, b_.Emit(FloorDiv(start, size)));
    b_.If(b_.AllNonNegative(std::array{end - 1 - start}),
          [&] { EmitPiece(level, {block * size, size, nullptr, Named(end)}); });
  }

  void EmitMaskedVectors(size_t level, const Index& start, const Index& end, int64_t unit) {
    const int axis = nest_.schedule.order[level];
    const int lanes = nest_.schedule.lanes;
    const Var counter("start", CeilDiv(nest_.stage.tensor.shape[axis], unit));
    b_.For(b_.Emit(FloorDiv(start, unit)), b_.Emit(CeilDiv(end, unit)), lanes / unit,
           [&](Value* i) {
             b_.Define(counter, i);
             EmitPiece(level, {counter * unit, lanes, LanesBefore(b_, lanes, counter * unit, end)});
           });
  }

  void EmitPiece(size_t level, const Piece& piece) {
    const int axis = nest_.schedule.order[level];
    pieces_[axis] = piece;
    if (axis != nest_.schedule.vector_axis) return EmitLoops(level + 1);
    if (!nest_.block) return EmitPanel(level);
    b_.For(b_.getInt64(0), b_.Emit(nest_.block->extent()), 1, [&](Value* i) {
      const Var counter("block", nest_.block->extent());
      b_.Define(counter, i);
      emitter_.Bind(*nest_.block, counter);
      b_.CreateStore(b_.Advance(task_.scratch, nest_.partial_sums, 1), cursors_.partial_sums);
      EmitPanel(level);
    });
  }

  // The loops inside that of the vector axis, which all use one panel of the weights.
  void EmitPanel(size_t level) {
    if (nest_.panel && cursors_.prefetch != nullptr) StartPrefetch(level, *nest_.panel);
    EmitLoops(level + 1);
  }

  // Spreads the fetching of the next panel evenly over the work on this one. Each line of a turn
  // comes from a part of its own: the hardware runs ahead in each page that it sees read, so one
  // core gets more from memory in several streams than in one.
  void StartPrefetch(size_t level, const PanelStream& panel) {
    Index tiles = 1;
    for (size_t i = 0; i < pieces_.size(); ++i) {
      const int axis = nest_.schedule.order[i];
      const Span& span = nest_.region[axis];
      emitter_.Bind(nest_.stage.axes[axis], i <= level ? pieces_[axis].start : span.begin);
      if (i > level)
        tiles = tiles * Named(CeilDiv(span.end - span.begin, TileSize(nest_.schedule, axis)));
    }
    Index steps = 1;
    for (const StepLoop& loop : nest_.steps) {
      emitter_.Bind(loop.var, 0);
      steps = steps * emitter_.AtPosition(loop.count);
    }
    emitter_.SetLanes({});
    Value* current = emitter_.AddressOf(panel.read);
    Value* next = b_.Advance(current, steps * panel.step_bytes, 1);
    if (task_.backwards != nullptr) {
      next = b_.Choose(task_.backwards, b_.Advance(current, -steps * panel.step_bytes, 1), next);
    }
    b_.CreateStore(next, cursors_.prefetch);
    const int64_t streams = nest_.schedule.prefetch;
    const Index share = CeilDiv(StepsPerTurn(nest_) * panel.step_bytes, Max(tiles, 1) * streams);
    cursors_.prefetch_step = b_.Emit(Min(share, kCacheLineBytes));
    cursors_.stream_bytes = b_.Emit(FloorDiv(steps * panel.step_bytes, streams));
  }

  const Task& task_;
  Builder& b_;
  const Nest& nest_;
  ElementEmitter emitter_;
  Expr value_;                 // Of the elements that the loops are at.
  std::vector<Piece> pieces_;  // By axis.
  TileCursors cursors_;
};

}  // namespace

Value* Mirrored(Builder& b, Value* backwards, Value* i, Value* first, Value* last) {
  return b.CreateSelect(backwards, b.CreateSub(b.CreateAdd(first, last), i), i);
}

void EmitNest(const Task& task, const Nest& nest) {
  const auto loops = [&] { NestEmitter(task, nest).EmitLoops(0); };
  if (task.some_block_passes != nullptr) {
    task.builder.If(task.some_block_passes, loops);
  } else {
    loops();
  }
  if (nest.fallback) NestEmitter(task, *nest.fallback).EmitLoops(0);
}

}  // namespace whet
