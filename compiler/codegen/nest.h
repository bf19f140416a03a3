#pragma once

#include "compiler/codegen/builder.h"
#include "compiler/codegen/memory.h"
#include "compiler/schedule/lowering/lower.h"

namespace whet {

class TilePrefetcher;

// What the code of one task has at hand.
struct Task {
  Builder& builder;
  Buffers buffers;
  Value* scratch;
  Value* out_of_range;  // The address of WhetCall::out_of_range.
  TilePrefetcher* prefetcher = nullptr;
  // If set, an i1 that says whether the last nest takes its panels last to first in this call.
  Value* backwards = nullptr;
  // If set, an i1 without which only fallbacks run (schedule/lowering/failed_tiles.h).
  Value* some_block_passes = nullptr;
};

// `i`, or if `backwards` holds, the value that is as far from `last` as `i` is from `first`.
Value* Mirrored(Builder& b, Value* backwards, Value* i, Value* first, Value* last);

// The loops over the register tiles of one stage in one cache tile.
void EmitNest(const Task& task, const Nest& nest);

}  // namespace whet
