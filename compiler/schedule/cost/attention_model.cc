#include "compiler/schedule/cost/attention_model.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "compiler/schedule/implementations/streamed_attention.h"

namespace whet {
namespace {

// For a vector of scores: its epilogue, its share of the maximum and the total, and its power.
constexpr double kSoftmaxCycles = 7;
// To set a query up and to reduce its maximum, and again for its total in each block of keys.
constexpr double kQueryCycles = 20;
constexpr double kQueryBlockCycles = 150;
constexpr double kProductEntryCycles = 10;
constexpr double kLaneSumCycles = 3;  // For a key that is read in place.
// For a vector of an operand.
constexpr double kCopyCycles = 1.5;
constexpr double kTransposingCopyCycles = 4;

class AttentionModel {
 public:
  AttentionModel(const StageProfile& profile, const Target& target)
      : attention_(*profile.attention),
        target_(target),
        core_(CoreOf(target)),
        queries_(profile.extents[attention_.query_axis]),
        keys_(profile.extents.back()),
        features_(static_cast<double>(attention_.feature.extent().constant_term())),
        width_(profile.extents[attention_.value_axis]) {
    const Expr mask = ReplaceNode(attention_.score, attention_.product, Literal(Type::kF32, 0));
    masks_by_query_ = attention_.may_hide_keys &&
                      FreeVars(mask).contains(profile.contraction.loops[attention_.query_axis]);
    for (int axis = 0; axis < profile.axis_count(); ++axis) {
      if (axis != attention_.query_axis && axis != attention_.value_axis)
        heads_ *= profile.extents[axis];
    }
  }

  StageCost Cost(const AttentionTiling& tiling) const {
    constexpr double kBarrier = 1500;
    const auto block_rows = static_cast<double>(tiling.block_rows());
    const double blocks = std::ceil(queries_ / block_rows);
    const double threads = target_.threads;
    StageCost cost;
    cost.cache_tiles = heads_ * blocks;
    cost.imbalance = std::ceil(cost.cache_tiles / threads) * threads / cost.cache_tiles;
    const double heads = heads_ / threads * cost.imbalance * ShareOfKeys(block_rows);
    const double packings = std::ceil(heads_ / threads);
    cost.core = {heads * (HeadCycles(tiling) + blocks * kQueryBlockCycles) +
                     packings * PackingCycles(tiling),
                 static_cast<double>(tiling.rows * tiling.vectors + tiling.vectors + 1),
                 1.0 / tiling.rows + 1.0 / tiling.vectors};

    const double row_bytes = 4 * (features_ + width_);
    const double packed = keys_ * row_bytes;
    const double scores = 4 * keys_ * std::min(block_rows, queries_);
    const double block_keys = std::min<double>(keys_, tiling.panels * tiling.panel_keys());
    const double near =
        4 * block_keys * (block_rows + 2 * static_cast<double>(tiling.panel_keys())) +
        4 * block_rows * width_;
    cost.tile_bytes = packed + scores;
    const double far = Overflow(cost.tile_bytes, target_.l2_bytes);
    const double streamed = packs() ? heads * blocks * packed : 0;
    const double rescored = 2 * heads * blocks * scores;
    cost.l1_cycles =
        (streamed + rescored * (1 + 2 * Overflow(near, target_.l1_bytes))) / core_.l2_bandwidth;
    cost.l2_cycles = (far * streamed + Overflow(2 * scores, target_.l2_bytes) * rescored) /
                     core_.shared_bandwidth;
    cost.prefetched = tiling.prefetch ? 1 : 0;
    const double operands =
        (packings * packed + heads * queries_ * row_bytes) / core_.shared_bandwidth;
    cost.cycles = cost.core.cycles + 0.15 * cost.l1_cycles +
                  (tiling.prefetch ? 0.2 : 0.5) * cost.l2_cycles + 0.4 * operands +
                  (threads > 1 && cost.cache_tiles > 1 ? kBarrier : 0);
    cost.cycles = std::max(cost.cycles, operands + 0.25 * cost.core.cycles);
    return cost;
  }

 private:
  bool packs() const { return queries_ > attention_.MostQueriesInPlace(); }

  // A mask that differs between queries is taken to be causal half of the time. It then hides half
  // of the keys, less half a block.
  double ShareOfKeys(double block_rows) const {
    return masks_by_query_
               ? 1 - 0.25 * std::max(0.0, queries_ - block_rows) / std::max(queries_, keys_)
               : 1;
  }

  // The share of `bytes` that a cache loses before they are used again.
  static double Overflow(double bytes, int64_t capacity) {
    return std::clamp(2 * bytes / static_cast<double>(capacity) - 1.2, 0.0, 1.0);
  }

  double ProductCycles(const AttentionTiling& tiling, double rows, double vectors,
                       double steps) const {
    const double sums = rows * vectors;
    const double chains =
        std::clamp<double>(std::floor(core_.chains_to_hide_latency() / sums), 1, tiling.unroll);
    const double others = rows + vectors + (tiling.prefetch ? 5.0 : 3.0) / tiling.unroll;
    const double step = std::max({sums / core_.vector_ports, (rows + vectors) / core_.load_ports,
                                  core_.addition_cycles / chains});
    return steps * (step + 0.03 * others) + kProductEntryCycles;
  }

  double HeadCycles(const AttentionTiling& tiling) const {
    const double panels = std::ceil(keys_ / static_cast<double>(tiling.panel_keys()));
    const double key_blocks = std::ceil(panels / tiling.panels);
    const double value_vectors = std::ceil(width_ / tiling.lanes);
    const double rest = std::fmod(value_vectors, tiling.vectors);
    const double copies = 2 * value_vectors + std::ceil(features_ / tiling.lanes);
    double cycles = queries_ * (panels * tiling.vectors * kSoftmaxCycles + copies * kCopyCycles +
                                kQueryCycles * (1 + key_blocks / 2));
    if (!packs()) {
      const double loads = std::ceil(features_ / tiling.lanes) + value_vectors;
      return cycles + queries_ * keys_ * (loads / core_.load_ports + kLaneSumCycles);
    }
    double left = queries_;
    for (const int rows : tiling.Heights()) {
      const auto weighted = [&](double vectors) {
        return key_blocks * ProductCycles(tiling, rows, vectors, keys_ / key_blocks);
      };
      cycles += std::floor(left / rows) *
                (panels * ProductCycles(tiling, rows, tiling.vectors, features_) +
                 std::floor(value_vectors / tiling.vectors) * weighted(tiling.vectors) +
                 (rest > 0 ? weighted(rest) : 0));
      left = std::fmod(left, rows);
    }
    return cycles;
  }

  double PackingCycles(const AttentionTiling& tiling) const {
    if (!packs()) return 0;
    const double gather = 2.0 * tiling.lanes;
    return keys_ *
           (std::ceil(features_ / tiling.lanes) *
                (kTransposingCopyCycles + (attention_.gathers_keys ? gather : 0)) +
            std::ceil(width_ / tiling.lanes) * (attention_.gathers_values ? gather : kCopyCycles));
  }

  const Attention& attention_;
  const Target& target_;
  const Core& core_;
  const double queries_;
  const double keys_;
  const double features_;
  const double width_;  // Of a value.
  double heads_ = 1;
  bool masks_by_query_ = false;
};

}  // namespace

StageCost EstimateAttention(const StageProfile& profile, const StageSchedule& schedule,
                            const Target& target) {
  return AttentionModel(profile, target).Cost(*TilingOf(*profile.attention, schedule));
}

double AttentionPeakCycles(const StageProfile& profile, const Target& target) {
  const Attention& attention = *profile.attention;
  const auto features = static_cast<double>(attention.feature.extent().constant_term());
  return PeakCycles(profile, target) * (1 + features / profile.extents[attention.value_axis]);
}

std::vector<StageSchedule> AttentionSchedules(const StageProfile& profile, const Target& target) {
  constexpr size_t kKeptPerTile = 8;
  const Attention& attention = *profile.attention;
  const AttentionModel model(profile, target);
  const int lanes = NativeLanes(Type::kF32, target);
  std::multimap<double, StageSchedule> ranked;
  for (const int vectors : {2, 3, 4}) {
    const int rows = std::min((target.vector_registers() - 1) / vectors - 1, 24 / vectors);
    // A wide panel is mostly padding when there are few keys.
    const bool too_wide = !attention.key.extent().is_constant() && lanes * vectors > 32;
    if (rows < vectors || too_wide) continue;
    std::multimap<double, StageSchedule> alike;
    for (const int queries : {12, 24, 48, 96}) {
      for (const int keys : {96, 192}) {
        for (const bool prefetch : {false, true}) {
          const AttentionTiling tiling{
              lanes, rows, vectors, queries / rows, keys / (lanes * vectors), 4, prefetch};
          alike.emplace(model.Cost(tiling).cycles, ScheduleOf(attention, tiling));
        }
      }
    }
    ranked.insert(alike.begin(), std::next(alike.begin(), kKeptPerTile));
  }
  std::vector<StageSchedule> schedules;
  for (auto& [cycles, schedule] : ranked) schedules.push_back(std::move(schedule));
  return schedules;
}

}  // namespace whet
