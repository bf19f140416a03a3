// The two products for so few queries that packing would cost more than it saves. They read the
// keys and values in place.
#pragma once

#include "compiler/codegen/attention/block.h"

namespace whet {

// Leaves each query's products with the panel's keys where their scores belong.
void MultiplyKeysInPlace(const AttentionBlock& block, const Index& panel);

// Adds to the sums the values of `count` keys from `first` on, whose weights have been made.
void AddValuesInPlace(const AttentionBlock& block, const Index& first, const Index& count);

}  // namespace whet
