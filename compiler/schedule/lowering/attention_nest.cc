#include "compiler/schedule/lowering/attention_nest.h"

#include <algorithm>
#include <set>
#include <utility>

#include "proto/status.h"

namespace whet {
namespace {

// The axes that choose the keys and values go outermost, and the blocks of queries innermost.
void TileHeadsAndQueries(Pass& pass, Nest& nest, AttentionNest& attention) {
  const Attention& parts = *attention.parts;
  std::set<Var> of_head = FreeVars(parts.keys);
  of_head.merge(FreeVars(parts.values));
  const auto cut = [&](int axis, int64_t size) {
    const Extent& extent = nest.stage.tensor.shape[axis];
    const Extent count = CeilDiv(extent, size);
    const Index begin = count == 1 ? Index(0) : pass.tiles.emplace_back("tile", count) * size;
    nest.region[axis] = {begin, Min(begin + size, extent), size};
  };
  nest.region.resize(parts.axis_count);
  for (const bool chooses_head : {true, false}) {
    for (int axis = 0; axis < parts.axis_count; ++axis) {
      if (axis != parts.query_axis && axis != parts.value_axis &&
          of_head.contains(nest.stage.axes[axis]) == chooses_head) {
        cut(axis, 1);
      }
    }
    if (chooses_head) attention.head_tiles = pass.tiles.size();
  }
  cut(parts.query_axis, attention.tiling.block_rows());
  const Extent& width = nest.stage.tensor.shape[parts.value_axis];
  nest.region[parts.value_axis] = {0, width, width};
}

// Returns the bytes that they take.
Extent PlaceAttentionArrays(AttentionNest& nest, const Extent& width) {
  const AttentionTiling& tiling = nest.tiling;
  Extent used = 0;
  const auto take = [&](const Extent& rows, Extent stride, int64_t bytes = 4) {
    // Rows a multiple of 1 KiB apart would all fall into the same few sets of the L1 cache.
    if (stride.AsConstant().value_or(1) * bytes % 1024 == 0)
      stride = stride + kCacheLineBytes / bytes;
    const AttentionNest::Rows array{used, stride};
    used = used + CeilDiv(rows * stride * bytes, kCacheLineBytes) * kCacheLineBytes;
    return array;
  };
  const auto round_up = [](const Extent& extent, int64_t unit) {
    return CeilDiv(extent, unit) * unit;
  };
  const Extent& features = nest.parts->feature.extent();
  const int64_t panel = tiling.panel_keys();
  const Extent rows = round_up(tiling.block_rows(), nest.rows_together);
  nest.magnitudes = take(2, 1);
  nest.queries = take(rows, round_up(features, tiling.lanes));
  nest.weights = take(rows, tiling.panels * panel);
  nest.sums = take(rows, round_up(width, tiling.lanes));
  nest.lanes = take(rows, tiling.lanes);
  nest.highest = take(rows, 1);
  nest.totals = take(rows, 1, 8);
  nest.scores = take(nest.key_panels, rows * panel);
  nest.keys = take(nest.key_panels, features * panel);
  nest.values = take(CeilDiv(width, panel), nest.key_panels * panel * panel);
  return used;
}

}  // namespace

absl::Status LowerAttention(const Stage& stage, std::shared_ptr<const Attention> parts,
                            const StageSchedule& schedule, Lowered& lowered) {
  constexpr int kInterleavedPowers = 4;
  const std::optional<AttentionTiling> tiling = TilingOf(*parts, schedule);
  if (!tiling) return BadInput("the schedule is not one for streamed attention");
  AttentionNest attention{.tiling = *tiling,
                          .key_panels = CeilDiv(parts->key.extent(), tiling->panel_keys()),
                          .rows_together = kInterleavedPowers / tiling->vectors};
  const Extent& width = stage.tensor.shape[parts->value_axis];
  attention.parts = std::move(parts);
  lowered.scratch_bytes = Max(lowered.scratch_bytes, PlaceAttentionArrays(attention, width));
  Pass& pass = lowered.passes.emplace_back();
  Nest& nest = pass.nests.emplace_back(Nest{stage, schedule});
  TileHeadsAndQueries(pass, nest, attention);
  nest.attention = std::make_shared<const AttentionNest>(std::move(attention));
  return absl::OkStatus();
}

}  // namespace whet
