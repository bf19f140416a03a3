// Copies an attention's operands into scratch, in the order of its loops.
//
// Each function returns the greatest magnitude among the elements, or NaN if there is one.
#pragma once

#include "compiler/codegen/attention/block.h"

namespace whet {

Value* PackQueries(const AttentionBlock& block);
// The last panel is filled up with copies of the last key.
Value* PackKeys(const AttentionBlock& block);
// Rows of zeros follow the last, up to a whole turn of the unrolled loop.
Value* PackValues(const AttentionBlock& block);

}  // namespace whet
