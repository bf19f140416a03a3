// Finds the panels of keys, at either end, that a mask hides from a whole block of queries.
//
// The mask is not recognised by its form. The score is evaluated with the greatest and the least
// product that the queries and keys could have, which gives it a ceiling. If that lies so far below
// a row's highest score that the power is 0, the key adds exactly nothing, as long as its value is
// finite. A row whose keys are all masked has no such score, so none of them is skipped.
#pragma once

#include "compiler/codegen/attention/block.h"

namespace whet {

struct VisiblePanels {
  Value* begin;
  Value* end;
  Value* ceiling;  // Of the scores in the other panels.
};

// The arguments after the first are the greatest magnitudes of the operands. The result is a guess
// until HidesEnough has confirmed it for every row. Requires Attention::may_hide_keys.
VisiblePanels GuessVisiblePanels(const AttentionBlock& block, Value* queries, Value* keys,
                                 Value* values);

// `highest` is a row's highest score in the visible panels.
Value* HidesEnough(Builder& b, const VisiblePanels& panels, Value* highest);

}  // namespace whet
