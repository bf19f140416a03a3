// The loops for one block of queries:
//
//   if the head is new, pack its keys and values
//   for each panel of keys that is not hidden
//     for each register tile of queries          multiply; keep the scores and their maximum
//   for each block of those panels
//     turn its scores into weights, and add those to the totals
//     for each panel of the values' elements
//       for each register tile of queries        multiply; add to the sums
//   apply the epilogue and store
#include "compiler/codegen/attention/attention.h"

#include <algorithm>
#include <array>
#include <limits>
#include <span>
#include <vector>

#include "compiler/codegen/arithmetic.h"
#include "compiler/codegen/attention/block.h"
#include "compiler/codegen/attention/few_queries.h"
#include "compiler/codegen/attention/hidden_keys.h"
#include "compiler/codegen/attention/operands.h"
#include "compiler/codegen/tile/interleave.h"
#include "compiler/codegen/tile/tile.h"
#include "compiler/codegen/vector_math.h"

namespace whet {
namespace {

constexpr double kLowestScore = -std::numeric_limits<double>::infinity();

// A product of scalars by vectors, whose sums stay in registers.
struct TileProduct {
  int rows;
  int vectors;
  Value* scalars;      // For each row, one for each step.
  Extent row_stride;   // Of the scalars.
  Value* panel;        // For each step, as many elements as a panel has keys.
  Index turns;         // Of the unrolled loop.
  int64_t more_steps;  // After those.
};

class AttentionEmitter {
 public:
  AttentionEmitter(const Task& task, const Nest& nest)
      : block_(task, nest),
        b_(task.builder),
        layout_(block_.layout()),
        parts_(block_.parts()),
        tiling_(block_.tiling()),
        packs_(b_.AllNonNegative(
            std::array{block_.query_axis().extent() - parts_.MostQueriesInPlace() - 1})),
        cursor_(b_.Variable(b_.getPtrTy())) {}

  void Run(Value* new_head) {
    b_.If(new_head, [&] {
      const auto keep = [&](int i, Value* magnitude) {
        block_.Store(block_.Address(layout_.magnitudes, i), magnitude);
      };
      b_.If(
          packs_,
          [&] {
            keep(0, PackKeys(block_));
            keep(1, PackValues(block_));
          },
          [&] {
            // Unknown magnitudes rule out skipping and scaling.
            for (const int i : {0, 1}) keep(i, llvm::ConstantFP::getNaN(b_.getFloatTy()));
          });
    });
    Value* queries = PackQueries(block_);
    Value* keys = block_.LoadScalar(block_.Address(layout_.magnitudes, 0));
    Value* values = block_.LoadScalar(block_.Address(layout_.magnitudes, 1));
    end_ = layout_.key_panels;
    if (parts_.may_hide_keys) {
      ScoreVisiblePanels(GuessVisiblePanels(block_, queries, keys, values));
    } else {
      ScorePanels(0, end_, [](Value* /*highest*/) {});
    }
    Value* scale = ScaleOfWeights(values);
    SumValues(scale);
    StoreResults(scale);
  }

 private:
  // A tiny weight times a value is subnormal, which takes many CPUs a hundred times as long. So the
  // weights are scaled up, unless the values are so large that the sums could then overflow.
  Value* ScaleOfWeights(Value* magnitude_of_values) {
    const auto real = [&](double value) { return llvm::ConstantFP::get(b_.getFloatTy(), value); };
    return b_.CreateSelect(b_.CreateFCmpOLT(magnitude_of_values, real(0x1p48)), real(0x1p32),
                           real(1));
  }

  // Each turn fetches a little of the panel that comes next, so that the block's tiles get it all.
  void Prefetch() {
    if (!tiling_.prefetch) return;
    const int64_t share = 4 * tiling_.panel_keys() * tiling_.unroll / tiling_.row_tiles;
    const int64_t lines = std::min<int64_t>((share + kCacheLineBytes - 1) / kCacheLineBytes, 4);
    Value* address = b_.Get(cursor_);
    for (int64_t line = 0; line < lines; ++line) {
      block_.Prefetch(b_.Advance(address, line * kCacheLineBytes, 1));
    }
    b_.CreateStore(b_.Advance(address, std::min(share, lines * kCacheLineBytes), 1), cursor_);
  }

  void MultiplyAdd(const TileProduct& tile, const Index& step, VectorSums& sums, int first) {
    // This fence is no instruction. Without it LLVM gathers the loads of several steps, and spills.
    b_.CreateFence(llvm::AtomicOrdering::SequentiallyConsistent, llvm::SyncScope::SingleThread);
    std::vector<Value*> vectors;
    for (int i = 0; i < tile.vectors; ++i) {
      const Index offset = step * tiling_.panel_keys() + i * tiling_.lanes;
      vectors.push_back(block_.LoadVector(b_.Advance(tile.panel, offset, 4)));
    }
    for (int row = 0; row < tile.rows; ++row) {
      Value* address = b_.Advance(tile.scalars, tile.row_stride * row + step, 4);
      Value* scalar = b_.Broadcast(block_.LoadScalar(address), tiling_.lanes);
      for (Value* vector : vectors) sums.Add(first++, scalar, vector);
    }
  }

  // The sums, row by row. A small tile has several chains of them, to hide their latency.
  std::vector<Value*> Multiply(const TileProduct& tile) {
    const int count = tile.rows * tile.vectors;
    const int unroll = tiling_.unroll;
    const auto wanted = static_cast<int>(CoreOf(b_.target()).chains_to_hide_latency());
    const int chains = std::clamp(wanted / count, 1, unroll);
    VectorSums chained(block_, count * chains);
    const auto steps = [&](const Index& turn, int64_t number) {
      for (int i = 0; i < number; ++i) {
        MultiplyAdd(tile, turn * unroll + i, chained, i % chains * count);
      }
    };
    block_.For(0, tile.turns, Index::kLimit, [&](const Index& turn) {
      Prefetch();
      steps(turn, unroll);
    });
    steps(tile.turns, tile.more_steps);
    std::vector<Value*> sums = chained.Values();
    for (int i = count; i < count * chains; ++i)
      sums[i % count] = b_.CreateFAdd(sums[i % count], sums[i]);
    sums.resize(count);
    return sums;
  }

  // If some row turns out to need the hidden panels, a second attempt takes them all.
  void ScoreVisiblePanels(const VisiblePanels& visible) {
    const Extent& panels = layout_.key_panels;
    llvm::AllocaInst* enough = b_.Variable(b_.getInt1Ty());
    b_.CreateStore(b_.getTrue(), enough);
    const auto choose_panels = [&] {
      Value* guessed = b_.Get(enough);
      begin_ = block_.Named(b_.CreateSelect(guessed, visible.begin, b_.getInt64(0)), panels + 1);
      end_ = block_.Named(b_.CreateSelect(guessed, visible.end, b_.Emit(panels)), panels + 1);
    };
    Value* hides_none = b_.CreateICmpEQ(b_.CreateSub(visible.end, visible.begin), b_.Emit(panels));
    b_.For(b_.getInt64(0), b_.getInt64(2), 1, [&](Value* attempt) {
      b_.If(b_.CreateICmpEQ(b_.CreateIsNull(attempt), b_.Get(enough)), [&] {
        choose_panels();
        ScorePanels(begin_, end_, [&](Value* highest) {
          Value* holds = b_.CreateOr(HidesEnough(b_, visible, highest), hides_none);
          b_.CreateStore(b_.CreateAnd(b_.Get(enough), holds), enough);
        });
      });
    });
    choose_panels();
  }

  // Calls `found` with the highest score of each row.
  void ScorePanels(const Index& begin, const Index& end, absl::FunctionRef<void(Value*)> found) {
    block_.ForQueries([&](const Index& row) {
      block_.Store(block_.Address(layout_.lanes, row), block_.Splat(kLowestScore));
    });
    ElementEmitter emitter = block_.EmitterFor(parts_.score);
    block_.For(begin, end, layout_.key_panels,
               [&](const Index& panel) { ScorePanel(emitter, panel); });
    block_.ForQueries([&](const Index& row) {
      Value* lanes = block_.LoadVector(block_.Address(layout_.lanes, row));
      Value* highest = ReduceLanes(b_, Op::kMax, Type::kF32, lanes);
      block_.Store(block_.Address(layout_.highest, row), highest);
      found(highest);
    });
  }

  // Stores the scores of one row's `products`, which are its vectors from `first` on.
  void StoreScores(ElementEmitter& emitter, const Index& panel, const Index& row,
                   const Index& first, std::span<Value* const> products, Value* mask) {
    Value* highest = block_.LoadVector(block_.Address(layout_.lanes, row));
    block_.MoveToQuery(emitter, row);
    Index vector = first;
    for (Value* product : products) {
      const Index start = panel * tiling_.panel_keys() + vector * tiling_.lanes;
      block_.MoveToVector(emitter, parts_.key, start, tiling_.lanes, mask);
      emitter.Provide(parts_.product, product);
      Value* score = b_.Broadcast(emitter.Emit(parts_.score), tiling_.lanes);
      if (mask != nullptr) score = b_.CreateSelect(mask, score, block_.Splat(kLowestScore));
      block_.Store(block_.ScoreAddress(panel, row, vector), score);
      highest = EmitBinary(b_, Op::kMax, Type::kF32, highest, score);
      vector = vector + 1;
    }
    block_.Store(block_.Address(layout_.lanes, row), highest);
  }

  void ScorePanel(ElementEmitter& emitter, const Index& panel) {
    const int64_t width = tiling_.panel_keys();
    const Index beyond = block_.key_count() - panel * width - width;
    Value* is_full = FloorMod(block_.key_count(), width) == 0
                         ? b_.getTrue()
                         : b_.AllNonNegative(std::array{beyond});
    b_.If(
        packs_, [&] { MultiplyPackedKeys(emitter, panel, is_full); },
        [&] { MultiplyKeysInPlace(block_, panel); });
    b_.If(b_.Choose(packs_, is_full, b_.getFalse()), [] {}, [&] { FinishPanel(emitter, panel); });
  }

  // Leaves scores if the panel is full, and otherwise products.
  void MultiplyPackedKeys(ElementEmitter& emitter, const Index& panel, Value* is_full) {
    const int vectors = tiling_.vectors;
    const int64_t features = parts_.feature.extent().constant_term();
    b_.CreateStore(block_.Address(layout_.keys, panel + 1), cursor_);
    block_.ForRowTiles([&](const Index& first, int rows) {
      const std::vector<Value*> products =
          Multiply({rows, vectors, block_.Address(layout_.queries, first), layout_.queries.stride,
                    block_.Address(layout_.keys, panel), features / tiling_.unroll,
                    features % tiling_.unroll});
      b_.If(
          is_full,
          [&] {
            for (int row = 0; row < rows; ++row) {
              StoreScores(emitter, panel, first + row, 0,
                          std::span(products).subspan(row * vectors, vectors), nullptr);
            }
          },
          [&] {
            for (int i = 0; i < rows * vectors; ++i) {
              block_.Store(block_.ScoreAddress(panel, first + i / vectors, i % vectors),
                           products[i]);
            }
          });
    });
  }

  // Turns its products into scores, with the lowest score for the keys that do not exist.
  void FinishPanel(ElementEmitter& emitter, const Index& panel) {
    block_.For(0, tiling_.vectors, tiling_.vectors, [&](const Index& vector) {
      const Index start = panel * tiling_.panel_keys() + vector * tiling_.lanes;
      b_.If(
          b_.AllNonNegative(std::array{block_.key_count() - 1 - start}),
          [&] {
            Value* mask = LanesBefore(b_, tiling_.lanes, start, block_.key_count());
            block_.ForQueries([&](const Index& row) {
              const std::array product = {
                  block_.LoadVector(block_.ScoreAddress(panel, row, vector))};
              StoreScores(emitter, panel, row, vector, product, mask);
            });
          },
          [&] {
            block_.ForQueries([&](const Index& row) {
              block_.Store(block_.ScoreAddress(panel, row, vector), block_.Splat(kLowestScore));
            });
          });
    });
  }

  Value* TotalAddress(const Index& row) { return block_.Address(layout_.totals, 2 * row); }
  Value* LoadTotal(const Index& row) {
    return LoadAdjacent(b_, TotalAddress(row), Type::kF64, 1, nullptr);
  }

  // Each block's sums start from 0, and the totals are f64, which keeps long rows accurate.
  void SumValues(Value* scale) {
    block_.ForQueries([&](const Index& row) {
      block_.Store(TotalAddress(row), llvm::ConstantFP::get(b_.getDoubleTy(), 0));
      block_.Store(block_.Address(layout_.lanes, row), block_.Splat(0));
      block_.ForVectors(block_.value_axis().extent(), [&](const Index& start, int64_t /*count*/) {
        block_.Store(block_.Address(layout_.sums, row, start), block_.Splat(0));
      });
    });
    const FallingExp power(b_, b_.Broadcast(scale, tiling_.lanes));
    b_.For(b_.Emit(begin_), b_.Emit(end_), tiling_.panels, [&](Value* i) {
      const Index first = block_.Named(i, layout_.key_panels);
      const Index count =
          block_.Named(b_.Emit(Min(end_ - first, tiling_.panels)), tiling_.panels + 1);
      block_.For(0, count, tiling_.panels,
                 [&](const Index& panel) { MakeWeights(power, first, panel); });
      block_.ForQueries([&](const Index& row) {
        Value* address = block_.Address(layout_.lanes, row);
        Value* part = ReduceLanes(b_, Op::kAdd, Type::kF32, block_.LoadVector(address));
        block_.Store(TotalAddress(row),
                     b_.CreateFAdd(LoadTotal(row), b_.CreateFPExt(part, b_.getDoubleTy())));
        block_.Store(address, block_.Splat(0));
      });
      const Index first_key = first * tiling_.panel_keys();
      const Index keys = Min(count * tiling_.panel_keys(), block_.key_count() - first_key);
      b_.If(
          packs_, [&] { AddPackedValues(first_key, keys); },
          [&] { AddValuesInPlace(block_, first_key, keys); });
    });
  }

  // Of panel `first` + `panel`. Rows past the last query are computed too, and never read.
  void MakeWeights(const FallingExp& power, const Index& first, const Index& panel) {
    const int together = layout_.rows_together;
    const int vectors = tiling_.vectors;
    const Index groups = CeilDiv(block_.query_count(), together);
    block_.For(0, groups, tiling_.block_rows(), [&](const Index& group) {
      const std::vector<Value*> powers = EmitInterleaved(b_, together * vectors, [&](int i) {
        const Index row = group * together + i / vectors;
        Value* score = block_.LoadVector(block_.ScoreAddress(first + panel, row, i % vectors));
        Value* highest = block_.LoadScalar(block_.Address(layout_.highest, row));
        return power.Emit(b_, EmitBinary(b_, Op::kSub, Type::kF32, score, highest));
      });
      for (int i = 0; i < together; ++i) {
        const Index row = group * together + i;
        Value* part = block_.LoadVector(block_.Address(layout_.lanes, row));
        for (int vector = 0; vector < vectors; ++vector) {
          Value* weight = powers[i * vectors + vector];
          part = b_.CreateFAdd(part, weight);
          if (parts_.clears_nan) {
            weight = b_.CreateSelect(b_.CreateFCmpORD(weight, weight), weight, block_.Splat(0));
          }
          const Index column = panel * tiling_.panel_keys() + vector * tiling_.lanes;
          block_.Store(block_.Address(layout_.weights, row, column), weight);
        }
        block_.Store(block_.Address(layout_.lanes, row), part);
      }
    });
  }

  // As AddValuesInPlace.
  void AddPackedValues(const Index& first, const Index& count) {
    const int64_t width = tiling_.panel_keys();
    const Index turns = block_.Named(b_.Emit(CeilDiv(count, tiling_.unroll)), Index::kLimit);
    const int64_t all = CeilDiv(block_.value_axis().extent(), tiling_.lanes).constant_term();
    const int64_t last = (all - 1) / tiling_.vectors;
    const auto add_panel = [&](const Index& panel, int vectors) {
      b_.CreateStore(b_.Choose(b_.AllNonNegative(std::array{panel - last}),
                               block_.Address(layout_.values, 0, (first + count) * width),
                               block_.Address(layout_.values, panel + 1, first * width)),
                     cursor_);
      block_.ForRowTiles([&](const Index& row, int rows) {
        const std::vector<Value*> sums =
            Multiply({rows, vectors, block_.Address(layout_.weights, row), layout_.weights.stride,
                      block_.Address(layout_.values, panel, first * width), turns, 0});
        for (int i = 0; i < rows * vectors; ++i) {
          Value* address = block_.Address(layout_.sums, row + i / vectors,
                                          panel * width + i % vectors * tiling_.lanes);
          block_.AddTo(address, sums[i]);
        }
      });
    };
    const int64_t whole = all / tiling_.vectors;
    block_.For(0, whole, whole, [&](const Index& panel) { add_panel(panel, tiling_.vectors); });
    if (last == whole) add_panel(last, static_cast<int>(all % tiling_.vectors));
  }

  void StoreResults(Value* scale) {
    const Stage& stage = block_.stage();
    Value* inverse = b_.CreateFDiv(llvm::ConstantFP::get(b_.getFloatTy(), 1), scale);
    const auto unscaled = [&](Value* x) {
      return EmitBinary(b_, Op::kMul, Type::kF32, x, inverse);
    };
    ElementEmitter emitter = block_.EmitterFor(parts_.result);
    block_.ForQueries([&](const Index& row) {
      block_.MoveToQuery(emitter, row);
      emitter.Provide(parts_.total, unscaled(b_.CreateFPTrunc(LoadTotal(row), b_.getFloatTy())));
      block_.ForVectors(block_.value_axis().extent(), [&](const Index& start, int64_t count) {
        block_.MoveToVector(emitter, block_.value_axis(), start, count);
        emitter.Provide(parts_.sum,
                        unscaled(block_.LoadVector(block_.Address(layout_.sums, row, start))));
        emitter.Store(stage.tensor, stage.axes, emitter.Emit(parts_.result));
      });
    });
  }

  const AttentionBlock block_;
  Builder& b_;
  const AttentionNest& layout_;
  const Attention& parts_;
  const AttentionTiling& tiling_;
  Value* packs_;              // Whether there are enough queries for that.
  llvm::AllocaInst* cursor_;  // The next address to prefetch.
  // The panels of keys that have scores.
  Index begin_;
  Index end_;
};

}  // namespace

void EmitAttention(const Task& task, const Nest& nest, Value* new_head) {
  AttentionEmitter(task, nest).Run(new_head);
}

}  // namespace whet
