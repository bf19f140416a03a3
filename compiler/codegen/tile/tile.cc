#include "compiler/codegen/tile/tile.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "compiler/codegen/arithmetic.h"
#include "compiler/codegen/compensated_sums.h"
#include "compiler/codegen/tile/dot_product.h"
#include "compiler/codegen/tile/interleave.h"
#include "compiler/codegen/tile/lane_sums.h"
#include "compiler/codegen/tile/paired_sums.h"
#include "compiler/codegen/tile/register_pressure.h"
#include "compiler/codegen/tile/sorted_steps.h"
#include "compiler/codegen/tile/window_order.h"
#include "compiler/ir/index_bounds.h"
#include "compiler/schedule/contraction.h"
#include "compiler/schedule/pairing.h"

namespace whet {
namespace {

// Of a long epilogue. More than these spill, and gain nothing.
constexpr size_t kInterleavedChains = 4;

// One register of the tile.
struct TileElement {
  std::vector<Index> position;
  Lanes lanes;
  std::vector<llvm::AllocaInst*> chains;  // Accumulators, combined at the end.
};

// A guard whose failure leaves the accumulator as it is, so that the work can be skipped.
std::optional<Expr> SkippableGuard(const Nest& nest) {
  const Expr& reduction = *nest.reduction;
  const Expr& term = reduction->operands[0];
  const Expr identity = Identity(reduction->op, reduction->type);
  for (const Expr& part : IsSumOfProducts(reduction) ? term->operands : reduction->operands) {
    if (part->op != Op::kWhen || part->operands[1]->op != Op::kLiteral) continue;
    const Expr& fill = part->operands[1];
    if (fill->real == identity->real && fill->integer == identity->integer) return part;
  }
  return std::nullopt;
}

class TileEmitter {
 public:
  TileEmitter(Builder& b, ElementEmitter& emitter, const Nest& nest, const Expr& value,
              const std::vector<Piece>& pieces, const TileCursors& cursors)
      : b_(b), emitter_(emitter), nest_(nest), value_(value), pieces_(pieces), cursors_(cursors) {
    ListElements();
    unroll_ = ChooseUnroll();
  }

  void Run() {
    if (!nest_.reduction) return EmitWithFewRegisters(b_, [&] { Finish(); });
    guard_ = SkippableGuard(nest_);
    StartAccumulators();
    EmitTerms();
    if (!nest_.block) return FinishReduction();
    const Index block = emitter_.AtPosition(*nest_.block);
    if (compensated_) compensated_->EndTurn(0, block);
    b_.If(
        b_.AllNonNegative(std::array{block + 1 - nest_.block->extent()}),
        [&] { FinishReduction(); }, [&] { MovePartialSums(true); });
    const size_t kept = elements_.size() * (compensated_ ? 2 : 1);
    b_.CreateStore(PartialSum(b_.Get(cursors_.partial_sums), kept), cursors_.partial_sums);
  }

 private:
  const Expr& reduction() const { return *nest_.reduction; }

  // A vector of which the first `count` lanes exist, or those in `mask`.
  Lanes MakeLanes(int64_t count, Value* mask) {
    const int lanes = nest_.schedule.lanes;
    const auto [lane, is_new] = lane_vars_.try_emplace(count, "lane", count);
    if (is_new) b_.Define(lane->second, b_.Ramp(b_.getInt64Ty(), lanes, 1));
    return {lanes, lane->second, count < lanes ? LanesBefore(b_, lanes, 0, count) : mask};
  }

  int64_t Stride(int axis) const { return LanesAlong(nest_.schedule, axis); }
  int64_t Count(int axis) const { return (pieces_[axis].size + Stride(axis) - 1) / Stride(axis); }

  // By axis: the most values that one step of the reduction takes from a read that moves along it.
  std::vector<int64_t> ValuesPerStep() const {
    std::vector<int64_t> most(pieces_.size());
    if (!nest_.reduction) return most;
    for (const Expr& read : Reads(reduction())) {
      const std::set<Var> vars = FreeVars(read);
      std::vector<int> axes;
      int64_t values = 1;
      for (int axis = 0; axis < std::ssize(pieces_); ++axis) {
        if (vars.contains(nest_.stage.axes[axis])) values *= Count(axes.emplace_back(axis));
      }
      for (const int axis : axes) most[axis] = std::max(most[axis], values);
    }
    return most;
  }

  // The axes of the operand with the most values go outermost, and among those the longest. That
  // operand then passes through one register, while the others stay in few.
  void ListElements() {
    const std::vector<int64_t> values = ValuesPerStep();
    std::vector<int> axes(pieces_.size());
    std::iota(axes.begin(), axes.end(), 0);
    std::ranges::stable_sort(axes, std::greater(),
                             [&](int axis) { return std::pair(values[axis], Count(axis)); });
    const int across = nest_.schedule.vector_axis;
    if (across >= 0 && !nest_.vector_steps && values[across] == values[axes[0]]) {
      for (const int axis : axes)
        uses_per_vector_ *= values[axis] < values[across] ? Count(axis) : 1;
    }
    elements_ = {{std::vector<Index>(pieces_.size())}};
    for (const int axis : axes) {
      const Piece& piece = pieces_[axis];
      std::vector<TileElement> longer;
      for (const TileElement& element : elements_) {
        for (int64_t offset = 0; offset < piece.size; offset += Stride(axis)) {
          TileElement& next = longer.emplace_back(element);
          next.position[axis] = piece.start + offset;
          if (axis != nest_.schedule.vector_axis) continue;
          next.lanes = MakeLanes(std::min<int64_t>(Stride(axis), piece.size - offset), piece.mask);
          next.position[axis] = next.position[axis] + *next.lanes.lane;
        }
      }
      elements_ = std::move(longer);
    }
  }

  // The tiles at the end of a symbolic axis are many to compile and seldom run, so their loops are
  // unrolled only as far as it pays for the loop and its prefetches.
  int ChooseUnroll() const {
    constexpr int kUpdatesPerTurn = 16;
    // The same goes for the plain terms of a paired nest.
    if (nest_.paired) return std::min(4, nest_.schedule.unroll);
    for (int axis = 0; axis < std::ssize(pieces_); ++axis) {
      const Piece& piece = pieces_[axis];
      if (nest_.stage.tensor.shape[axis].is_constant() ||
          (piece.size == TileSize(nest_.schedule, axis) && piece.mask == nullptr)) {
        continue;
      }
      const auto elements = static_cast<int>(elements_.size());
      return std::clamp(kUpdatesPerTurn / elements, 1, nest_.schedule.unroll);
    }
    return nest_.schedule.unroll;
  }

  void MoveTo(const TileElement& element) {
    for (size_t axis = 0; axis < pieces_.size(); ++axis) {
      emitter_.Bind(nest_.stage.axes[axis], element.position[axis]);
    }
    emitter_.SetLanes(element.lanes);
  }

  Value* IdentityVector() {
    return b_.Broadcast(EmitLiteral(b_, Identity(reduction()->op, reduction()->type)),
                        nest_.schedule.lanes);
  }

  void StartAccumulators() {
    Value* identity = IdentityVector();
    accumulator_ = identity->getType();
    const auto wanted = static_cast<size_t>(CoreOf(b_.target()).chains_to_hide_latency());
    const size_t chains =
        std::clamp<size_t>(wanted / elements_.size(), 1, static_cast<size_t>(unroll_));
    for (TileElement& element : elements_) {
      for (size_t i = 0; i < chains; ++i) {
        b_.CreateStore(identity, element.chains.emplace_back(b_.Variable(accumulator_)));
      }
    }
    // A paired sum is short, though its blocks may have room for a long one.
    const std::optional<SumRuns> runs = RunsOfSum(reduction(), StepLanes());
    if (runs && !nest_.paired) Compensate(*runs);
    if (SumsBlocksApart()) return;
    const Index earlier_blocks = nest_.block ? emitter_.AtPosition(*nest_.block) : 0;
    b_.If(
        b_.AllNonNegative(std::array{earlier_blocks - 1}), [&] { MovePartialSums(false); },
        [&] {
          if (compensated_) compensated_->Start();
        });
  }

  // The terms that one step of the innermost loop takes side by side.
  int StepLanes() const { return nest_.vector_steps ? nest_.schedule.lanes : 1; }
  // Of the reduction, not counting the one over blocks or those that are unrolled in full.
  size_t LoopCount() const { return nest_.steps.size() - nest_.schedule.window; }

  // The totals of a blocked reduction follow the tile's partial sums.
  void Compensate(const SumRuns& runs) {
    Shape trips = {nest_.block ? nest_.block->extent() : 1};
    for (size_t i = 0; i < LoopCount(); ++i) trips.push_back(nest_.steps[i].var.extent());
    trips.back() = CeilDiv(trips.back(), int64_t{StepLanes()} * unroll_);
    std::vector<CompensatedSums::Chains> sums;
    for (const TileElement& element : elements_) sums.push_back(element.chains);
    Value* totals =
        nest_.block ? PartialSum(b_.Get(cursors_.partial_sums), elements_.size()) : nullptr;
    const int64_t steps = LoopCount() > 0 ? StepsPerTurn(nest_) / nest_.schedule.unroll * unroll_
                                          : StepsPerTurn(nest_);
    compensated_.emplace(b_, runs, std::move(sums), trips, steps, totals);
  }

  Value* PartialSum(Value* first, size_t element) {
    return b_.CreateConstGEP1_64(accumulator_, first, element);
  }

  // A block that starts from zero rounds its terms to a smaller sum than one that goes on from the
  // earlier blocks, so four blocks have half the error of one.
  bool SumsBlocksApart() const {
    return reduction()->op == Op::kSum && IsFloat(reduction()->type) && !compensated_;
  }

  void AddEarlierBlocks() {
    if (!nest_.block || !SumsBlocksApart()) return;
    const Index earlier_blocks = emitter_.AtPosition(*nest_.block);
    b_.If(b_.AllNonNegative(std::array{earlier_blocks - 1}), [&] { AddPartialSums(); });
  }

  void AddPartialSums() {
    Value* first = b_.Get(cursors_.partial_sums);
    for (size_t i = 0; i < elements_.size(); ++i) {
      llvm::AllocaInst* sum = elements_[i].chains[0];
      Value* earlier = b_.CreateAlignedLoad(accumulator_, PartialSum(first, i), llvm::Align(1));
      b_.CreateStore(Combine(earlier, b_.Get(sum)), sum);
    }
  }

  void MovePartialSums(bool save) {
    Value* first = b_.Get(cursors_.partial_sums);
    for (size_t i = 0; i < elements_.size(); ++i) {
      llvm::AllocaInst* sum = elements_[i].chains[0];
      if (save) {
        JoinChains(elements_[i]);
        b_.CreateAlignedStore(b_.Get(sum), PartialSum(first, i), llvm::Align(1));
      } else {
        b_.CreateStore(b_.CreateAlignedLoad(accumulator_, PartialSum(first, i), llvm::Align(1)),
                       sum);
      }
    }
  }

  Value* Combine(Value* sum, Value* term) {
    return EmitBinary(b_, Combiner(reduction()->op), reduction()->type, sum, term);
  }

  void JoinChains(TileElement& element) {
    for (size_t i = 1; i < element.chains.size(); ++i) {
      Value* first = b_.Get(element.chains[0]);
      b_.CreateStore(Combine(first, b_.Get(element.chains[i])), element.chains[0]);
    }
  }

  void FinishReduction() {
    for (TileElement& element : elements_) JoinChains(element);
    if (compensated_) compensated_->Finish();
    if (!nest_.vector_steps || !FinishAcrossLanes()) Finish();
  }

  // Where each element is the sum of a vector's lanes: makes vectors of neighbouring elements, if
  // the tile has whole ones.
  bool FinishAcrossLanes() {
    const Stage& stage = nest_.stage;
    const Index offset = emitter_.StoreOffset(stage.tensor, stage.axes);
    const auto along = std::ranges::find_if(stage.axes.rbegin(), stage.axes.rend(),
                                            [&](const Var& v) { return offset.StrideOf(v) == 1; });
    if (along == stage.axes.rend()) return false;
    const int64_t axis = stage.axes.rend() - along - 1;
    const auto count = static_cast<int>(std::gcd(pieces_[axis].size, nest_.schedule.lanes));
    if (count < kTransposedVectors) return false;
    const Var lane("lane", count);
    b_.Define(lane, b_.Ramp(b_.getInt64Ty(), count, 1));
    std::map<std::vector<Index>, std::vector<Value*>> neighbours;
    for (const TileElement& element : elements_) {
      TileElement whole{element.position, {count, lane}};
      whole.position[axis] = pieces_[axis].start + OffsetOf(element, axis) / count * count + lane;
      std::vector<Value*>& sums = neighbours[whole.position];
      sums.push_back(b_.Get(element.chains[0]));
      if (std::ssize(sums) < count) continue;
      MoveTo(whole);
      emitter_.Provide(reduction(),
                       ReduceLanesOfEach(b_, Combiner(reduction()->op), reduction()->type, sums));
      emitter_.Store(stage.tensor, stage.axes, emitter_.Emit(value_));
    }
    return true;
  }

  // From the start of the tile, to the element's first lane.
  int64_t OffsetOf(const TileElement& element, size_t axis) const {
    return (element.position[axis] - pieces_[axis].start).constant_term();
  }

  // Moves to `element` and applies the epilogue.
  Value* Result(const TileElement& element) {
    MoveTo(element);
    if (nest_.reduction) {
      Value* sum = b_.Get(element.chains[0]);
      if (nest_.vector_steps)
        sum = ReduceLanes(b_, Combiner(reduction()->op), reduction()->type, sum);
      emitter_.Provide(reduction(), sum);
    }
    return emitter_.Emit(value_);
  }

  // The axis along which the tensor is stored, if that is not the vector axis and the tile has
  // several vectors along it.
  std::optional<int> RowAxis() const {
    const int across = nest_.schedule.vector_axis;
    const Stage& stage = nest_.stage;
    if (across < 0 || nest_.vector_steps || pieces_[across].mask != nullptr) return std::nullopt;
    const Index offset = emitter_.StoreOffset(stage.tensor, stage.axes);
    for (int axis = 0; axis < std::ssize(pieces_); ++axis) {
      if (axis != across && pieces_[axis].size > 1 && offset.StrideOf(stage.axes[axis]) == 1)
        return axis;
    }
    return std::nullopt;
  }

  // The transform of the block stays outside the branches, so that its elements share their work.
  void FinishOverhanging() {
    for (const TileElement& element : elements_) {
      MoveTo(element);
      emitter_.Emit(*nest_.of_block);
      std::vector<Index> exists;
      for (size_t axis = 0; axis < pieces_.size(); ++axis) {
        if (pieces_[axis].end && OffsetOf(element, axis) > 0) {
          exists.push_back(*pieces_[axis].end - 1 - element.position[axis]);
        }
      }
      b_.If(b_.AllNonNegative(exists),
            [&] { emitter_.Store(nest_.stage.tensor, nest_.stage.axes, emitter_.Emit(value_)); });
    }
  }

  // Stores the sums after the first `together`, if long chains need their registers, and says
  // where. Left to itself, LLVM keeps the sums that wait and spills the chains that run.
  Value* ParkWaitingSums(size_t together) {
    constexpr size_t kRegistersOfChain = 3;
    if (!nest_.reduction || together == 1 || together == elements_.size() ||
        std::cmp_less(elements_.size() + kRegistersOfChain * together,
                      b_.target().vector_registers())) {
      return nullptr;
    }
    Value* parked = b_.Variable(llvm::ArrayType::get(accumulator_, elements_.size()));
    for (size_t i = together; i < elements_.size(); ++i) {
      b_.CreateStore(b_.Get(elements_[i].chains[0]), PartialSum(parked, i), /*isVolatile=*/true);
    }
    return parked;
  }

  void Finish() {
    const auto overhangs = [](const Piece& piece) { return piece.end.has_value(); };
    if (std::ranges::any_of(pieces_, overhangs)) return FinishOverhanging();
    if (const std::optional<int> axis = RowAxis()) return FinishTransposed(*axis);
    // Groups of about one size, since a last chain on its own would wait for its latencies.
    const size_t groups = (elements_.size() + kInterleavedChains - 1) / kInterleavedChains;
    const size_t together = HasLongChain(value_) ? (elements_.size() + groups - 1) / groups : 1;
    Value* parked = ParkWaitingSums(together);
    for (size_t first = 0; first < elements_.size(); first += together) {
      const size_t end = std::min(first + together, elements_.size());
      for (size_t i = first; parked != nullptr && first > 0 && i < end; ++i) {
        b_.CreateStore(b_.CreateLoad(accumulator_, PartialSum(parked, i), /*isVolatile=*/true),
                       elements_[i].chains[0]);
      }
      const std::vector<Value*> results =
          EmitInterleaved(b_, end - first, [&](size_t i) { return Result(elements_[first + i]); });
      for (size_t i = 0; i < results.size(); ++i) {
        MoveTo(elements_[first + i]);
        emitter_.Store(nest_.stage.tensor, nest_.stage.axes, results[i]);
      }
    }
  }

  void FinishTransposed(int row_axis) {
    std::map<std::vector<Index>, std::vector<const TileElement*>> neighbours;
    for (const TileElement& element : elements_) {
      std::vector<Index> key = element.position;
      const int64_t along_row = OffsetOf(element, row_axis);
      key[row_axis] = along_row / kTransposedVectors;
      std::vector<const TileElement*>& group = neighbours[key];
      group.push_back(&element);
      if (group.size() < kTransposedVectors && along_row + 1 < pieces_[row_axis].size) continue;
      std::vector<Value*> values;
      for (const TileElement* member : group) values.push_back(Result(*member));
      MoveTo(*group[0]);
      emitter_.StoreNeighbours(nest_.stage.tensor, nest_.stage.axes, values);
    }
  }

  // Runs `body` for each i in [begin, end), which is no larger than `limit`.
  void Loop(Value* begin, Value* end, const Extent& limit,
            absl::FunctionRef<void(const Index&)> body) {
    b_.For(begin, end, 1, [&](Value* i) {
      if (const auto* only = llvm::dyn_cast<llvm::ConstantInt>(i))
        return body(only->getSExtValue());
      const Var counter("step", limit);
      b_.Define(counter, i);
      body(counter);
    });
  }

  // The same from 0 to `count`, for the loop at `level`.
  void EmitTurns(size_t level, const Index& count, const Extent& limit,
                 absl::FunctionRef<void(const Index&)> body) {
    const auto turns = [&](Value* begin, Value* end) { Loop(begin, end, limit, body); };
    if (!compensated_) return turns(b_.getInt64(0), b_.Emit(count));
    compensated_->InRuns(level + 1, count, turns);
  }

  void EmitTerms() {
    const auto plain = [&] {
      EmitSteps(0);
      AddEarlierBlocks();
    };
    if (!nest_.paired || std::ssize(elements_) < kFewestPairedSums) return plain();
    std::vector<llvm::AllocaInst*> sums;
    for (const TileElement& element : elements_) sums.push_back(element.chains[0]);
    const auto move_to = [&](size_t i) { MoveTo(elements_[i]); };
    PairedSums paired(b_, emitter_, nest_, std::move(sums), move_to);
    const auto in_pairs = [&] {
      paired.Accumulate([&] { Prefetch(); });
      AddEarlierBlocks();
      paired.Finish();
    };
    b_.If(paired.Passes(), in_pairs, plain);
  }

  void EmitSteps(size_t level) {
    if (level == nest_.steps.size()) return Accumulate();
    const Var& var = nest_.steps[level].var;
    const Index count = emitter_.AtPosition(nest_.steps[level].count);
    const size_t loops = LoopCount();
    if (level == 0 && loops == 0) Prefetch();
    if (level >= loops) {
      if (level + 1 == nest_.steps.size() && AccumulateSliding()) return;
      for (int64_t i = 0; i < count.constant_term(); ++i) EmitStep(level, i);
    } else if (level + 1 < loops) {
      EmitTurns(level, count, var.extent(), [&](const Index& i) { EmitStep(level, i); });
    } else {
      EmitInnerLoop(level, count);
    }
  }

  void EmitSortedLoops(const Var& var, const DotTerm& dot, const SortedSteps& sorted) {
    const auto values = [&](size_t element, const Index& step) {
      emitter_.Bind(var, step);
      MoveTo(elements_[element]);
      return DotValues(dot);
    };
    const auto prefetch = [&] { Prefetch(); };
    emitter_.Bind(var, 0);
    MoveTo(elements_[0]);
    SortedTile tile{emitter_.AddressOf(dot.weights), {}, values, prefetch};
    for (const TileElement& element : elements_) tile.sums.push_back(element.chains[0]);
    EmitSortedSteps(b_, *dot.instruction, sorted, tile);
  }

  void EmitInnerLoop(size_t level, const Index& count) {
    if (nest_.dot && nest_.dot->sorted) {
      return EmitSortedLoops(nest_.steps[level].var, *nest_.dot, *nest_.dot->sorted);
    }
    const Extent& limit = nest_.steps[level].var.extent();
    const int unroll = unroll_;
    const int stride = StepLanes();
    const auto step = [&](const Index& i, int64_t lanes, Value* mask) {
      if (nest_.vector_steps) step_lanes_ = MakeLanes(lanes, mask);
      EmitStep(level, nest_.vector_steps ? i * stride + *step_lanes_.lane : i);
    };
    const Index whole = FloorDiv(count, stride);
    const Index turns = FloorDiv(whole, unroll);
    EmitTurns(level, turns, FloorDiv(limit, int64_t{stride} * unroll), [&](const Index& turn) {
      Prefetch();
      for (chain_ = 0; chain_ < unroll; ++chain_) step(turn * unroll + chain_, stride, nullptr);
    });
    chain_ = 0;
    if (whole != turns * unroll) {
      Loop(b_.Emit(turns * unroll), b_.Emit(whole), FloorDiv(limit, stride),
           [&](const Index& i) { step(i, stride, nullptr); });
    }
    const Index rest = count - whole * stride;
    if (rest.is_constant()) {
      if (rest != 0) step(whole, rest.constant_term(), nullptr);
      return;
    }
    b_.If(b_.AllNonNegative(std::array{rest - 1}),
          [&] { step(whole, stride, LanesBefore(b_, stride, 0, rest)); });
  }

  void Prefetch() {
    if (cursors_.prefetch == nullptr) return;
    Value* address = b_.Get(cursors_.prefetch);
    for (int stream = 0; stream < nest_.schedule.prefetch; ++stream) {
      Value* offset = b_.CreateMul(cursors_.stream_bytes, b_.getInt64(stream));
      // For reading, into L2, as data.
      b_.CreateIntrinsic(
          llvm::Intrinsic::prefetch, address->getType(),
          {b_.CreatePtrAdd(address, offset), b_.getInt32(0), b_.getInt32(2), b_.getInt32(1)});
    }
    b_.CreateStore(b_.CreatePtrAdd(address, cursors_.prefetch_step), cursors_.prefetch);
  }

  // Whether `condition` is settled by the loop at `level`, for the whole tile and all loops inside.
  bool SettledAt(const Index& condition, size_t level) const {
    if (nest_.vector_steps && level + 1 == nest_.steps.size()) return false;
    for (size_t inner = level + 1; inner < nest_.steps.size(); ++inner) {
      if (condition.Uses(nest_.steps[inner].var)) return false;
    }
    for (int axis = 0; axis < std::ssize(pieces_); ++axis) {
      const bool several = pieces_[axis].size > 1 || axis == nest_.schedule.vector_axis;
      if (several && condition.Uses(nest_.stage.axes[axis])) return false;
    }
    return condition.Uses(nest_.steps[level].var);
  }

  void EmitStep(size_t level, const Index& value) {
    emitter_.Bind(nest_.steps[level].var, value);
    std::vector<Index> settled;
    std::vector<Index> here;
    for (const Index& condition : guard_ ? (*guard_)->indices : std::vector<Index>()) {
      if (!SettledAt(condition, level)) continue;
      MoveTo(elements_[0]);
      settled.push_back(condition);
      if (!ProveNonNegative(emitter_.AtPosition(condition)))
        here.push_back(emitter_.AtPosition(condition));
    }
    b_.If(b_.AllNonNegative(here),
          [&] { emitter_.Assuming(settled, [&] { EmitSteps(level + 1); }); });
  }

  Value* DotValues(const DotTerm& dot) {
    if (Value* word = dot.adjacent ? emitter_.EmitWord(dot.values[0]) : nullptr) return word;
    Value* word = b_.getInt32(0);
    for (size_t i = 0; i < dot.values.size(); ++i) {
      Value* value = b_.CreateZExt(emitter_.Emit(dot.values[i]), b_.getInt32Ty());
      word = b_.CreateOr(b_.CreateShl(value, 32 * i / dot.values.size()), word);
    }
    return word;
  }

  Value* AddTerm(Value* sum) {
    const int lanes = nest_.schedule.lanes;
    if (nest_.dot) {
      Value* values = b_.Broadcast(DotValues(*nest_.dot), lanes);
      return EmitDotProduct(b_, *nest_.dot->instruction, sum, values,
                            b_.Broadcast(emitter_.EmitWord(nest_.dot->weights), lanes));
    }
    const Expr& term = reduction()->operands[0];
    if (!IsSumOfProducts(reduction()) || !IsFloat(term->type)) {
      return Combine(sum, emitter_.Emit(term));
    }
    Value* left = b_.Broadcast(emitter_.Emit(term->operands[0]), lanes);
    Value* right = b_.Broadcast(emitter_.Emit(term->operands[1]), lanes);
    return b_.CreateIntrinsic(llvm::Intrinsic::fma, accumulator_, {left, right, sum});
  }

  // All the steps of the innermost loop, if they slide along the tile.
  bool AccumulateSliding() {
    std::vector<std::vector<int64_t>> offsets;
    for (const TileElement& element : elements_) {
      std::vector<int64_t>& offset = offsets.emplace_back();
      for (size_t axis = 0; axis < pieces_.size(); ++axis)
        offset.push_back(OffsetOf(element, axis));
    }
    const std::vector<WindowTerm> terms = SlidingOrder(nest_, offsets);
    for (const WindowTerm& term : terms) {
      if (term.loads) Fence();
      emitter_.Bind(nest_.steps.back().var, term.tap);
      AddTermTo(elements_[term.element]);
    }
    return !terms.empty();
  }

  // This fence is no instruction. Without it LLVM gathers the loads of several steps, or of all the
  // vectors that should pass through one register, and spills.
  void Fence() {
    b_.CreateFence(llvm::AtomicOrdering::SequentiallyConsistent, llvm::SyncScope::SingleThread);
  }

  void Accumulate() {
    // A scalar that a later step of the window uses again holds a whole register until then.
    constexpr int64_t kOperandRegisters = 3;
    if (nest_.schedule.window > 0) {
      emitter_.LimitLoadedScalars(b_.target().vector_registers() - std::ssize(elements_) -
                                  kOperandRegisters);
    }
    for (int64_t i = 0; i < std::ssize(elements_); ++i) {
      if (i == 0 || (uses_per_vector_ > 1 && i % uses_per_vector_ == 0)) Fence();
      AddTermTo(elements_[i]);
    }
  }

  void AddTermTo(const TileElement& element) {
    MoveTo(element);
    if (nest_.vector_steps) emitter_.SetLanes(step_lanes_);
    if (guard_ && emitter_.NeverHolds(*guard_)) return;
    llvm::AllocaInst* chain = element.chains[chain_ % element.chains.size()];
    Value* before = b_.Get(chain);
    Value* after = AddTerm(before);
    if (nest_.vector_steps && step_lanes_.mask != nullptr) {
      after = b_.CreateSelect(step_lanes_.mask, after, before);
    }
    b_.CreateStore(after, chain);
  }

  Builder& b_;
  ElementEmitter& emitter_;
  const Nest& nest_;
  const Expr& value_;
  const std::vector<Piece>& pieces_;
  const TileCursors& cursors_;
  std::vector<TileElement> elements_;
  // Where the operand that passes through one register is read as vectors: elements that use each.
  int64_t uses_per_vector_ = 1;
  std::map<int64_t, Var> lane_vars_;  // By the number of lanes that exist.
  std::optional<Expr> guard_;
  std::optional<CompensatedSums> compensated_;  // Its first loop is the one over blocks.
  llvm::Type* accumulator_ = nullptr;
  int unroll_ = 1;
  int chain_ = 0;
  Lanes step_lanes_;  // Where the reduction is along the vector axis.
};

}  // namespace

void EmitTile(Builder& b, ElementEmitter& emitter, const Nest& nest, const Expr& value,
              const std::vector<Piece>& pieces, const TileCursors& cursors) {
  TileEmitter(b, emitter, nest, value, pieces, cursors).Run();
}

int64_t StepsPerTurn(const Nest& nest) {
  if (nest.dot && nest.dot->sorted) return kSortedStepsPerTurn;
  const int window = nest.schedule.window;
  int64_t steps = window < std::ssize(nest.steps) ? nest.schedule.unroll : 1;
  for (int i = 1; i <= window; ++i) steps *= (nest.steps.end() - i)->count.constant_term();
  return steps;
}

Value* LanesBefore(Builder& b, int lanes, const Index& start, const Index& end) {
  Value* count = b.CreateTrunc(b.Emit(Min(end - start, lanes)), b.getInt32Ty());
  return b.CreateICmpSLT(b.Ramp(b.getInt32Ty(), lanes, 1), b.Broadcast(count, lanes));
}

}  // namespace whet
