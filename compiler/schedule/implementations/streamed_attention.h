// Attention as one stage, with loops of its own.
//
// Keys and values are packed once for each head, and stream past a block of queries. The maximum of
// a row is taken as its scores are stored, and their total as they become weights, which stay in L1
// until they are used. Panels of keys that a mask hides from the whole block are skipped. None of
// that can be said in a schedule of separate stages.
//
// Packing does not pay for a few queries, as in decoding a token, so those read everything in
// place.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "compiler/ir/expr.h"
#include "compiler/schedule/schedule.h"

namespace whet {

// The parts of such a stage, in terms of its axes:
//
//   product = sum(feature, queries * keys)
//   score   = f(product)
//   weight  = exp(score - max(key, score))
//   total   = sum(key, weight)
//   sum     = sum(key, weight * values)
//   result  = g(sum, total)
struct Attention {
  // With more queries than this, keys and values are packed.
  int MostQueriesInPlace() const { return gathers_keys || gathers_values ? 0 : 6; }

  int axis_count;
  int query_axis;  // Neither `keys` nor `values` uses it.
  int value_axis;  // Only `values` and `result` use it. Its extent is fixed, as is the feature's.
  Var key;
  Var feature;
  Expr queries;
  Expr keys;
  Expr values;
  Expr product;  // A node of `score`.
  Expr score;
  // Reads that stand for these two in `result`, of tensors that do not exist.
  Expr total;
  Expr sum;
  Expr result;
  bool clears_nan;  // A weight that is NaN counts as 0 in the sum, though not in the total.
  // Whether the score depends on the key in some other way than through the product, and moves in
  // one direction as the product rises. A bound on the product then bounds the score.
  bool may_hide_keys;
  // Whether the elements of one key, or of one value, lie apart.
  bool gathers_keys;
  bool gathers_values;
};

// What the schedule of such a stage chooses.
struct AttentionTiling {
  int lanes;
  // The register tile of both products: queries, by vectors of keys or of a value's elements.
  int rows;
  int vectors;
  int row_tiles;  // In a block of queries, which is one item of the parallel loop.
  int panels;     // Of keys, whose weights are made at a time.
  int unroll;
  bool prefetch;

  int64_t block_rows() const { return int64_t{rows} * row_tiles; }
  int64_t panel_keys() const { return int64_t{lanes} * vectors; }
  // The heights of the register tiles that cover a block of any length, the greatest first.
  std::vector<int> Heights() const;
};

StageSchedule ScheduleOf(const Attention& attention, const AttentionTiling& tiling);
// Nothing unless ScheduleOf gives `schedule` for some tiling within the limits.
std::optional<AttentionTiling> TilingOf(const Attention& attention, const StageSchedule& schedule);

}  // namespace whet
