// A model's sizes as its user knows them: the dimensions of its inputs, without the symbols that
// stand for formulas of those or that a run computes.
#pragma once

#include <string>

#include "compiler/ir/model.h"

namespace whet {

Dimensions OwnDimensions(const Model& model);

// Those of `sizes` that `dimensions` has.
Sizes SizesAmong(const Sizes& sizes, const Dimensions& dimensions);

// As --dim takes it: "1..512", "0..".
std::string RangeFlagText(const Range& range);

// For a sentence: "from 1 to 512", "from 0 up", "from 32 to 2016 in steps of 32".
std::string RangeInWords(const Range& range, int64_t step = 1);

}  // namespace whet
