// Where the loops of a whole attention keep their data.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "compiler/schedule/implementations/streamed_attention.h"
#include "compiler/schedule/lowering/lower.h"

namespace whet {

struct AttentionNest {
  // An array in scratch.
  struct Rows {
    Extent offset;  // In bytes.
    Extent stride;  // In elements, from one row to the next.
  };

  std::shared_ptr<const Attention> parts;
  AttentionTiling tiling;
  // So many of the pass's outermost tiles choose the keys and values.
  size_t head_tiles = 0;
  Extent key_panels;
  int rows_together = 1;  // Whose powers are computed side by side.

  // These last while the head stays the same.
  Rows keys;        // A row is a panel: for each feature, that of every key in it.
  Rows values;      // A row is a panel: for each key, as many elements as a panel has keys.
  Rows magnitudes;  // The greatest of the keys, and of the values.
  // These have a row for each query of the block.
  Rows queries;
  Rows weights;  // Of one block of keys.
  Rows sums;
  Rows lanes;    // One vector: the highest scores so far, and later part of the total.
  Rows highest;  // One element.
  Rows totals;   // One f64.
  // A row is a panel: for each query, its scores.
  Rows scores;
};

// Appends the pass for `stage`, and makes room for it in scratch.
absl::Status LowerAttention(const Stage& stage, std::shared_ptr<const Attention> parts,
                            const StageSchedule& schedule, Lowered& lowered);

}  // namespace whet
