// Code for one register tile: its reduction, its epilogue and its stores.
#pragma once

#include <vector>

#include "compiler/codegen/element.h"
#include "compiler/schedule/lowering/lower.h"

namespace whet {

// What a register tile covers along one axis.
struct Piece {
  Index start;
  int64_t size;
  Value* mask = nullptr;     // If set, the piece is one vector, of which only these lanes exist.
  std::optional<Index> end;  // If set, the piece reaches beyond this end of its span.
};

// What the loops around the tiles keep from one tile to the next.
struct TileCursors {
  llvm::AllocaInst* partial_sums = nullptr;  // With a blocked reduction: this tile's.
  llvm::AllocaInst* prefetch = nullptr;      // The next address to fetch, in the first stream.
  Value* prefetch_step = nullptr;            // Bytes by which each turn of the inner loop moves it.
  Value* stream_bytes = nullptr;             // From one stream to the next.
};

// With a blocked reduction this is one block's worth, and the block's variable must be bound.
// `value` is the body of the stage, or the part of it that the tile has.
void EmitTile(Builder& b, ElementEmitter& emitter, const Nest& nest, const Expr& value,
              const std::vector<Piece>& pieces, const TileCursors& cursors);

// Steps of the reduction in one turn of its innermost loop.
int64_t StepsPerTurn(const Nest& nest);

// A mask of the lanes that lie before `end`, in the vector that starts at `start`.
Value* LanesBefore(Builder& b, int lanes, const Index& start, const Index& end);

}  // namespace whet
